"""Convolutions and pools over any number of spatial axes, in terms of nom's, which have two."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from nom import ops
from nom.errors import ModelError, UnsupportedError
from nom.formats.onnx.build import (
    along_axis,
    cast,
    filled,
    move_axis,
    positions,
    size_sum,
    squeeze,
    swap_channels,
    transpose,
    unsqueeze,
)
from nom.formats.onnx.limits import MAX_PARTS
from nom.formats.onnx.node import OnnxNode, Result, converts
from nom.formats.onnx.tensors import check_table
from nom.ir.dims import Dim
from nom.ir.operator import as_tensor
from nom.ir.types import DType
from nom.ir.value import Const, Tensor, TensorLike
from nom.ops.image import fixed
from nom.ops.normalization import in_full_precision


@attrs.frozen
class Axis:
    """How a window moves along one axis. `pads` is None for SAME_UPPER padding of a size that is not fixed."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    pads: tuple[int, int] | None = (0, 0)

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def amounts(self) -> tuple[int, int]:
        return self.pads or (fixed(None, "size that its padding depends on"), 0)

    def count(self, size: int) -> int:
        return (size + sum(self.amounts) - self.reach) // self.stride + 1

    def cut_to(self, count: int, size: int) -> Axis:
        """With the far padding that makes a transposed convolution of `count` cells give `size`."""
        before = self.amounts[0]
        return attrs.evolve(self, pads=(before, (count - 1) * self.stride + self.reach - before - size))

    def tap(self, padded: Tensor, axis: int, index: int) -> Tensor:
        """What one place in the kernel sees at every position."""
        start = index * self.dilation
        return ops.slice_axis(padded, axis, start, start + 1 - self.reach or None, self.stride)


def _halves(total: int, upper: bool) -> tuple[int, int]:
    return (total // 2, total - total // 2) if upper else (total - total // 2, total // 2)


def declared_axes(node: OnnxNode, kernel: Sequence[int]) -> list[Axis]:
    rank = len(kernel)
    pads, strides, dilations = (
        node.get(name, None) or default
        for name, default in (("pads", [0] * 2 * rank), ("strides", [1] * rank), ("dilations", [1] * rank))
    )
    if not rank or min(*kernel, *strides, *dilations) < 1:
        raise ModelError("kernel, strides and dilations must be positive")
    if math.prod(kernel[:-2]) > MAX_PARTS:
        raise UnsupportedError(f"its kernel is more than {MAX_PARTS:,} deep")
    check_table(*map(max, zip(kernel, strides)), *dilations, 16)
    check_table(*(abs(before) + abs(after) + 1 for before, after in zip(pads, pads[rank:])), 16)
    pairs = zip(pads[:rank], pads[rank:], strict=True)
    return [Axis(*each) for each in zip(kernel, strides, dilations, pairs, strict=True)]


def _auto_pad(node: OnnxNode) -> str:
    return node.choice("auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")  # type: ignore[no-any-return]


def window_axes(node: OnnxNode, sizes: Sequence[Dim | None], kernel: Sequence[int]) -> list[Axis]:
    def padded(axis: Axis, size: Dim | None) -> Axis:
        if not isinstance(size, int) and axis.stride > 1 and axis.reach > 1 and mode == "SAME_UPPER":
            return attrs.evolve(axis, pads=None)
        covered = 1 if 1 in (axis.stride, axis.reach) else (fixed(size, "image size") - 1) % axis.stride + 1
        return attrs.evolve(axis, pads=_halves(max(axis.reach - covered, 0), mode == "SAME_UPPER"))

    pairs, mode = list(zip(declared_axes(node, kernel), sizes, strict=True)), _auto_pad(node)
    if mode == "VALID":
        return [attrs.evolve(axis, pads=(0, 0)) for axis, _ in pairs]
    return [padded(axis, size) if mode.startswith("SAME") else axis for axis, size in pairs]


def _geometry(axes: Sequence[Axis]) -> dict[str, Any]:
    return {
        "strides": tuple(axis.stride for axis in axes),
        "dilations": tuple(axis.dilation for axis in axes),
        "pads": tuple(axis.pads for axis in axes) if all(axis.pads for axis in axes) else "same",
    }


def _as_row(x: Tensor) -> Tensor:
    """A signal or its filter as an image one pixel high."""
    return Const(x.value[:, :, None], x.name, copy=False) if isinstance(x, Const) else unsqueeze(x, 2)


def _per_layer(x: Tensor, apply: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a function of images to each index of the first spatial axis."""
    batch, channels, depth, *image = ops.sizes_of(x)
    layers = apply(ops.reshape_to(move_axis(x, 2, 1), [ops.size_product([batch, depth]), channels, *image]))
    return move_axis(ops.reshape_to(layers, [batch, depth, *ops.sizes_of(layers)[1:]]), 1, 2)


def _layer_of(weight: Tensor, index: int) -> Tensor:
    return squeeze(ops.slice_axis(weight, 2, index, index + 1), 2)


def _sum(terms: Sequence[Tensor], bias: Tensor | None) -> Tensor:
    addends = [*terms, *([] if bias is None else [along_axis(bias, 1, terms[0].rank)])]
    return functools.reduce(lambda a, b: (a + b).result, addends)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, axes: Sequence[Axis], groups: int) -> Tensor:
    if len(axes) == 1:
        return squeeze(convolve(_as_row(x), _as_row(weight), bias, [Axis(), *axes], groups), 2)
    if len(axes) == 2:
        return ops.Conv(x, weight, bias, groups=groups, **_geometry(axes)).result
    padded, terms = ops.pad_axis(x, 2, *axes[0].amounts), []
    for index in range(axes[0].kernel):
        layer = functools.partial(convolve, weight=_layer_of(weight, index), bias=None, axes=axes[1:], groups=groups)
        terms.append(_per_layer(axes[0].tap(padded, 2, index), layer))
    return _sum(terms, bias)


def convolution_of(node: OnnxNode, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    node.ignore("kernel_shape")
    kernel = [weight.dim(axis) for axis in range(2, weight.rank)]
    sizes = (None,) * len(kernel) if x.type.shape is None else x.shape[2:]
    return convolve(x, weight, bias, window_axes(node, sizes, kernel), node.get("group", 1))


@converts("Conv")
def convolution(node: OnnxNode) -> Result:
    return convolution_of(node, node[0], node[1], node.optional(2))


def spread(x: Tensor, weight: Tensor, bias: Tensor | None, axes: Sequence[Axis], groups: int) -> Tensor:
    """A transposed convolution. Here a negative pad extends the result."""
    if len(axes) == 1:
        return squeeze(spread(_as_row(x), _as_row(weight), bias, [Axis(), *axes], groups), 2)
    if len(axes) == 2 and min(axis.amounts[0] for axis in axes) >= 0:
        cut = [attrs.evolve(axis, pads=(axis.amounts[0], max(axis.amounts[1], 0))) for axis in axes]
        extra = tuple(max(-axis.amounts[1], 0) for axis in axes)
        return ops.ConvTranspose(x, weight, bias, groups=groups, output_padding=extra, **_geometry(cut)).result
    if len(axes) == 2:
        inner = [attrs.evolve(axis, pads=(max(axis.amounts[0], 0), axis.amounts[1])) for axis in axes]
        margins = [(max(-axis.amounts[0], 0), 0) for axis in axes]
        return _sum([ops.Pad(spread(x, weight, None, inner, groups), ((0, 0), (0, 0), *margins)).result], bias)
    depth, terms, (front, back) = axes[0], [], axes[0].amounts
    for index in range(depth.kernel):
        layer = functools.partial(spread, weight=_layer_of(weight, index), bias=None, axes=axes[1:], groups=groups)
        layers, start = _per_layer(x, layer), index * depth.dilation
        sizes = ops.sizes_of(layers)
        spaced = ops.pad_axis(unsqueeze(layers, 3), 3, 0, depth.stride - 1)
        spaced = ops.reshape_to(spaced, [*sizes[:2], ops.size_product([sizes[2], depth.stride]), *sizes[3:]])
        before, after = start - front, depth.reach - depth.stride - start - back
        placed = ops.pad_axis(spaced, 2, max(before, 0), max(after, 0))
        terms.append(ops.slice_axis(placed, 2, max(-before, 0), after if after < 0 else None))
    return _sum(terms, bias)


@converts("ConvTranspose")
def transposed_convolution(node: OnnxNode) -> Result:
    node.ignore("kernel_shape")
    x, groups, kernel = node[0], node.get("group", 1), node[1].static_shape[2:]
    weight = swap_channels(node[1], groups)
    mode, wanted, axes = _auto_pad(node), node.get("output_shape", None), []
    extras = node.get("output_padding", None) or [0] * len(kernel)
    for place, (axis, extra) in enumerate(zip(declared_axes(node, kernel), extras, strict=True)):
        before, after = (0, 0) if mode == "VALID" else axis.amounts
        if wanted or mode.startswith("SAME"):
            total = extra + axis.reach - axis.stride
            total += x.dim(2 + place) * axis.stride - wanted[place - len(kernel)] if wanted else 0
            before, after = _halves(total, mode == "SAME_UPPER") if total > 0 else (0, total if wanted else 0)
        axes.append(attrs.evolve(axis, pads=(before, after - extra)))
    return spread(x, weight, node.optional(2), axes, groups)


def _pool(cls: type[ops.MaxPool | ops.AveragePool], x: Tensor, axes: Sequence[Axis]) -> Tensor:
    """A maximum or an average over a box can be taken axis by axis."""
    if len(axes) == 1:
        return squeeze(_pool(cls, unsqueeze(x, 2), [Axis(), *axes]), 2)
    if len(axes) == 2:
        return cls(x, tuple(axis.kernel for axis in axes), **_geometry(axes)).result
    batch, channels, depth, *image = ops.sizes_of(x)
    layers = _pool(cls, ops.reshape_to(x, [batch, ops.size_product([channels, depth]), *image]), axes[1:])
    image = ops.sizes_of(layers)[2:]
    pooled = _pool(cls, ops.reshape_to(layers, [batch, channels, depth, ops.size_product(image)]), [axes[0], Axis()])
    return ops.reshape_to(pooled, [*ops.sizes_of(pooled)[:3], *image])


def _rounded_up(axis: Axis, size: Dim) -> Axis:
    """Ceil mode as more padding at the far end. A window may not start there."""
    before, after = axis.amounts
    longer = attrs.evolve(axis, pads=(before, min(after + axis.stride - 1, axis.reach - 1)))
    if not isinstance(size, int):
        return longer
    needed = (longer.count(size) - 1) * axis.stride + axis.reach - size - before
    return attrs.evolve(axis, pads=(before, max(needed, min(after, longer.amounts[1]))))


def _pool_axes(node: OnnxNode) -> tuple[list[Axis], list[Axis]]:
    """The axes as they are declared, and with the padding that ceil mode adds."""
    sizes = node[0].shape[2:]
    axes = window_axes(node, sizes, node.get("kernel_shape"))
    if not node.get("ceil_mode", 0) or _auto_pad(node).startswith("SAME"):
        return axes, axes
    return axes, [_rounded_up(axis, size) for axis, size in zip(axes, sizes)]


def _with_zeros(x: TensorLike, declared: Sequence[Axis], axes: Sequence[Axis]) -> tuple[Tensor, list[Axis]]:
    """Make the declared padding real zeros. What ceil mode adds stays the pool's own."""
    zeros = [(axis.amounts[0], min(axis.amounts[1], longer.amounts[1])) for axis, longer in zip(declared, axes)]
    rest = [attrs.evolve(axis, pads=(0, axis.amounts[1] - after)) for axis, (_, after) in zip(axes, zeros)]
    return as_tensor(ops.Pad(x, ((0, 0), (0, 0), *zeros)) if any(map(any, zeros)) else x), rest


@converts("AveragePool")
def average_pool(node: OnnxNode) -> Result:
    x, (declared, axes) = node[0], _pool_axes(node)
    if node.get("count_include_pad", 0):
        if axes != declared and any(axis.dilation > 1 for axis in axes):
            raise UnsupportedError("ONNX's tests and onnxruntime divide a dilated window that overhangs differently")
        x, axes = _with_zeros(x, declared, axes)
    return _pool(ops.AveragePool, x, axes)


@converts("LpPool")
def lp_pool(node: OnnxNode) -> Result:
    p, (_, axes) = node.get("p", 2), _pool_axes(node)

    def pooled(x: Tensor) -> TensorLike:
        means = _pool(ops.AveragePool, *_with_zeros(ops.Abs(x) ** p, axes, axes))
        return ops.Pow(means * math.prod(axis.kernel for axis in axes), 1 / p)

    return in_full_precision(node[0], pooled)


@converts("MaxPool")
def max_pool(node: OnnxNode) -> list[Result]:
    x, (_, axes), column_major = node[0], _pool_axes(node), node.get("storage_order", 0)
    peaks = _pool(ops.MaxPool, x, axes)
    return [peaks, _peak_indices(x, peaks, axes, column_major) if node.wants(1) else None]


def _peak_indices(x: Tensor, peaks: Tensor, axes: Sequence[Axis], column_major: bool) -> Tensor:
    """The flat index of the first cell of each window that equals its maximum."""
    batch, channels, *image = ops.sizes_of(x)
    check_table(*(axis.kernel for axis in axes), 16)
    area = ops.size_product(image)
    cells = ops.reshape_to(positions(area), image[:: -1 if column_major else 1])
    cells = transpose(cells, range(len(image))[:: -1 if column_major else 1])
    pads = [axis.amounts for axis in axes]
    padded, cells = ops.Pad(x, ((0, 0), (0, 0), *pads), "edge").result, ops.Pad(cells, tuple(pads), value=-1).result
    found: TensorLike = Const(np.int32(0))
    for offsets in reversed(list(np.ndindex(*(axis.kernel for axis in axes)))):
        seen, where = padded, cells
        for place, (axis, offset) in enumerate(zip(axes, offsets)):
            seen, where = axis.tap(seen, 2 + place, offset), axis.tap(where, place, offset)
        found = ops.Where(ops.And(ops.Equal(seen, peaks), ops.GreaterOrEqual(where, 0)), where, found)
    planes = ops.reshape_to(positions(ops.size_product([batch, channels])), [batch, channels, *[1] * len(image)])
    return cast(planes * area + found, DType.i64)


@converts("MaxUnpool")
def max_unpool(node: OnnxNode) -> Result:
    x, axes = node[0], declared_axes(node, node.get("kernel_shape"))
    batch, channels, *pooled = ops.sizes_of(x)
    image = [
        size_sum(ops.size_product([size, axis.stride]), axis.kernel - axis.stride - sum(axis.amounts))
        for size, axis in zip(pooled, axes, strict=True)
    ]
    shape = [batch, channels, *image]
    if node.ints(2, "output_shape") not in (None, shape):
        raise UnsupportedError("runtimes disagree on what its indices mean under an output_shape")
    zeros = filled(0, x.dtype, [ops.size_product(shape)])
    return ops.reshape_to(ops.ScatterND(zeros, ops.reshape(node[1], [-1, 1]), ops.reshape(x, [-1])), shape)


@converts("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(node: OnnxNode) -> Result:
    x, axes = node[0], tuple(range(2, node[0].rank))
    if node.op_type == "GlobalLpPool":
        p = node.get("p", 2)
        return in_full_precision(x, lambda x: ops.Pow(ops.ReduceSum(ops.Abs(x) ** p, axes, True), 1 / p))
    return (ops.ReduceMax if node.op_type == "GlobalMaxPool" else ops.ReduceMean)(x, axes, True)
