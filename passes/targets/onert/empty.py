"""Slices that the data can leave without elements."""

from __future__ import annotations

from nom import DType, Graph, Origin, Tensor, graph_pass, ops

from .legality import judge


@graph_pass
def broadcast_before_empty(graph: Graph) -> int:
    """Broadcast explicitly against a slice whose size comes from the data. onert stretches a size of 0 to 1."""
    from_data: set[Tensor] = set(graph.inputs)
    may_be_empty: set[Tensor] = set()
    changed = 0
    for op in graph.operators:
        results = op.results
        is_suspect = not may_be_empty.isdisjoint(op.inputs) and all(each.type.shape is not None for each in results)
        if is_suspect and isinstance(op, ops.Binary) and op.a.shape != op.b.shape:
            whole = next((each for each in op.inputs if each in may_be_empty and each.shape == op.shape), None)
            other = op.b if whole is op.a else op.a
            if whole and other.type.is_static:
                spread = ops.DynamicBroadcast(other, ops.Shape(whole, DType.i32))
                if judge(spread) is None:
                    graph.replace(op, new := op.with_operands(spread if each is other else each for each in op.inputs))
                    new.origin = spread.origin = Origin.merge([op.origin], "broadcast_before_empty")
                    results, changed = new.results, changed + 1
        if not isinstance(op, ops.Shape) and not from_data.isdisjoint(op.inputs):
            from_data.update(results)
        if is_suspect or (isinstance(op, ops.DynamicSlice) and op.sizes in from_data):
            may_be_empty.update(each for each in results if not each.type.is_static)
    return changed
