"""Other ways to compute what a runtime lacks. A target applies each only where its judge finds a problem."""

from __future__ import annotations

import math

import numpy as np

from nom import NeuralNetOperator, Replacement, Tensor, ops, require, rule


@rule(NeuralNetOperator, exact=False)
def expand_operator(op: NeuralNetOperator) -> Replacement | None:
    """Replace an operator by its own expansion."""
    return op.expand()


@rule(ops.AlongAxis)
def axis_to_last(op: ops.AlongAxis) -> Replacement:
    """Work along the last axis, between two Transposes."""
    require(op.axis != -1, "it works along the last axis")
    perm = list(range(op.rank))
    perm.append(perm.pop(op.axis))
    return ops.Transpose(op.replace(x=ops.Transpose(op.x, tuple(perm)), axis=-1), ops.inverse_permutation(perm))


@rule(ops.Reduce)
def reduce_keeping_dims(op: ops.Reduce) -> Replacement:
    """Keep the reduced axes, and squeeze them afterwards."""
    require(not op.keepdims and op.axes, "it keeps them")
    return ops.Squeeze(op.replace(keepdims=True), op.axes)


@rule(ops.Unsqueeze, quantized=True)
def unsqueeze_singly(op: ops.Unsqueeze) -> Replacement:
    """Add one axis at a time."""
    require(len(op.axes) > 1, "it adds one axis")
    return ops.Unsqueeze(ops.Unsqueeze(op.x, op.axes[:1]), op.axes[1:])


@rule(ops.Gather, quantized=True)
def wrap_indices(op: ops.Gather) -> Replacement:
    """Turn negative indices into the ones they stand for."""
    require(op.wraps, "there are none")
    return op.replace(indices=_wrapped(op.indices, _size(op.x, op.axis, op.indices)), wraps=False)


def _size(x: Tensor, axis: int, like: Tensor) -> Tensor | int:
    size = x.shape[axis]
    return size if isinstance(size, int) else ops.Gather(ops.Shape(x, like.dtype), np.int32(axis), wraps=False).result


def _wrapped(indices: Tensor, size: Tensor | int | list[int]) -> NeuralNetOperator:
    return indices + ops.Cast(ops.Less(indices, 0), indices.dtype) * size


@rule(ops.GatherND)
def gather_nd_as_gather(op: ops.GatherND) -> Replacement:
    """Flatten the indexed axes, and gather by flat offsets."""
    depth, batch = op.indices.dim(-1), op.batch_dims
    sizes = [op.x.dim(axis) for axis in range(batch + depth)]
    require(depth and 0 < math.prod(sizes) < 2**31, "the offsets do not fit i32")
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(batch, batch + depth)]
    indices = ops.Cast(op.indices, "i32").result  # type: ignore[arg-type]
    offsets: NeuralNetOperator = ops.ReduceSum(_wrapped(indices, sizes[batch:]) * strides, (-1,))
    if batch:
        starts = np.arange(0, math.prod(sizes), math.prod(sizes[batch:]))
        offsets = offsets + starts.reshape(sizes[:batch] + [1] * (offsets.rank - batch))
    return ops.Gather(ops.reshape(op.x, (math.prod(sizes), *op.x.shape[batch + depth :])), offsets, wraps=False)
