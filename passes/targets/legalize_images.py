"""Convolutions and pools in the forms that runtimes have."""

from __future__ import annotations

import numpy as np

from nom import NNLayout, Replacement, Tensor, ops, require, rule


def padded(op: ops.Windowed, value: float = 0.0) -> Tensor:
    """The operator's image with its padding made real."""
    pads = [(0, 0)] * 4
    for axis, amounts in zip(op.spatial_axes, op.explicit_pads):
        pads[axis] = amounts
    return ops.Pad(op.x, tuple(pads), value=value).result


@rule(ops.Conv | ops.DepthwiseConv | ops.MaxPool, fused=True)
def pad_explicitly(op: ops.Conv | ops.DepthwiseConv | ops.MaxPool) -> Replacement:
    """Padding that is neither none nor "same" becomes a Pad."""
    require(op.pads not in (((0, 0), (0, 0)), "same", op.same_pads()) and op.dtype.is_float, "the padding has a name")
    return op.replace(x=padded(op, -np.inf if isinstance(op, ops.MaxPool) else 0), pads=((0, 0), (0, 0)))


@rule(ops.AveragePool, exact=False)
def pad_average_explicitly(op: ops.AveragePool) -> Replacement:
    """Average over real zeros, then make up for those that should not count."""
    require(op.pads not in (((0, 0), (0, 0)), "same", op.same_pads()), "the padding has a name")
    require(op.layout is NNLayout.NHWC, "it is not NHWC")
    counts = op.cell_counts(op.x.dim(1), op.x.dim(2))
    require(counts.all(), "a window lies wholly in the padding")
    return op.replace(x=padded(op), pads=((0, 0), (0, 0))) * (np.prod(op.kernel) / counts)


@rule(ops.Conv | ops.DepthwiseConv, fused=True)
def add_zero_bias(op: ops.Conv | ops.DepthwiseConv) -> Replacement:
    """Give a convolution the bias that its kernel insists on."""
    require(op.bias is None, "it has one")
    return op.replace(bias=np.zeros(op.dim(op.channel_axis), op.dtype.numpy))


@rule(ops.Conv | ops.ConvTranspose, fused=True)
def split_groups(op: ops.Conv | ops.ConvTranspose) -> Replacement:
    """Convolve each group by itself."""
    require(op.groups > 1, "it has one group")

    def parts(tensor: Tensor, axis: int) -> tuple[Tensor, ...]:
        return ops.Split(tensor, axis, (tensor.dim(axis) // op.groups,) * op.groups).results

    biases = [None] * op.groups if op.bias is None else parts(op.bias, 0)
    groups = zip(parts(op.x, op.channel_axis), parts(op.weight, 0), biases)
    return ops.Concat([op.with_operands(operands, groups=1) for operands in groups], op.channel_axis)
