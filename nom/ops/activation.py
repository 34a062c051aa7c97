"""Activations. Most are defined by their expansion, so fusing or expanding one changes no bit."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nom.ir.fields import operator
from nom.ir.operator import NeuralNetOperator, Replacement
from nom.ir.types import Array, DType
from nom.ops.base import clamp, widen
from nom.ops.broadcasting import NUMBERS, Binary, Unary
from nom.ops.elementwise import Abs, Erf, Exp, Greater, Less, Log, Maximum, Minimum, Tanh, Where


@operator
class Relu(Unary):
    dtypes = NUMBERS

    def evaluate(self, *operands: Any) -> Array:
        return clamp(operands[0], 0, math.inf)

    def expand(self) -> Replacement:
        return Maximum(0, self.x)  # kernels keep only the second operand's NaN


@operator
class Clip(Unary):
    """min(max(x, min), max), so `max` wins if the bounds cross."""

    dtypes = NUMBERS
    min: float = -math.inf
    max: float = math.inf

    def evaluate(self, *operands: Any) -> Array:
        return clamp(operands[0], self.min, self.max)

    def expand(self) -> Replacement:
        low, high = clamp(np.array(_extremes(self.x.dtype.numpy), self.x.dtype.numpy), self.min, self.max)
        raised = self.x if self.min == -math.inf else Maximum(low, self.x)
        return raised if self.max == math.inf else Minimum(high, raised)


def _extremes(dtype: np.dtype[Any]) -> tuple[float, float]:
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-math.inf, math.inf)


@operator
class Sigmoid(Unary):
    def evaluate(self, *operands: Any) -> Any:
        return 1 / (1 + np.exp(-widen(operands[0])))


@operator
class SiLU(Unary):
    def expand(self) -> Replacement:
        return self.x * Sigmoid(self.x)


@operator
class Swish(Unary):
    alpha: float = 1.0

    def expand(self) -> Replacement:
        return self.x * Sigmoid(self.x * self.alpha)


@operator
class Gelu(Unary):
    """x times the normal distribution function of x or, with `approximate`, its tanh form."""

    approximate: bool = False

    def expand(self) -> Replacement:
        x, factor = self.x, math.sqrt(2 / math.pi)
        curve = Tanh(x * (x * x * (0.044715 * factor) + factor)) if self.approximate else Erf(x * math.sqrt(0.5))
        return x * (curve * 0.5 + 0.5)


@operator
class LeakyRelu(Unary):
    alpha: float = 0.01

    def expand(self) -> Replacement:
        if self.alpha > 0:
            return (Maximum if self.alpha <= 1 else Minimum)(self.x, self.x * self.alpha)
        return PRelu(self.x, self.alpha)


@operator
class PRelu(Binary):
    """`a` where it is positive, else `a * b`."""

    def expand(self) -> Replacement:
        return Relu(self.a) + Minimum(0, self.a) * self.b


@operator
class Elu(Unary):
    alpha: float = 1.0

    def expand(self) -> Replacement:
        return Relu(self.x) + (Exp(Minimum(0, self.x)) - 1) * self.alpha


@operator
class Celu(Unary):
    alpha: float = 1.0

    def expand(self) -> Replacement:
        return Relu(self.x) + Minimum(0, (Exp(self.x / self.alpha) - 1) * self.alpha)


@operator
class Selu(Unary):
    alpha: float = 1.6732631921768188
    gamma: float = 1.0507010221481323

    def expand(self) -> Replacement:
        return Elu(self.x, self.alpha) * self.gamma


@operator
class HardSigmoid(Unary):
    alpha: float = 0.2
    beta: float = 0.5

    def expand(self) -> Replacement:
        return Clip(self.x * self.alpha + self.beta, 0, 1)


@operator
class HardSwish(Unary):
    def expand(self) -> Replacement:
        return self.x * (Clip(self.x + 3, 0, 6) * (1 / 6))


def _log_near_one(x: NeuralNetOperator) -> NeuralNetOperator:
    """log(1 + x) for x from 0 to 1. It lies between two sums of its series, which keep what 1 + x rounds away."""
    square = x * x
    above = x * (1 - x * (0.5 - x * (1 / 3)))
    return Minimum(above, Maximum(above - square * square * 0.25, Log(x + 1)))


@operator
class Softplus(Unary):
    def expand(self) -> Replacement:
        return Relu(self.x) + _log_near_one(Exp(-Abs(self.x)))  # exp(x) itself would overflow


@operator
class Softsign(Unary):
    def expand(self) -> Replacement:
        return self.x / (Abs(self.x) + 1)


@operator
class Mish(Unary):
    def expand(self) -> Replacement:
        power = Exp(Minimum(5 if self.dtype is DType.f16 else 20, self.x))
        growth = power * (power + 2)
        return self.x * (growth / (growth + 2))  # tanh(softplus(x))


@operator
class ThresholdedRelu(Unary):
    alpha: float = 1.0

    def expand(self) -> Replacement:
        return Where(Greater(self.x, self.alpha), self.x, 0)


@operator
class Shrink(Unary):
    lambd: float = 0.5
    bias: float = 0.0

    def expand(self) -> Replacement:
        above = Where(Greater(self.x, self.lambd), self.x - self.bias, 0)
        return Where(Less(self.x, -self.lambd), self.x + self.bias, above)
