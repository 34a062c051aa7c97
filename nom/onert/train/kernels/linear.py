"""Matrix products."""

from __future__ import annotations

from typing import Any

from nom.ir.types import Array
from nom.onert.train.kernels.base import Step, column_sums, unbroadcast


def fully_connected(x: Array, weight: Array, bias: Array | None = None) -> Step:
    rows = x.reshape(-1, weight.shape[1])
    y = rows @ weight.T
    if bias is not None:
        y += bias
    return y, [lambda gradient: (gradient @ weight).reshape(x.shape), lambda gradient: gradient.T @ rows, column_sums]


def batch_matmul(a: Array, b: Array, *, adjoint_a: bool, adjoint_b: bool) -> Step:
    left, right = a.mT if adjoint_a else a, b.mT if adjoint_b else b

    def to_a(gradient: Array) -> Any:
        return unbroadcast(right @ gradient.mT if adjoint_a else gradient @ right.mT, a.shape)

    def to_b(gradient: Array) -> Any:
        return unbroadcast(gradient.mT @ left if adjoint_b else left.mT @ gradient, b.shape)

    return left @ right, [to_a, to_b]
