"""One spelling for each computation, so that later rules need to know only that one."""

from __future__ import annotations

import numpy as np

from nom import Const, NeuralNetOperator, NNLayout, Replacement, Rewrite, Tensor, ops, require, rule


@rule(ops.Identity | ops.Stack | ops.Unstack | ops.Square | ops.SquaredDifference | ops.Swish)
def expand_synonyms(op: NeuralNetOperator) -> Replacement | None:
    """Write operators that merely abbreviate others as those."""
    return op.expand()


@rule(ops.Squeeze | ops.Unsqueeze, quantized=True)
def squeeze_as_reshape(op: ops.Squeeze | ops.Unsqueeze) -> Replacement:
    """Squeeze and Unsqueeze are Reshapes."""
    require(0 not in op.shape or op.type.is_static, "an open size cannot be derived from zero elements")
    return op.expand()


@rule(lambda op: op.where(lambda op: op.activation), fused=True)
def unfuse_activation(op: ops.Windowed | ops.FullyConnected | ops.BinaryArithmetic) -> Replacement:
    """Take activations out of operators while rules work. They go back in at the end."""
    return ops.Clip(op.replace(activation=None), *ops.ACTIVATION_BOUNDS[op.activation])


@rule(lambda x: ops.Clip(x, 0, np.inf))
def clip_as_relu(x: Tensor) -> Replacement:
    """Clip(x, 0, inf) is Relu(x)."""
    return ops.Relu(x)


@rule(lambda op, x, c: op.bind(ops.Maximum(x, c) | ops.Minimum(x, c)))
def bound_as_clip(op: ops.Binary, x: Tensor, c: Const) -> Replacement:
    """A maximum or minimum with one number is a Clip."""
    require(c.scalar is not None and x.dtype.is_float and x.shape == op.shape, "the bound is not one float")
    assert c.scalar is not None
    return ops.Clip(x, min=c.scalar) if isinstance(op, ops.Maximum) else ops.Clip(x, max=c.scalar)


@rule(lambda x, c: x - c)
def subtract_as_add(x: Tensor, c: Const) -> Replacement:
    """x - c = x + -c."""
    require(x.dtype.is_float, "negating an integer can overflow")
    return x + -c.value


@rule(lambda x, c: x / c, exact=False)
def divide_as_multiply(x: Tensor, c: Const) -> Replacement:
    """x / c = x * (1 / c)."""
    require(x.dtype == "f32", "only f32 has the precision")
    size = np.abs(c.value)
    require(((size > 1e-30) & (size < 1e30)).all(), "a reciprocal would overflow or vanish")
    return x * (1 / c.value)


@rule(lambda x, w, flipped: ops.MatMul(x, w, transpose_b=flipped))
def matmul_as_fully_connected(x: Tensor, w: Const, flipped: bool) -> Replacement:
    """A product with a constant matrix is a FullyConnected."""
    require(x.dtype.is_float and w.rank <= x.rank and set(w.shape[:-2]) <= {1}, "the constant is not one float matrix")
    matrix = w.value.reshape(w.static_shape[-2:])
    return ops.FullyConnected(x, matrix if flipped else matrix.T)


@rule(ops.Gather, quantized=True)
def gather_constant_indices(op: ops.Gather) -> Replacement:
    """Constant indices need no wrapping at run time, and evenly spaced ones are a Slice."""
    require(isinstance(op.indices, Const) and op.indices.value.size, "the indices are not constant")
    assert isinstance(op.indices, Const)
    indices = op.indices.value.astype(np.int64)
    if indices.min() < 0:
        indices = np.where(indices < 0, indices + op.x.dim(op.axis), indices)
    flat, size = indices.ravel(), op.x.shape[op.axis]
    require(flat.min() >= 0 and (not isinstance(size, int) or flat.max() < size), "an index is out of range")
    steps = np.unique(np.diff(flat))
    if op.x.type.is_static and not isinstance(op.x, Const) and steps.size <= 1 and (steps > 0).all():
        cut = ops.slice_axis(op.x, op.axis, int(flat[0]), int(flat[-1]) + 1, int(steps.max(initial=1)))
        return ops.reshape(cut, op.shape)
    require(op.wraps or op.indices.dtype != "i32", "it is canonical")
    return op.replace(indices=indices.astype(np.int32), wraps=False)


def depthwise_form(op: ops.Conv) -> ops.DepthwiseConv:
    """Of an NHWC Conv that has one input channel in each group."""
    geometry = {name: getattr(op, name) for name in ("strides", "pads", "dilations", "activation")}
    kept = op.type if op.is_quantized else None
    return ops.DepthwiseConv(op.x, ops.Transpose(op.weight, (3, 1, 2, 0)), op.bias, type=kept, **geometry)


@rule(lambda op: op.where(lambda op: op.layout is NNLayout.NHWC and op.groups > 1), fused=True, quantized=True)
def conv_as_depthwise(op: ops.Conv) -> Replacement:
    """A Conv with a group for each channel is a DepthwiseConv."""
    require(op.weight.shape[3] == 1, "a group has several channels")
    require(not op.is_quantized or op.x.quantization, "it is hybrid")
    return depthwise_form(op)


@rule(ops.Pool, exact=False)
def global_pool_as_reduction(op: ops.Pool) -> Replacement:
    """A pool whose one window holds the whole image is a reduction."""
    require(op.dilations == (1, 1), "the window has gaps")
    for axis, reach, (before, _) in zip(op.spatial_axes, op.reach, op.explicit_pads):
        require(op.dim(axis) == 1 and reach - before >= op.x.dim(axis), "the window does not hold the whole image")
    return (ops.ReduceMax if isinstance(op, ops.MaxPool) else ops.ReduceMean)(op.x, op.spatial_axes, True)


canonicalize = Rewrite(
    expand_synonyms,
    squeeze_as_reshape,
    unfuse_activation,
    clip_as_relu,
    bound_as_clip,
    subtract_as_add,
    divide_as_multiply,
    matmul_as_fully_connected,
    gather_constant_indices,
    global_pool_as_reduction,
    name="canonicalize",
    purpose="Give each computation one spelling.",
)
