"""Sizes that are not fixed: polynomials over symbols, with floor division, min, max and broadcasting.

Each is kept in one canonical form, so that two ways to compute a size nearly always give equal values. Two sizes that
compare equal are equal on every run. Two that do not may still be.
"""

from __future__ import annotations

import itertools
import json
import math
import os
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import attrs

from nom.errors import GraphError

LARGEST = 2**31 - 1  # runtimes count in 32 bits
_MOST_TERMS, _LONGEST_KEY = 64, 4000  # a size past these is a fresh symbol, which bounds the cost of any one step
_REFINEMENTS = 2
_serials = itertools.count(time.time_ns())  # by the clock, so that unpickled symbols differ from this process's

Dim: TypeAlias = "int | Size"
Bounds: TypeAlias = tuple[float, float]


@attrs.frozen(unsafe_hash=True, order=True)
class Atom:
    """A factor that is no polynomial: a symbol, or a function of sizes. `key` is its canonical spelling."""

    key: str
    low: float = attrs.field(eq=False)
    high: float = attrs.field(eq=False)
    name: str = attrs.field(eq=False, default="")  # of a symbol; empty if it is fresh
    function: str = attrs.field(eq=False, default="")
    arguments: tuple[Dim, ...] = attrs.field(eq=False, default=())


Terms: TypeAlias = dict[tuple[Atom, ...], int]  # coefficients by their sorted factors


class Size:
    """A size that is known only at run time. Arithmetic gives an `int` wherever the result is fixed.

    A symbol equals its name, and any other size its spelling: `Size.symbol("n") * 2 == "2*n"`.
    """

    __slots__ = ("_bounds", "_is_size", "_key", "_symbols", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=_by_degree))
        self._key = self.spell(lambda atom: atom.key, deep=False)
        self._bounds: Bounds | None = None
        self._symbols: frozenset[Atom] | None = None
        self._is_size = False

    @staticmethod
    def symbol(name: str, low: int = 0, high: int = LARGEST) -> Size:
        """The size of this name. Its bounds are a promise, and take no part in equality."""
        if not name or not 0 <= low <= high:
            raise GraphError(f"a symbol needs a name and bounds with 0 <= low <= high, not {name!r}, {low}, {high}")
        return _of_atom(Atom(name if name.isidentifier() else json.dumps(name), low, high, name))

    @staticmethod
    def fresh(low: float = 0, high: float = LARGEST) -> Size:
        """A symbol without a name, which equals no other: what `?` means."""
        return _of_atom(Atom(f"?{next(_serials)}.{os.getpid()}", low, high))

    @property
    def atom(self) -> Atom | None:
        """The symbol or function that it consists of, if that is all."""
        (factors, coefficient), *others = self.terms.items()
        return factors[0] if len(factors) == coefficient == 1 and not others else None

    @property
    def name(self) -> str | None:
        """The name, if it is one named symbol."""
        return (atom.name or None) if (atom := self.atom) else None

    @property
    def symbols(self) -> frozenset[Size]:
        return frozenset(map(_of_atom, self._symbol_atoms()))

    @property
    def is_anonymous(self) -> bool:
        """Whether it rests on a fresh symbol, so that the named sizes do not determine it."""
        return bool(self.newest)

    @property
    def newest(self) -> str:
        """Sorts sizes by the age of their youngest fresh symbol, those without one first."""
        return max((atom.key for atom in self._symbol_atoms() if not atom.name), default="")

    @property
    def is_polynomial(self) -> bool:
        """Whether it is made of named symbols alone, so that its form is the only one that it has."""
        return all(atom.name for factors in self.terms for atom in factors)

    @property
    def bounds(self) -> Bounds:
        """The least and the most that it can be."""
        if self._bounds is None:
            low, high = _bounds(self, _REFINEMENTS)
            self._bounds = (max(low, 0) if self._is_size else low), high
        return self._bounds

    def as_size(self) -> Size:
        """The same, for use where it is known to be the size of an axis: `n - 2` is then not negative."""
        if self._is_size or self.bounds[0] >= 0:
            return self
        twin = Size(self.terms)
        twin._is_size = True
        return twin

    def substitute(self, values: Mapping[Any, Dim]) -> Dim:
        """With other sizes for the symbols that are given, by name or as sizes."""

        def value(atom: Atom) -> Dim:
            if atom.function:
                return FUNCTIONS[atom.function](*(substitute(each, values) for each in atom.arguments))
            return values.get(symbol := _of_atom(atom), symbol)

        return sum(math.prod(map(value, factors), start=coefficient) for factors, coefficient in self.terms.items())

    def spell(self, symbol: Callable[[Atom], str], deep: bool = True) -> str:
        """As text, with each symbol spelled by a function."""

        def factor(atom: Atom, is_alone: bool) -> str:
            text = _call(atom.function, atom.arguments, inner) if deep and atom.function else symbol(atom)
            return f"({text})" if atom.function == "//" and not is_alone else text

        def inner(size: Size) -> str:
            return size.spell(symbol)

        text = ""
        for factors, coefficient in sorted(self.terms.items(), key=lambda term: term[1] < 0):
            words = [str(abs(coefficient))] * (abs(coefficient) != 1 or not factors)
            is_alone = len(factors) == abs(coefficient) == 1 and (coefficient > 0 or bool(text))
            text += ("-" if coefficient < 0 else "+" * bool(text)) + "*".join(
                words + [factor(atom, is_alone) for atom in factors]
            )
        return text

    def _symbol_atoms(self) -> frozenset[Atom]:
        if self._symbols is None:
            atoms = {atom for factors in self.terms for atom in factors}
            nested = [each._symbol_atoms() for atom in atoms for each in atom.arguments if isinstance(each, Size)]
            self._symbols = frozenset(atom for atom in atoms if not atom.function).union(*nested)
        return self._symbols

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Size):
            return self._key == other._key
        return isinstance(other, str) and other == (self.name or self._key)

    def __hash__(self) -> int:
        return hash(self._key if self._key[0] != '"' else self.name or self._key)

    def __repr__(self) -> str:
        return self.spell(lambda atom: atom.key if atom.name else "?")

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Size):
            return NotImplemented
        terms = dict(self.terms)
        for factors, coefficient in _terms(other).items():
            terms[factors] = terms.get(factors, 0) + coefficient
        return self._combined(terms, other)

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Size):
            return NotImplemented
        terms: Terms = {}
        for (a, p), (b, q) in itertools.product(self.terms.items(), _terms(other).items()):
            factors = tuple(sorted(a + b)) if a and b else a or b
            terms[factors] = terms.get(factors, 0) + p * q
        return self._combined(terms, other)

    def _combined(self, terms: Terms, other: Dim) -> Dim:
        result = _normal(terms)
        is_promised = self._is_size or (isinstance(other, Size) and other._is_size)
        if is_promised and isinstance(result, Size):
            result._is_size = min(self.bounds[0], bounds(other)[0]) >= 0
        return result

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self


def bounds(size: Dim) -> Bounds:
    return size.bounds if isinstance(size, Size) else (size, size)


def substitute(size: Dim, values: Mapping[Any, Dim]) -> Dim:
    return size.substitute(values) if isinstance(size, Size) else size


def minimum(*sizes: Dim) -> Dim:
    return _extreme("min", sizes)


def maximum(*sizes: Dim) -> Dim:
    return _extreme("max", sizes)


def broadcast(*sizes: Dim) -> Dim:
    """What sizes broadcast to: the one that is not 1. That is not their maximum, since 0 wins over 1."""
    members = [size for size in _flattened("broadcast", sizes) if size != 1]
    if len(fixed := [size for size in members if isinstance(size, int)]) > 1:
        raise GraphError(f"sizes {fixed[0]} and {fixed[1]} do not broadcast")
    for size in (*fixed, *members):
        if isinstance(size, int) or size.bounds[0] > 1:
            return size
    members = [size for size in members if not any(_is_capped(size, other) for other in members)]
    if len(members) < 2:
        return members[0] if members else 1
    lows, highs = zip(*map(bounds, members))
    return _apply("broadcast", members, max(min(lows), 0), max(highs))


def _is_capped(size: Dim, whole: Dim) -> bool:
    """Whether it is min(whole, c) for a c above 1. That is 1 only if `whole` is, so it stretches nothing."""
    parts = _flattened("min", [size])
    return len(parts) > 1 and whole in parts and all(part == whole or bounds(part)[0] > 1 for part in parts)


def divide_exactly(dividend: Dim, divisor: Dim) -> Dim | None:
    """The quotient, if long division leaves nothing over."""
    if divisor == 0:
        return None
    if isinstance(dividend, int) and isinstance(divisor, int):
        return None if dividend % divisor else dividend // divisor
    (lead, by), *_ = _terms(divisor).items()
    quotient: Dim = 0
    for _ in range(_MOST_TERMS):
        if dividend == 0:
            return quotient
        (factors, coefficient), *_ = _terms(dividend).items()
        left = list(factors)
        for atom in lead:
            if atom not in left:
                return None
            left.remove(atom)
        if coefficient % by:
            return None
        step = _normal({tuple(left): coefficient // by})
        quotient, dividend = quotient + step, dividend - step * divisor
    return None


def floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    if divisor == 0:
        raise GraphError("a size is divided by zero")
    if isinstance(divisor, Size):
        if (exact := divide_exactly(dividend, divisor)) is not None:
            return exact
        low, high = bounds(dividend)
        most = max(-low, high)
        return _apply("//", (dividend, divisor), 0 if min(low, divisor.bounds[0]) >= 0 else -most, most)
    if isinstance(dividend, int):
        return dividend // divisor
    if divisor < 0:
        return floor_divide(-dividend, -divisor)
    whole = _normal({factors: coefficient // divisor for factors, coefficient in dividend.terms.items()})
    rest = {factors: left for factors, coefficient in dividend.terms.items() if (left := coefficient % divisor)}
    common = math.gcd(divisor, *(coefficient for factors, coefficient in rest.items() if factors))
    above, divisor = _normal({factors: left // common for factors, left in rest.items()}), divisor // common
    if isinstance(above, int):
        return whole
    for atom, coefficient in _linear_calls(above):
        if atom.function == "//" and coefficient == 1 and isinstance(inner := atom.arguments[1], int):
            return whole + floor_divide(atom.arguments[0] + (above - _of_atom(atom)) * inner, inner * divisor)
    low, high = (end if math.isinf(end) else end // divisor for end in above.bounds)
    return whole + _apply("//", (above, divisor), low, high)


FUNCTIONS: dict[str, Callable[..., Dim]] = {"//": floor_divide, "min": minimum, "max": maximum, "broadcast": broadcast}


def _extreme(function: str, sizes: Iterable[Dim]) -> Dim:
    pick, sign = (min, 1) if function == "min" else (max, -1)

    def beats(a: Dim, b: Dim) -> bool:
        below, above = (a, b)[::sign]
        return bounds(below)[1] <= bounds(above)[0] or bounds(above - below)[0] >= 0

    kept: list[Dim] = []
    for size in _flattened(function, sizes):
        if not any(beats(other, size) for other in kept):
            kept = [*(other for other in kept if not beats(size, other)), size]
    lows, highs = zip(*map(bounds, kept))
    return kept[0] if len(kept) == 1 else _apply(function, kept, pick(lows), pick(highs))


def _flattened(function: str, sizes: Iterable[Dim]) -> list[Dim]:
    members: set[Dim] = set()
    for size in sizes:
        atom = size.atom if isinstance(size, Size) else None
        members.update(atom.arguments if atom and atom.function == function else (size,))
    return sorted(members, key=lambda size: (0, size._key) if isinstance(size, Size) else (1, size))


def _apply(function: str, arguments: Iterable[Dim], low: float, high: float) -> Dim:
    if low == high:
        return int(low)
    given = tuple(arguments)
    key = _call(function, given, lambda size: size._key)
    return Size.fresh(low, high) if len(key) > _LONGEST_KEY else _of_atom(Atom(key, low, high, "", function, given))


def _call(function: str, arguments: tuple[Dim, ...], spell: Callable[[Size], str]) -> str:
    words = [spell(each) if isinstance(each, Size) else str(each) for each in arguments]
    if function != "//":
        return f"{function}({','.join(words)})"
    is_bare = [each.atom and each.atom.function != "//" if isinstance(each, Size) else each >= 0 for each in arguments]
    return "//".join(word if bare else f"({word})" for word, bare in zip(words, is_bare))


def _by_degree(term: tuple[tuple[Atom, ...], int]) -> tuple[int, list[str]]:
    return -len(term[0]), [atom.key for atom in term[0]]


def _of_atom(atom: Atom) -> Size:
    return Size({(atom,): 1})


def _terms(size: Dim) -> Terms:
    return size.terms if isinstance(size, Size) else {(): size}


def _normal(terms: Terms) -> Dim:
    terms = {factors: coefficient for factors, coefficient in terms.items() if coefficient}
    if not any(terms):
        return terms.get((), 0)
    size = Size(terms)
    return Size.fresh(*_bounds(size, 0)) if len(terms) > _MOST_TERMS or len(size._key) > _LONGEST_KEY else size


def _linear_calls(size: Size) -> list[tuple[Atom, int]]:
    return [(factors[0], times) for factors, times in size.terms.items() if len(factors) == 1 and factors[0].function]


def _bounds(size: Dim, refinements: int) -> Bounds:
    """By interval arithmetic, refined by opening up a function, since `n - min(n, 4)` is more than its two terms."""
    if isinstance(size, int):
        return size, size
    low: float = 0
    high: float = 0
    for factors, coefficient in size.terms.items():
        ends: Iterable[float] = (coefficient,)
        for atom in factors:
            products = [end * bound if end and bound else 0 for end in ends for bound in (atom.low, atom.high)]
            ends = [end if abs(end) < 2**200 else math.inf if end > 0 else -math.inf for end in products]
            ends = (min(ends), max(ends))
        low, high = low + min(*ends, 2**200), high + max(*ends, -(2**200))
    if not refinements or sum(map(bool, size.terms)) < 2:
        return low, high
    for atom, times in _linear_calls(size)[:_REFINEMENTS]:
        others = _normal(size.terms | {(atom,): 0})  # a subtraction would ask for the bounds being computed
        first, *more = atom.arguments
        if atom.function != "//":
            lows, highs = zip(*(_bounds(others + each * times, refinements - 1) for each in atom.arguments))
            is_least = None if atom.function == "broadcast" else (atom.function == "min") == (times > 0)
            low = max(low, max(lows) if is_least is False else min(lows))
            high = min(high, min(highs) if is_least else max(highs))
        elif isinstance(divisor := more[0], int):
            least, most = _bounds(others * divisor + first * times, refinements - 1)
            lost = sorted((0, -times * (divisor - 1)))
            low = low if math.isinf(least) else max(low, -(-(least + lost[0]) // divisor))
            high = high if math.isinf(most) else min(high, (most + lost[1]) // divisor)
    return low, high
