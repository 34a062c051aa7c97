"""Operators whose result shape depends on run-time values."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nom.ir import dims
from nom.ir.dims import Dim
from nom.ir.fields import Operand, operator
from nom.ir.operator import NeuralNetOperator, Replacement
from nom.ir.sizes import Size, bounds, maximum
from nom.ir.types import Array, DType, TensorType
from nom.ir.value import Const, Tensor
from nom.ops.base import common_dtype, ensure
from nom.ops.broadcasting import NUMBERS, Unary
from nom.ops.elementwise import And, Cast, Equal, Maximum, Minimum, Sub, Where
from nom.ops.indexing import Gather
from nom.ops.shape import Rearrange, Reshape, remaining_size, slice_axis
from nom.ops.shape_arithmetic import Shape, known_values


@operator
class ShapedAtRunTime(Rearrange):
    """Takes its sizes as operands."""

    def _literal_dtype(self, slot: int, values: Sequence[Any]) -> DType | None:
        return None


def _sizes(tensor: Tensor) -> list[Dim | None]:
    ensure(tensor.dtype.is_integer and tensor.rank == 1, "sizes must be a vector of integers")
    known = known_values(tensor)
    return [None] * tensor.dim(0) if known is None else list(known)


def _unless_minus_one(size: Dim | None) -> Dim | None:
    """A value that may be -1 is not a size, but a request to work one out."""
    return None if isinstance(size, Size) and bounds(size)[0] < 0 else size


@operator
class DynamicReshape(ShapedAtRunTime):
    """Reshape with the sizes as an operand."""

    sizes: Operand

    def infer(self) -> TensorType:
        sizes = _sizes(self.sizes)
        ensure(sizes.count(-1) <= 1, "more than one size is -1")
        sizes = [None if size == -1 else size for size in sizes] if -1 in sizes else [*map(_unless_minus_one, sizes)]
        if sizes.count(None) == 1:
            sizes[sizes.index(None)] = remaining_size(self.x.type.shape, [size for size in sizes if size is not None])
        return self.x.type.with_shape(sizes)

    def evaluate(self, x: Array, sizes: Array) -> Array:
        return x.reshape(sizes.tolist())


@operator
class DynamicBroadcast(ShapedAtRunTime):
    """BroadcastTo with the sizes as an operand."""

    sizes: Operand

    def infer(self) -> TensorType:
        sizes = tuple(Size.fresh() if size is None else size for size in _sizes(self.sizes))
        return self.x.type.with_shape(dims.broadcast(self.x.shape, sizes))

    def evaluate(self, x: Array, sizes: Array) -> Array:
        return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(sizes.tolist())))


@operator
class DynamicSlice(ShapedAtRunTime):
    """`sizes` elements from `starts` on each axis, within bounds. A size of -1 takes the rest."""

    starts: Operand
    sizes: Operand

    def infer(self) -> TensorType:
        starts, sizes = _sizes(self.starts), _sizes(self.sizes)
        ensure(len(starts) == len(sizes) == self.x.rank, "it needs a start and a size for each axis")
        return self.x.type.with_shape(
            whole - start if size == -1 and start is not None else None if size == -1 else _unless_minus_one(size)
            for whole, start, size in zip(self.x.shape, starts, sizes)
        )

    def evaluate(self, x: Array, starts: Array, sizes: Array) -> Array:
        stops = np.where(sizes == -1, x.shape, starts + sizes)
        if (starts < 0).any() or (stops > x.shape).any():
            raise IndexError("the slice is out of bounds")
        return x[tuple(map(slice, starts.tolist(), stops.tolist()))]


@operator
class DynamicUpdateSlice(NeuralNetOperator):
    """A copy of `x` with `update` written from `starts` on each axis, or from the nearest place where it fits."""

    x: Operand
    update: Operand
    starts: Operand

    def infer(self) -> TensorType:
        common_dtype([self.x, self.update])
        ensure(len(_sizes(self.starts)) == self.x.rank == self.update.rank, "it needs a start for each axis")
        room = [bounds(whole - part)[1] for whole, part in zip(self.x.shape, self.update.shape)]
        ensure(min(room, default=0) >= 0, "the update is larger than the tensor")
        return self.x.type

    def evaluate(self, x: Array, update: Array, starts: Array) -> Array:
        result, first = x.copy(), np.clip(starts, 0, np.subtract(x.shape, update.shape))
        result[tuple(slice(start, start + size) for start, size in zip(first.tolist(), update.shape))] = update
        return result

    def expand(self) -> Replacement:
        update, inside = self.update, list[NeuralNetOperator]()
        for axis, (whole, part) in enumerate(zip(self.x.static_shape, update.static_shape)):
            if part == 0:
                return self.x
            if part < whole:
                start = Minimum(Maximum(slice_axis(self.starts, 0, axis, axis + 1), 0), whole - part)
                offsets = Sub(np.arange(whole, dtype=np.int32), Cast(start, DType.i32))
                nearest = Minimum(Maximum(offsets, 0), part - 1)
                update = update if part == 1 else Gather(update, nearest, axis, wraps=False).result
                inside.append(Reshape(Equal(offsets, nearest), (whole,) + (1,) * (self.x.rank - 1 - axis)))
        return Where(functools.reduce(And, inside), update, self.x) if inside else update


@operator
class ZerosLike(Unary):
    """A zero for each element of `x`."""

    function = np.zeros_like
    dtypes = NUMBERS

    def expand(self) -> Replacement:
        return DynamicBroadcast(np.zeros((), self.dtype.numpy), Shape(self.x, DType.i32))


@operator
class Range(NeuralNetOperator):
    start: Operand
    limit: Operand
    delta: Operand

    def infer(self) -> TensorType:
        dtype = common_dtype(self.inputs)
        ensure(dtype.is_float or dtype.is_integer, "it takes numbers")
        ensure(all(operand.type.size in (1, None) for operand in self.inputs), "it takes scalars")
        if all(isinstance(operand, Const) for operand in self.inputs):
            return TensorType(dtype, [self._count(*(operand.value for operand in self.inputs))])  # type: ignore[attr-defined]
        start, limit, delta = (None if known is None else known.item() for known in map(known_values, self.inputs))
        if start is None or limit is None or not isinstance(delta, int) or not delta:
            return TensorType(dtype, [None])
        span = limit if (start, delta) == (0, 1) else (limit - start + delta - (1 if delta > 0 else -1)) // delta
        return TensorType(dtype, [maximum(span, 0)])

    @staticmethod
    def _count(start: Array, limit: Array, delta: Array) -> int:
        ensure(delta.item() != 0, "the step is zero")
        steps = (limit - start).item() / delta.item()
        ensure(np.isfinite(steps), "it has no end")
        return max(int(np.ceil(steps)), 0)

    def evaluate(self, start: Array, limit: Array, delta: Array) -> Any:
        return start.item() + np.arange(self._count(start, limit, delta)) * delta.item()
