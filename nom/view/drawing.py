"""Diagrams of a graph's operators: all of them, or some with stubs for the rest."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Iterable, Mapping, Sequence

import attrs

from nom.ir.graph import Graph
from nom.ir.kinds import Trait
from nom.ir.operator import NeuralNetOperator
from nom.ir.value import Tensor, Value
from nom.view import labels
from nom.view.diagram import Diagram, Edge, Mark, Node

# Edges that skip more rows than this, alone or all together, start from a stub. They could not be followed, and the
# layout's time grows with the square of their length.
_FAR, _FAR_IN_ALL = 40, 1200
_MOST_CONSTANTS, _MOST_ORIGINS = 5, 12

Marks = Mapping[NeuralNetOperator, Mark]


def draw(
    graph: Graph,
    part: Iterable[NeuralNetOperator] | None = None,
    marks: Marks | None = None,
    links: Mapping[NeuralNetOperator, str] | None = None,
) -> Diagram:
    shown = set(graph.operators if part is None else part)
    operators = [op for op in graph.operators if op in shown]
    sheet = Sheet(Diagram(graph.name), marks or {}, links or {})
    for tensor in graph.inputs if part is None else ():
        sheet.source(tensor)
    sheet.add_operators(operators)
    for name, tensor in zip(graph.output_names, graph.outputs):
        if part is None or tensor.producer in shown:
            sheet.add_sink(tensor, Node([name], is_port=True, tooltip=[f"output {name}"]))
    for tensor in (result for op in operators for result in op.results):
        if others := [labels.kind_of(op) for op in tensor.consumers if op not in shown]:
            text = ", ".join(others) if len(others) < 4 else f"{len(others)} operators"
            sheet.add_sink(tensor, Node([f"to {text}"], is_port=True, is_stub=True))
    return sheet.diagram


@attrs.define
class Sheet:
    """A diagram in the making. `names` overrides what the tensors that come from outside are called."""

    diagram: Diagram
    marks: Marks
    links: Mapping[NeuralNetOperator, str] = attrs.Factory(dict)
    names: Mapping[Tensor, str] = attrs.Factory(dict)
    _sources: dict[Tensor, int] = attrs.Factory(dict)

    def source(self, tensor: Tensor) -> int:
        if tensor not in self._sources:
            self._sources[tensor] = self.diagram.add(self._port(tensor))
        return self._sources[tensor]

    def add_sink(self, tensor: Tensor, node: Node) -> None:
        self.diagram.edges.append(Edge(self.source(tensor), self.diagram.add(node), str(tensor.type)))

    def add_operators(self, operators: Sequence[NeuralNetOperator]) -> None:
        """They must be in topological order."""
        far = _far_reads(operators)
        for op in operators:
            number = self.diagram.add(self._box(op))
            self._sources.update(dict.fromkeys(op.results, number))
            wires = [(at, each) for at, each in enumerate(op.operands) if each and not labels.is_held(each)]
            order_matters = len(wires) > 1 and Trait.COMMUTATIVE not in labels.class_of(op).traits
            for slot, tensor in wires:
                tail = self.diagram.add(self._port(tensor)) if (op, tensor) in far else self.source(tensor)
                role = f"{labels.operand_name(op, slot)}: " if order_matters else ""
                self.diagram.edges.append(Edge(tail, number, f"{role}{tensor.type}"))

    def _port(self, tensor: Tensor) -> Node:
        if labels.is_held(tensor):
            return Node(["constant", labels.held_text(tensor)], is_port=True, tooltip=[tensor.name])
        if tensor in self.names or tensor.producer is None:
            return Node([self.names.get(tensor, tensor.name)], is_port=True, tooltip=[tensor.name])
        name = tensor.name or labels.name_of(tensor.producer)
        text = [f"from {labels.kind_of(tensor.producer)}", *[name] * bool(name)]
        return Node(text, is_port=True, is_stub=True, tooltip=[name])

    def _box(self, op: NeuralNetOperator) -> Node:
        settings = textwrap.wrap(" ".join(labels.settings(op)), 34, max_lines=4, break_long_words=False)
        constants = labels.constants(op)
        if len(constants) > _MOST_CONSTANTS:
            constants[_MOST_CONSTANTS - 1 :] = [f"and {len(constants) - _MOST_CONSTANTS + 1} more constants"]
        tooltip = [labels.one_line(op), *(f"gives {result.name}" for result in op.results if result.name)]
        for label, names in (("from", op.origin.sources), ("made by", op.origin.rules)):
            tooltip += [f"{label} {', '.join(names[:_MOST_ORIGINS])}"] * bool(names)
        text = [labels.heading(op), *settings, *constants]
        return Node(text, labels.colour_of(op), mark=self.marks.get(op), tooltip=tooltip, link=self.links.get(op))


def _far_reads(operators: Sequence[NeuralNetOperator]) -> set[tuple[NeuralNetOperator, Tensor]]:
    """Rows are those of a layout in which each operator and input lies as low as it can."""
    rows: dict[Value, int] = {}
    wires = {op: [each for each in op.inputs if not labels.is_held(each)] for op in reversed(operators)}
    for op, tensors in wires.items():
        above = rows.setdefault(op, 0) - 1
        for source in (tensor.producer or tensor for tensor in tensors):
            rows[source] = min(above, rows.get(source, above))
    skips = {(op, each): rows[op] - rows[each.producer or each] - 1 for op in operators for each in wires[op]}
    reads = sorted(skips, key=skips.__getitem__)
    totals = itertools.accumulate(map(skips.__getitem__, reads))
    return {read for read, total in zip(reads, totals) if skips[read] > _FAR or total > _FAR_IN_ALL + len(rows)}
