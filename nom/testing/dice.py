"""Named choices. A graph is a function of them, so it can be varied or shrunk by editing a few."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")
Key = tuple[str, int]
Choices = dict[Key, int]


class Dice:
    """Takes each choice from `given` or else from `roll`, and notes it in `made`. Zero is always the simplest.

    Each part of a graph has dice of its own, so that a change in one part leaves the choices of the others in place.
    """

    __slots__ = ("_count", "_given", "_path", "_roll", "made")

    def __init__(self, roll: Callable[[int], int], given: Mapping[Key, int] | None = None) -> None:
        self._roll, self._given, self._path, self._count = roll, given or {}, "", 0
        self.made: Choices = {}

    def part(self, name: object) -> Dice:
        dice = Dice(self._roll, self._given)
        dice._path, dice.made = f"{self._path}/{name}", self.made
        return dice

    def below(self, limit: int) -> int:
        key, self._count = (self._path, self._count), self._count + 1
        if limit == 1:
            return 0
        given = self._given.get(key)
        choice = self.made[key] = self._roll(limit) if given is None else given % limit
        return choice

    def between(self, low: int, high: int) -> int:
        return low + self.below(max(high - low + 1, 1))

    def one_in(self, times: int) -> bool:
        return self.below(times) == times - 1

    def pick(self, options: Sequence[T]) -> T:
        if not options:
            raise Unbuildable("there is nothing to choose from")
        return options[self.below(len(options))]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        left = list(items)
        return [left.pop(self.below(len(left))) for _ in items]


class Unbuildable(Exception):
    """These choices give no valid graph."""
