"""A pattern's graph in its surroundings: other readers, more outputs, and sizes that are left open."""

from __future__ import annotations

from collections.abc import Sequence

from nom import ops
from nom.errors import NomError
from nom.ir.graph import Graph
from nom.ir.operator import NeuralNetOperator, Replacement
from nom.ir.rebuild import rebuild
from nom.ir.value import Tensor
from nom.rewrite.pattern import Pattern
from nom.testing.builder import Builder, Scope
from nom.testing.data import Case
from nom.testing.dice import Dice, Unbuildable
from nom.testing.site import FREE


def build_case(patterns: Sequence[Pattern], scope: Scope, dice: Dice) -> Case:
    """Raises Unbuildable if the choices do not fit together."""
    builder = Builder(scope, dice.part("graph"))
    try:
        roots = [builder.operator(pattern, FREE, dice.part(place)) for place, pattern in enumerate(patterns)]
        _surround(builder, roots, dice.part("readers"))
        graph = builder.graph
        shapes = {tensor.name: tensor.static_shape for tensor in graph.inputs}
        if dice.part("open").one_in(8):
            graph = with_open_size(graph, dice.part("open/size"))
    except (NomError, ValueError, TypeError, IndexError, ZeroDivisionError) as error:
        raise Unbuildable(str(error)) from error  # operators refuse arbitrary attributes in all these ways
    return Case(graph, shapes, builder.bounds, dice.part("inputs").below(1000))


def _surround(builder: Builder, roots: Sequence[NeuralNetOperator], dice: Dice) -> None:
    graph = builder.graph
    results = [result for root in dict.fromkeys(roots) for result in root.results]
    inner = [tensor for op in graph.operators for tensor in op.inputs]
    for place, result in enumerate(results):
        use = dice.part(place).pick(("output",) * 8 + ("read", "read", "both", "unused"))
        if use in ("read", "both"):
            for index, later in enumerate(builder.neighbour(FREE, dice.part(f"{place}/reader"), result).results):
                graph.output(later, f"later{place}_{index}")
        if use in ("output", "both") or (use == "unused" and not place):
            graph.output(result, "y" if len(results) == 1 else f"y{place}")
    if inner and dice.one_in(4):
        tensor = dice.pick(inner)
        graph.output(tensor if dice.one_in(2) else ops.Identity(tensor), "extra")


def with_open_size(graph: Graph, dice: Dice) -> Graph:
    """The same graph with one size of its inputs as a symbol, or unknown. A 1 stays, as it may broadcast."""
    shapes = [tensor.static_shape for tensor in graph.inputs]
    size = dice.pick([size for shape in shapes for size in shape[: 1 if dice.below(3) else None] if size > 1] or [-1])
    symbol, everywhere = dice.pick(("n", "n", None)), dice.one_in(3)
    types = {}
    for tensor, shape in zip(graph.inputs, shapes):
        is_open = [dim == size and (everywhere or axis == shape.index(size)) for axis, dim in enumerate(shape)]
        types[tensor.name] = tensor.type.with_shape([symbol if o else n for n, o in zip(shape, is_open)], tensor.layout)

    def keep_open(op: NeuralNetOperator, operands: list[Tensor | None]) -> Replacement | None:
        if not operands or operands[0] is None or operands[0].type.is_static:
            return None
        if isinstance(op, ops.Reshape) and (axes := [i for i, n in enumerate(op.new_shape) if n and n % size == 0]):
            return op.with_operands(operands, new_shape=[-1 if i == axes[0] else n for i, n in enumerate(op.new_shape)])
        if isinstance(op, ops.Slice):
            return op.with_operands(operands, ranges=[(a, None if b == size else b, c) for a, b, c in op.ranges])
        if isinstance(op, ops.Windowed) and op.pads == op.same_pads() and not isinstance(op, ops.ConvTranspose):
            return op.with_operands(operands, pads="same")
        return None

    return rebuild(graph, input_types=types, build=keep_open)
