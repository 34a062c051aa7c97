"""Element-wise kernels, by Circle's code."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nom.ir.types import Array
from nom.onert.train.kernels.base import Kernel, Step, unbroadcast

_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715
_ERF_SERIES = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def _unary(function: Callable[[Any], Any], slope: Callable[[Any, Any], Any]) -> Kernel:
    """`slope` takes the input and the result."""

    def kernel(x: Array) -> Step:
        y = function(x)
        return y, [lambda gradient: gradient * slope(x, y)]

    return kernel


def _binary(function: Callable[[Any, Any], Any], *pullbacks: Callable[[Any, Any, Any], Any]) -> Kernel:
    """Each pullback takes the result's gradient and both inputs."""
    left, right = pullbacks

    def kernel(a: Array, b: Array) -> Step:
        return function(a, b), [
            lambda gradient: unbroadcast(left(gradient, a, b), a.shape),
            lambda gradient: unbroadcast(right(gradient, a, b), b.shape),
        ]

    return kernel


def _clip(low: float, high: float) -> Kernel:
    return _unary(lambda x: x.clip(low, high), lambda x, y: (y > low) & (y < high))


def _erf(x: Array) -> Any:
    """Abramowitz and Stegun's 7.1.26, whose error of 1.5e-7 is float32's own. NumPy has no erf."""
    t = 1 / (1 + 0.3275911 * np.abs(x))
    series = np.zeros_like(x)
    for coefficient in _ERF_SERIES:
        series = (series + coefficient) * t
    return np.copysign(1 - series * np.exp(-x * x), x)


def _logistic(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def gelu(x: Array, *, approximate: bool) -> Step:
    curve = np.tanh(_GELU_SCALE * x * (1 + _GELU_CUBIC * x * x)) if approximate else _erf(x * math.sqrt(0.5))
    share = 0.5 * curve + 0.5

    def pullback(gradient: Array) -> Any:
        bell = (1 - curve * curve) * (1 + 3 * _GELU_CUBIC * x * x) if approximate else np.exp(-0.5 * x * x)
        return gradient * (share + 0.5 * _GELU_SCALE * x * bell)

    return x * share, [pullback]


def leaky_relu(x: Array, *, alpha: float) -> Step:
    return np.where(x > 0, x, x * alpha), [lambda gradient: np.where(x > 0, gradient, gradient * alpha)]


def where(condition: Array, a: Array, b: Array) -> Step:
    return np.where(condition, a, b), [
        np.zeros_like,
        lambda gradient: unbroadcast(np.where(condition, gradient, 0), a.shape),
        lambda gradient: unbroadcast(np.where(condition, 0, gradient), b.shape),
    ]


KERNELS: dict[str, Kernel] = {
    "RELU": _unary(lambda x: np.maximum(x, 0), lambda x, y: y > 0),
    "RELU6": _clip(0, 6),
    "RELU_N1_TO_1": _clip(-1, 1),
    "RELU_0_TO_1": _clip(0, 1),
    "ELU": _unary(lambda x: np.where(x > 0, x, np.expm1(x)), lambda x, y: np.minimum(y, 0) + 1),
    "HARD_SWISH": _unary(
        lambda x: x * (x + 3).clip(0, 6) / 6, lambda x, y: np.where(x < 3, (x / 3 + 0.5) * (x > -3), 1)
    ),
    "LOGISTIC": _unary(_logistic, lambda x, y: y * (1 - y)),
    "TANH": _unary(np.tanh, lambda x, y: 1 - y * y),
    "ABS": _unary(np.abs, lambda x, y: np.sign(x)),
    "NEG": _unary(np.negative, lambda x, y: -1),
    "SQUARE": _unary(np.square, lambda x, y: 2 * x),
    "SQRT": _unary(np.sqrt, lambda x, y: 0.5 / y),
    "RSQRT": _unary(lambda x: 1 / np.sqrt(x), lambda x, y: -0.5 * y / x),
    "EXP": _unary(np.exp, lambda x, y: y),
    "LOG": _unary(np.log, lambda x, y: 1 / x),
    "SIN": _unary(np.sin, lambda x, y: np.cos(x)),
    "COS": _unary(np.cos, lambda x, y: -np.sin(x)),
    "Erf": _unary(_erf, lambda x, y: 2 / math.sqrt(math.pi) * np.exp(-x * x)),
    "ADD": _binary(np.add, lambda g, a, b: g, lambda g, a, b: g),
    "SUB": _binary(np.subtract, lambda g, a, b: g, lambda g, a, b: -g),
    "MUL": _binary(np.multiply, lambda g, a, b: g * b, lambda g, a, b: g * a),
    "DIV": _binary(np.divide, lambda g, a, b: g / b, lambda g, a, b: -g * (a / b) / b),
    "POW": _binary(np.power, lambda g, a, b: g * b * a ** (b - 1), lambda g, a, b: g * a**b * np.log(a + (a == 0))),
    "MAXIMUM": _binary(np.maximum, lambda g, a, b: g * (a > b), lambda g, a, b: g * (a <= b)),
    "MINIMUM": _binary(np.minimum, lambda g, a, b: g * (a < b), lambda g, a, b: g * (a >= b)),
    "SQUARED_DIFFERENCE": _binary(
        lambda a, b: np.square(a - b), lambda g, a, b: 2 * g * (a - b), lambda g, a, b: 2 * g * (b - a)
    ),
    "PRELU": _binary(
        lambda a, b: np.where(a > 0, a, a * b),
        lambda g, a, b: np.where(a > 0, g, g * b),
        lambda g, a, b: g * np.minimum(a, 0),
    ),
    "SELECT_V2": where,
}
