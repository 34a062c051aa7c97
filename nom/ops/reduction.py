"""Operators that combine elements along axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from nom.ir import dims
from nom.ir.fields import Operand, operator
from nom.ir.operator import NeuralNetOperator, Replacement
from nom.ir.types import Array, DType, TensorType
from nom.ops.base import all_ones, ensure, ensure_float, ensure_numbers, real_dtype, widen
from nom.ops.broadcasting import BOOLS, NUMBERS
from nom.ops.elementwise import Exp, Log, Not


@operator
class Reduce(NeuralNetOperator):
    """An empty `axes` reduces nothing."""

    function: ClassVar[Callable[..., Any]]
    dtypes: ClassVar[frozenset[DType]] = NUMBERS
    x: Operand
    axes: tuple[int, ...]
    keepdims: bool = False

    def infer(self) -> TensorType:
        ensure(real_dtype(self.x) in self.dtypes, f"it is not defined on {self.x.dtype}")
        self._set(axes=dims.normalize_axes(self.axes, self.x.rank), keepdims=bool(self.keepdims))
        return _reduced(self.x.type, self.axes, self.keepdims)

    def evaluate(self, x: Array) -> Any:
        return type(self).function(widen(x), axis=self.axes, keepdims=self.keepdims)


def _reduced(type: TensorType, axes: tuple[int, ...], keepdims: bool) -> TensorType:
    sizes = list(enumerate(type.shape or ()))
    if keepdims:
        return type.with_shape([1 if axis in axes else size for axis, size in sizes], type.layout)
    return type.with_shape([size for axis, size in sizes if axis not in axes])


def _mean(x: Any, axis: tuple[int, ...], keepdims: bool) -> Any:
    total, count = x.sum(axis, keepdims=keepdims), math.prod(x.shape[each] for each in axis)
    return (total - np.fmod(total, count)) // count if x.dtype.kind in "iu" else total / count


def _max(x: Array, **where: Any) -> Any:
    return x.max(initial=np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf, **where)


def _min(x: Array, **where: Any) -> Any:
    return x.min(initial=np.iinfo(x.dtype).max if x.dtype.kind in "iu" else np.inf, **where)


@operator
class ReduceSum(Reduce):
    function = np.sum


@operator
class ReduceMean(Reduce):
    function = _mean


@operator
class ReduceProd(Reduce):
    function = np.prod


@operator
class ReduceMax(Reduce):
    function = _max


@operator
class ReduceMin(Reduce):
    function = _min

    def expand(self) -> Replacement:
        if self.x.dtype.is_integer:  # negating the lowest integer overflows; -1 - x does not
            ones = all_ones(self.x.dtype)
            return ones - ReduceMax(ones - self.x, self.axes, self.keepdims)
        return -ReduceMax(-self.x, self.axes, self.keepdims)


@operator
class ReduceAny(Reduce):
    function = np.any
    dtypes = BOOLS


@operator
class ReduceAll(Reduce):
    function = np.all
    dtypes = BOOLS

    def expand(self) -> Replacement:
        return Not(ReduceAny(Not(self.x), self.axes, self.keepdims))


@operator
class ArgReduce(NeuralNetOperator):
    """The index of the first extreme along an axis, which the result loses."""

    x: Operand
    axis: int
    to: DType = DType.i64

    def infer(self) -> TensorType:
        self._set(to=DType.of(self.to))
        if self.x.type.shape is None:
            return TensorType(self.to)
        self._set(axis=dims.normalize_axis(self.axis, self.x.rank))
        return _reduced(self.x.type, (self.axis,), False).with_dtype(self.to)


@operator
class ArgMax(ArgReduce):
    def evaluate(self, x: Array) -> Any:
        return x.argmax(self.axis)


@operator
class ArgMin(ArgReduce):
    def evaluate(self, x: Array) -> Any:
        return x.argmin(self.axis)


@operator
class AlongAxis(NeuralNetOperator):
    """Keeps the shape, and mixes elements along one axis only."""

    x: Operand
    axis: int = -1

    def infer(self) -> TensorType:
        # Counted from the end, so that the default stays the default at any rank.
        self._set(axis=dims.normalize_axis(self.axis, self.x.rank) - self.x.rank)
        return self.x.type


@operator
class Softmax(AlongAxis):
    """The softmax of `beta * x`."""

    beta: float = 1.0

    def infer(self) -> TensorType:
        ensure_float(self.x)
        return AlongAxis.infer(self)

    def evaluate(self, x: Array) -> Any:
        scaled = widen(x) * self.beta
        powers = np.exp(scaled - _max(scaled, axis=self.axis, keepdims=True))
        return powers / powers.sum(self.axis, keepdims=True)

    def expand(self) -> Replacement:
        scaled = self.x * self.beta
        powers = Exp(scaled - ReduceMax(scaled, (self.axis,), True))
        return powers / ReduceSum(powers, (self.axis,), True)


@operator
class LogSoftmax(AlongAxis):
    def infer(self) -> TensorType:
        ensure_float(self.x)
        return AlongAxis.infer(self)

    def expand(self) -> Replacement:
        shifted = self.x - ReduceMax(self.x, (self.axis,), True)
        return shifted - Log(ReduceSum(Exp(shifted), (self.axis,), True))


@operator
class CumSum(AlongAxis):
    exclusive: bool = False
    reverse: bool = False

    def infer(self) -> TensorType:
        ensure_numbers(self.x)
        return AlongAxis.infer(self)

    def evaluate(self, x: Array) -> Any:
        along = np.moveaxis(widen(x), self.axis, 0)[:: -1 if self.reverse else 1]
        if self.exclusive:
            along = np.concatenate([np.zeros_like(along[:1]), along[:-1]])
        return np.moveaxis(along.cumsum(0)[:: -1 if self.reverse else 1], 0, self.axis)
