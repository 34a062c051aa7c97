"""What kernels share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from nom.ir.types import Array

Pullback: TypeAlias = Callable[[Array], Any]
Step: TypeAlias = tuple[Any, Sequence[Pullback]]
Kernel: TypeAlias = Callable[..., Step]


def column_sums(array: Array) -> Any:
    """The sum over all axes but the last. A matrix product is several times faster at this than `sum`."""
    rows = array.reshape(-1, array.shape[-1])
    return np.ones(len(rows), rows.dtype) @ rows


def unbroadcast(gradient: Array, shape: tuple[int, ...]) -> Any:
    """The gradient of an operand of this shape, from that of its broadcast."""
    if gradient.shape == shape:
        return gradient
    if shape == gradient.shape[-1:]:
        return column_sums(gradient)
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    return gradient.sum(tuple(axis for axis, size in enumerate(padded) if size == 1)).reshape(shape)
