"""Computing in the dtypes that a runtime has kernels for."""

from __future__ import annotations

import numpy as np

from nom import (
    Const,
    DType,
    Graph,
    NeuralNetOperator,
    Pass,
    Replacement,
    Tensor,
    Trait,
    graph_pass,
    notice,
    ops,
    require,
    rule,
)

from .legality import Cause, Judge


def _cast(tensor: Tensor, to: DType) -> Tensor:
    """Looks through the Cast that an operator before this one was given."""
    producer = tensor.producer
    return (
        producer.x
        if isinstance(producer, ops.Cast) and producer.x.dtype is to and to is DType.i32 and tensor.dtype is DType.i64
        else ops.Cast(tensor, to).result
    )


def computed_in(op: NeuralNetOperator, old: DType, new: DType) -> list[Tensor]:
    """The operator's results, with its operands of one dtype cast to another and its results cast back."""
    changed = op.with_operands(_cast(each, new) if each and each.dtype is old else each for each in op.operands)
    return [
        made if made.dtype is was.dtype else ops.Cast(made, was.dtype).result
        for made, was in zip(changed.results, op.results)
    ]


@rule(NeuralNetOperator)
def bool_as_integer(op: NeuralNetOperator) -> Replacement:
    """Move and compare bools as integers."""
    require(op.inputs and op.inputs[0].dtype is DType.bool, "the data is not bool")
    require(op.has(Trait.MOVES_DATA) or isinstance(op, ops.Pad | ops.Comparison), "it computes with bools")
    return computed_in(op, DType.bool, DType.i32)


@rule(ops.Where)
def choose_by_arithmetic(op: ops.Where) -> Replacement:
    """Choose between integers by multiplying, and between bools by logic."""
    require(not op.dtype.is_float, "infinity times zero is not zero")
    if op.dtype is DType.bool:
        return ops.Or(ops.And(op.condition, op.a), ops.And(ops.Not(op.condition), op.b))
    chosen = ops.Cast(op.condition, op.dtype)
    return chosen * op.a + (1 - chosen) * op.b


@rule(ops.Maximum)
def maximum_by_minimum(op: ops.Maximum) -> Replacement:
    """max(a, b) = ~min(~a, ~b), where ~x is -1 - x and cannot overflow."""
    require(op.dtype is DType.i32, "it is not i32")
    return -1 - ops.Minimum(-1 - op.a, -1 - op.b)


@rule(ops.DynamicReshape | ops.DynamicBroadcast, quantized=True)
def narrow_sizes(op: ops.DynamicReshape | ops.DynamicBroadcast) -> Replacement:
    """Give run-time sizes as i32."""
    require(op.sizes.dtype is DType.i64, "they are i32")
    return op.replace(sizes=_cast(op.sizes, DType.i32), type=op.type)


def int64_narrowing(judge: Judge) -> Pass:
    def narrow_int64(graph: Graph) -> int:
        """Compute in i32 where there is no i64 kernel. Constants are checked; other values are assumed to fit."""
        narrowed = 0
        for op in graph.operators:
            wide = [operand for operand in op.inputs if operand.dtype is DType.i64]
            if not wide or op.graph is None or op.regions or isinstance(op, ops.Cast) or not all(map(_fits_i32, wide)):
                continue
            if (problem := judge(op)) and problem.cause is Cause.DTYPE and wide[0] is op.inputs[0]:
                notice("i64 values are computed as i32 where the runtime has no i64 kernel; they must fit")
                graph.replace(op, computed_in(op, DType.i64, DType.i32))
                narrowed += 1
        return narrowed

    return graph_pass(keeps_values=False)(narrow_int64)


def _fits_i32(tensor: Tensor) -> bool:
    return not isinstance(tensor, Const) or bool((tensor.value == tensor.value.astype(np.int32)).all())
