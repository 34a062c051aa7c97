"""Giving a model another batch size than it was exported with."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nom import (
    Const,
    Graph,
    GraphError,
    NeuralNetOperator,
    Replacement,
    Tensor,
    UnsupportedError,
    graph_pass,
    ops,
    rebuild,
)

from .weights import following


@graph_pass(keeps_values=False, scope="entries")
def set_batch_size(graph: Graph, size: int = 1, unroll: bool = False) -> int:
    """Make the first axis of all inputs this long, taking it for the batch.

    A fixed batch size is also written into Reshapes, where its place is inferred. `unroll` needs no inference: it runs
    a copy of the graph on each part of the batch, with the weights tied.
    """
    if not graph.inputs or not all(tensor.type.shape for tensor in graph.inputs):
        raise UnsupportedError("training needs inputs whose first axis counts the samples")
    types = {each.name: each.type.with_shape((size, *each.shape[1:]), each.layout) for each in graph.inputs}
    fixed = {each.shape[0] for each in graph.inputs if isinstance(each.shape[0], int)}
    if len(fixed) > 1:
        raise UnsupportedError(f"the inputs' first axes must count the samples, but have the sizes {sorted(fixed)}")
    if all(each.type == types[each.name] for each in graph.inputs):
        return 0
    try:
        if unroll:
            fresh = Graph(graph.name)
            _unroll(graph, fresh, [fresh.input(*port) for port in types.items()], size)
        elif fixed:
            old, data = int(graph.inputs[0].dim(0)), following(graph, graph.inputs)
            fresh = rebuild(graph, input_types=types, build=lambda op, new: _rebatched(op, new, old, size, data))
        else:
            fresh = rebuild(graph, input_types=types)
    except GraphError as error:
        raise UnsupportedError(
            f"the model does not work with a batch of {size}; export it with an open one: {error}"
        ) from None
    graph.become(fresh)
    return 1


def _changed_axis(old: Tensor, new: Tensor) -> int | None:
    return next((axis for axis, pair in enumerate(zip(old.shape, new.shape)) if pair[0] != pair[1]), None)


def _rebatched(
    op: NeuralNetOperator, operands: Sequence[Tensor | None], old: int, size: int, data: set[Tensor]
) -> Replacement | None:
    present = [operand for operand in operands if operand is not None]
    moved = [(axis, new) for was, new in zip(op.inputs, present) if (axis := _changed_axis(was, new)) is not None]
    if not moved:
        return None
    (axis, x), *_ = moved
    if isinstance(op, ops.Reshape):  # the batch stays behind as many elements as before
        before, sizes = math.prod(op.x.static_shape[:axis]), list(op.static_shape)
        places = [at for at, length in enumerate(sizes) if math.prod(sizes[:at]) == before and length % old == 0]
        if not places:
            raise GraphError(f"{op!r} hides the batch")
        sizes[places[0]] = sizes[places[0]] * size // old
        return ops.Reshape(x, tuple(sizes))
    if isinstance(op, ops.Slice) and axis not in op.cut_axes:
        return ops.Slice(x, (*op.ranges[:axis], (None, None, 1), *op.ranges[axis + 1 :]))
    if isinstance(op, ops.BroadcastTo):
        sizes = list(op.static_shape)
        sizes[axis - x.rank] = x.dim(axis)
        return ops.BroadcastTo(x, tuple(sizes))
    if isinstance(op, ops.Concat) and axis != op.axis:  # such as a class token, which every sample gets
        first = np.zeros(x.dim(axis), np.int32)
        parts = [
            new if was in data else ops.Gather(new, first, axis, wraps=False) for was, new in zip(op.inputs, present)
        ]
        return ops.Concat(parts, op.axis)
    return None


def _unroll(graph: Graph, fresh: Graph, inputs: Sequence[Tensor], size: int) -> None:
    old = graph.inputs[0].dim(0)
    if any(output.static_shape[:1] != (old,) for output in graph.outputs):
        raise GraphError("an output's first axis does not count the samples")
    shared: dict[Tensor | None, Tensor | None] = {None: None}
    for constant in graph.constants:
        shared[constant] = twin = Const(constant.value, constant.name, copy=False)
        twin.annotation = constant.annotation
    parts = []
    for start in range(0, size, old):
        rows = np.arange(start, start + old, dtype=np.int32) % size  # a last part that is short is filled up
        twins = shared | {was: ops.Gather(new, rows, wraps=False).result for was, new in zip(graph.inputs, inputs)}
        for op in graph.operators:
            twins.update(zip(op.results, op.with_operands([twins[operand] for operand in op.operands]).results))
        parts.append([twins[output] for output in graph.outputs])
    for name, pieces in zip(graph.output_names, zip(*parts)):
        fresh.output(ops.slice_axis(ops.Concat(pieces, 0), 0, 0, size), name)
