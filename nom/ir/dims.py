"""Arithmetic on dimensions: an int, a symbol, a product of symbols such as "2*batch*length", or None for unknown."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from nom.errors import GraphError

Dim = int | str | None
Shape = tuple[Dim, ...]


def _factors(dims: Iterable[Dim]) -> tuple[int, Counter[str]] | None:
    numbers: list[int] = []
    symbols: Counter[str] = Counter()
    for dim in dims:
        if dim is None:
            return None
        for factor in dim.split("*") if isinstance(dim, str) else (dim,):
            if isinstance(factor, str) and not factor.isdecimal():
                symbols[factor] += 1
            else:
                numbers.append(int(factor))
    return math.prod(numbers), symbols


def _spell(number: int, symbols: Counter[str]) -> Dim:
    if number == 0 or not symbols:
        return number
    return "*".join([str(number)] * (number != 1) + sorted(symbols.elements())) if number > 0 else None


def product(dims: Iterable[Dim]) -> Dim:
    factors = _factors(dims)
    return None if factors is None else _spell(*factors)


def quotient(dividend: Iterable[Dim], divisor: Iterable[Dim]) -> Dim:
    """The product of one list over the product of the other, or None unless it provably divides."""
    above, below = _factors(dividend), _factors(divisor)
    if above is None or below is None or below[0] == 0 or above[0] % below[0] or below[1] - above[1]:
        return None
    return _spell(above[0] // below[0], above[1] - below[1])


def total(dims: Iterable[Dim]) -> Dim:
    terms = [dim for dim in dims if dim != 0]
    numbers = [dim for dim in terms if isinstance(dim, int)]
    if len(numbers) == len(terms):
        return sum(numbers)
    return product([len(terms), terms[0]]) if len(set(terms)) == 1 else None


def unify(a: Dim, b: Dim) -> Dim:
    """The more precise of two dimensions that must be equal at run time."""
    if isinstance(a, int) and isinstance(b, int) and a != b:
        raise GraphError(f"sizes {a} and {b} differ")
    return b if a is None or isinstance(b, int) else a


def broadcast(*shapes: Shape) -> Shape:
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    result: list[Dim] = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        fixed = {size for size in sizes if isinstance(size, int)}
        if len(fixed) > 1:
            raise GraphError(f"shapes {' and '.join(map(format_shape, shapes))} do not broadcast")
        result.append(1 if not sizes else (fixed or sizes).pop() if fixed or len(sizes) == 1 else None)
    return tuple(result)


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise GraphError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    return tuple(sorted({normalize_axis(axis, rank) for axis in axes}))


def with_dim(shape: Sequence[Dim], axis: int, size: Dim) -> Shape:
    changed = list(shape)
    changed[axis] = size
    return tuple(changed)


def format_shape(shape: Sequence[Dim]) -> str:
    words = ("?" if dim is None else str(dim) for dim in shape)
    return f"[{','.join(word if word.isprintable() else repr(word) for word in words)}]"  # a model names its symbols
