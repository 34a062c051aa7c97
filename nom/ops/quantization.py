"""The borders between real and quantised tensors. The interpreter does the arithmetic, from the tensors' types."""

from __future__ import annotations

from nom.ir.fields import Operand, operator
from nom.ir.operator import NeuralNetOperator
from nom.ir.types import Array, DType, TensorType
from nom.ops.base import ensure


@operator
class Quantize(NeuralNetOperator):
    """Stores real or differently quantised values as `type=` says."""

    x: Operand

    def infer(self) -> TensorType:
        return self.x.type

    def evaluate(self, x: Array) -> Array:
        return x


@operator
class Dequantize(NeuralNetOperator):
    """The f32 values that a quantised or f16 tensor stands for."""

    x: Operand

    def infer(self) -> TensorType:
        ensure(self.x.quantization or self.x.dtype.is_float, "the operand is not quantised")
        return self.x.type.with_dtype(DType.f32)

    def evaluate(self, x: Array) -> Array:
        return x


@operator
class Reinterpret(NeuralNetOperator):
    """The same stored integers under the quantisation that `type=` gives, or under none."""

    x: Operand

    def infer(self) -> TensorType:
        ensure(self.x.dtype.is_integer, "it takes integers")
        return self.x.type.with_dtype(self.x.dtype)

    def evaluate(self, x: Array) -> Array:
        stored = self.x.quantization.quantize(x, self.x.dtype) if self.x.quantization else x
        return self.quantization.dequantize(stored) if self.quantization else stored
