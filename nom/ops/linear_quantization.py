"""ONNX's quantisation, in which scales are operands and the integers are plain tensors.

As single operators they are borders that no rule moves arithmetic across; a target expands them last.
"""

from __future__ import annotations

from nom.ir.fields import Operand, operator
from nom.ir.operator import Replacement
from nom.ir.types import DType, TensorType
from nom.ops.activation import Clip
from nom.ops.base import ensure, ensure_float
from nom.ops.broadcasting import Elementwise, broadcast_type
from nom.ops.elementwise import Cast, Round


@operator
class QuantizeLinear(Elementwise):
    """`round(x / scale) + zero_point`, halves to even, saturated to `to`. All three are floats that broadcast."""

    x: Operand
    scale: Operand
    zero_point: Operand
    to: DType

    def infer(self) -> TensorType:
        self._set(to=DType.of(self.to))
        ensure(self.to.is_integer, "it gives integers")
        return Elementwise.infer(self).with_dtype(self.to)

    def expand(self) -> Replacement:
        return Cast(Clip(Round(self.x / self.scale) + self.zero_point, *self.to.stored_range), self.to)


@operator
class DequantizeLinear(Elementwise):
    """`(x - zero_point) * scale`, for integers `x` and floats that broadcast against them."""

    x: Operand
    scale: Operand
    zero_point: Operand

    def infer(self) -> TensorType:
        ensure(self.x.dtype.is_integer, "it takes integers")
        ensure_float(self.scale, self.zero_point)
        return broadcast_type(self.scale.type, self.inputs)

    def expand(self) -> Replacement:
        return (Cast(self.x, self.scale.dtype) - self.zero_point) * self.scale
