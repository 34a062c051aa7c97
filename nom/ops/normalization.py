"""Normalisations, each defined by its expansion."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from nom.ir import dims
from nom.ir.fields import ABSENT, Operand, OptionalOperand, operator
from nom.ir.kinds import NNLayout
from nom.ir.operator import NeuralNetOperator, Replacement, as_tensor
from nom.ir.types import DType, TensorType
from nom.ir.value import Tensor, TensorLike
from nom.ops.base import ensure, ensure_float
from nom.ops.elementwise import Cast, Maximum, Rsqrt, Sqrt
from nom.ops.reduction import ReduceMean, ReduceSum
from nom.ops.shape import reshape


def in_full_precision(x: Tensor, compute: Callable[[Tensor], TensorLike]) -> Tensor:
    """Compute a function of 16-bit floats in f32 and round it once. In f16 a square overflows from 256 on."""
    if x.dtype not in (DType.f16, DType.bf16):
        return as_tensor(compute(x))
    return Cast(compute(Cast(x, DType.f32).result), x.dtype).result


def _over_rms(x: Tensor, axes: tuple[int, ...], epsilon: float) -> NeuralNetOperator:
    return x * Rsqrt(ReduceMean(x * x, axes, True) + epsilon)


def _standardize(x: Tensor, axes: tuple[int, ...], epsilon: float) -> Tensor:
    return in_full_precision(x, lambda x: _over_rms((x - ReduceMean(x, axes, True)).result, axes, epsilon))


def _affine(x: Tensor, scale: TensorLike | None, bias: TensorLike | None) -> Tensor:
    scaled = x if scale is None else x * scale
    return as_tensor(scaled if bias is None else scaled + bias)


@operator
class ChannelNorm(NeuralNetOperator):
    """Takes vectors over the channels, which are axis 1 at any rank for NCHW and the last axis for NHWC."""

    x: Operand
    scale: Operand
    bias: Operand
    layout: NNLayout = attrs.field(default=NNLayout.NCHW, kw_only=True)

    @property
    def channel_axis(self) -> int:
        return self.x.rank - 1 if self.layout is NNLayout.NHWC else 1

    def infer(self) -> TensorType:
        ensure_float(*self.inputs)
        ensure(self.x.rank >= 2, "it needs a channel axis")
        for vector in self.inputs[1:]:
            ensure(vector.rank == 1, "its parameters must be vectors")
            dims.unify(vector.shape[0], self.x.shape[self.channel_axis])
        return self.x.type

    def _along_channels(self, vector: TensorLike) -> Tensor:
        return reshape(vector, (-1,) + (1,) * (self.x.rank - 1 - self.channel_axis))


@operator
class BatchNorm(ChannelNorm):
    """Its vectors may be of a wider float type than `x`, in which it then computes."""

    mean: Operand
    variance: Operand
    epsilon: float = 1e-5

    def infer(self) -> TensorType:
        if self.scale.dtype is self.x.dtype or self.is_quantized:
            return ChannelNorm.infer(self)
        ensure_float(self.x)
        ensure(self.scale.dtype.numpy.itemsize > self.x.dtype.numpy.itemsize, "the operands' dtypes differ")
        return self._widened().type.with_dtype(self.x.dtype)

    def _widened(self) -> BatchNorm:
        vectors = self.scale, self.bias, self.mean, self.variance
        return BatchNorm(Cast(self.x, self.scale.dtype), *vectors, self.epsilon, layout=self.layout)

    def expand(self) -> Replacement:
        if self.scale.dtype is not self.x.dtype and not self.is_quantized:
            return Cast(self._widened(), self.x.dtype)
        factor = self.scale / Sqrt(self.variance + self.epsilon)
        return self.x * self._along_channels(factor) + self._along_channels(self.bias - self.mean * factor)


@operator
class InstanceNorm(ChannelNorm):
    epsilon: float = 1e-5

    def expand(self) -> Replacement:
        axes = tuple(axis for axis in range(1, self.x.rank) if axis != self.channel_axis)
        standard = _standardize(self.x, axes, self.epsilon)
        return _affine(standard, self._along_channels(self.scale), self._along_channels(self.bias))


@operator
class LastAxisNorm(NeuralNetOperator):
    """Normalises over the last axis. Scale and bias, where present, are vectors along it."""

    x: Operand

    def infer(self) -> TensorType:
        ensure_float(*self.inputs)
        ensure(self.x.rank, "it needs an axis")
        for vector in self.inputs[1:]:
            ensure(vector.rank == 1, "its parameters must be vectors")
            dims.unify(vector.shape[0], self.x.shape[-1])
        return self.x.type


@operator
class LayerNorm(LastAxisNorm):
    scale: OptionalOperand = ABSENT
    bias: OptionalOperand = ABSENT
    epsilon: float = 1e-5

    def expand(self) -> Replacement:
        return _affine(_standardize(self.x, (-1,), self.epsilon), self.scale, self.bias)


@operator
class RMSNorm(LastAxisNorm):
    scale: OptionalOperand = ABSENT
    epsilon: float = 1e-5

    def expand(self) -> Replacement:
        return _affine(in_full_precision(self.x, lambda x: _over_rms(x, (-1,), self.epsilon)), self.scale, None)


@operator
class L2Norm(LastAxisNorm):
    """`x / max(length of x, 1e-6)`, as in TFLite."""

    def expand(self) -> Replacement:
        return in_full_precision(self.x, lambda x: x / Maximum(Sqrt(ReduceSum(x * x, (-1,), True)), 1e-6))
