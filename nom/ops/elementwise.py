"""Element-wise operators, under ONNX's names."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from nom.ir.fields import Operand, operator
from nom.ir.kinds import Trait
from nom.ir.operator import Replacement
from nom.ir.types import Array, DType, TensorType
from nom.ops.base import all_ones, common_dtype, ensure, real_dtype
from nom.ops.broadcasting import (
    ANY,
    BOOLS,
    INTEGERS,
    NUMBERS,
    Binary,
    BinaryArithmetic,
    Comparison,
    Elementwise,
    Unary,
    broadcast_type,
)

_SYMMETRIC = Trait.PURE | Trait.ELEMENTWISE | Trait.COMMUTATIVE


def _divide(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def _power(a: Array, b: Array) -> Any:
    # NumPy's f32 power is not correctly rounded, and its last bit depends on the exponent's shape.
    return np.power(a, b) if a.dtype.kind in "iu" and (b >= 0).all() else np.float_power(a, b)


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _floor_divide(a: Array, b: Array) -> Any:
    return a // b if a.dtype.kind in "iu" else np.floor(a / b)


@operator
class Add(BinaryArithmetic):
    function = np.add
    traits = _SYMMETRIC


@operator
class Sub(BinaryArithmetic):
    function = np.subtract


@operator
class Mul(BinaryArithmetic):
    function = np.multiply
    traits = _SYMMETRIC


@operator
class Div(BinaryArithmetic):
    """Integers are truncated toward zero."""

    function = _divide


@operator
class Pow(Binary):
    function = _power


@operator
class FloorDiv(Binary):
    function = _floor_divide


@operator
class Mod(Binary):
    """The remainder, with the sign of the divisor or, with `fmod`, of the dividend."""

    fmod: bool = False

    def evaluate(self, *operands: Any) -> Any:
        return (np.fmod if self.fmod else np.mod)(*operands)


@operator
class Minimum(Binary):
    function = np.minimum
    traits = _SYMMETRIC


@operator
class Maximum(Binary):
    function = np.maximum
    traits = _SYMMETRIC


@operator
class SquaredDifference(Binary):
    traits = _SYMMETRIC

    def expand(self) -> Replacement:
        difference = self.a - self.b
        return difference * difference


@operator
class Equal(Comparison):
    function = np.equal
    traits = _SYMMETRIC
    dtypes = ANY


@operator
class NotEqual(Comparison):
    function = np.not_equal
    traits = _SYMMETRIC
    dtypes = ANY


@operator
class Less(Comparison):
    function = np.less


@operator
class LessOrEqual(Comparison):
    function = np.less_equal


@operator
class Greater(Comparison):
    function = np.greater


@operator
class GreaterOrEqual(Comparison):
    function = np.greater_equal


@operator
class And(Binary):
    function = np.logical_and
    traits = _SYMMETRIC
    dtypes = BOOLS


@operator
class Or(Binary):
    function = np.logical_or
    traits = _SYMMETRIC
    dtypes = BOOLS


@operator
class Xor(Binary):
    function = np.logical_xor
    traits = _SYMMETRIC
    dtypes = BOOLS

    def expand(self) -> Replacement:
        return Not(Equal(self.a, self.b))


@operator
class Not(Unary):
    function = np.logical_not
    dtypes = BOOLS


@operator
class BitwiseAnd(Binary):
    function = np.bitwise_and
    traits = _SYMMETRIC
    dtypes = INTEGERS


@operator
class BitwiseOr(Binary):
    function = np.bitwise_or
    traits = _SYMMETRIC
    dtypes = INTEGERS


@operator
class BitwiseXor(Binary):
    function = np.bitwise_xor
    traits = _SYMMETRIC
    dtypes = INTEGERS


@operator
class BitwiseNot(Unary):
    function = np.invert
    dtypes = INTEGERS

    def expand(self) -> Replacement:
        return all_ones(self.x.dtype) - self.x


@operator
class BitShift(Binary):
    dtypes = INTEGERS
    direction: Literal["left", "right"] = "left"

    def infer(self) -> TensorType:
        ensure(self.direction in ("left", "right"), "the direction is left or right")
        return Elementwise.infer(self)

    def evaluate(self, *operands: Any) -> Any:
        return (np.left_shift if self.direction == "left" else np.right_shift)(*operands)


@operator
class Where(Elementwise):
    """`a` where the condition holds, else `b`."""

    condition: Operand
    a: Operand
    b: Operand
    function = np.where

    def infer(self) -> TensorType:
        ensure(self.condition.dtype is DType.bool, "the condition must be bool")
        common_dtype([self.a, self.b])
        return broadcast_type(self.a.type, self.inputs)

    def _literal_dtype(self, slot: int, values: Sequence[Any]) -> DType | None:
        return Elementwise._literal_dtype(self, slot, values[1:]) if slot else None


@operator
class Cast(Unary):
    """Floats become integers by truncation."""

    to: DType

    def infer(self) -> TensorType:
        self._set(to=DType.of(self.to))
        ensure(real_dtype(self.x) is self.x.dtype, "a quantised tensor needs Dequantize")
        return self.x.type.with_dtype(self.to)

    def evaluate(self, *operands: Any) -> Any:
        return operands[0].astype(self.to.numpy)


@operator
class Identity(Unary):
    function = np.asarray
    dtypes = ANY

    def expand(self) -> Replacement:
        return self.x


@operator
class Abs(Unary):
    function = np.abs
    dtypes = NUMBERS


@operator
class Neg(Unary):
    function = np.negative
    dtypes = NUMBERS


@operator
class Sign(Unary):
    function = np.sign
    dtypes = NUMBERS


@operator
class Square(Unary):
    function = np.square
    dtypes = NUMBERS

    def expand(self) -> Replacement:
        return self.x * self.x


@operator
class Floor(Unary):
    function = np.floor


@operator
class Ceil(Unary):
    function = np.ceil

    def expand(self) -> Replacement:
        return -Floor(-self.x)


@operator
class Round(Unary):
    """Halves go to the even neighbour."""

    function = np.rint


@operator
class Reciprocal(Unary):
    def expand(self) -> Replacement:
        return 1 / self.x


@operator
class Sqrt(Unary):
    function = np.sqrt


@operator
class Rsqrt(Unary):
    def expand(self) -> Replacement:
        return 1 / Sqrt(self.x)


@operator
class Erf(Unary):
    function = _erf


@operator
class Exp(Unary):
    function = np.exp


@operator
class Log(Unary):
    function = np.log


@operator
class Sin(Unary):
    function = np.sin


@operator
class Cos(Unary):
    function = np.cos


@operator
class Tan(Unary):
    function = np.tan


@operator
class Sinh(Unary):
    function = np.sinh


@operator
class Cosh(Unary):
    function = np.cosh


@operator
class Tanh(Unary):
    function = np.tanh


@operator
class Asin(Unary):
    function = np.arcsin


@operator
class Acos(Unary):
    function = np.arccos


@operator
class Atan(Unary):
    function = np.arctan


@operator
class Asinh(Unary):
    function = np.arcsinh


@operator
class Acosh(Unary):
    function = np.arccosh


@operator
class Atanh(Unary):
    function = np.arctanh


@operator
class IsNaN(Unary):
    function = np.isnan
    gives_bool = True

    def expand(self) -> Replacement:
        return NotEqual(self.x, self.x)


@operator
class IsInf(Unary):
    gives_bool = True
    detect_positive: bool = True
    detect_negative: bool = True

    def expand(self) -> Replacement:
        above = Equal(self.x, math.inf if self.detect_positive else math.nan)
        return Or(above, Equal(self.x, -math.inf if self.detect_negative else math.nan))
