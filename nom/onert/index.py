"""onert's index types. Each is an int that equals no index of another type; -1 stands for an omitted input."""

from __future__ import annotations

from typing_extensions import Self


class _Index(int):
    __slots__ = ()

    @classmethod
    def undefined(cls) -> Self:
        return cls(-1)

    @property
    def valid(self) -> bool:
        return self >= 0

    def __eq__(self, other: object) -> bool:
        if isinstance(other, _Index) and type(other) is not type(self):
            return False
        return int.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__

    def __repr__(self) -> str:
        return f"{type(self).__name__}({int(self)})"

    __str__ = int.__repr__


class OperandIndex(_Index):
    __slots__ = ()


class OperationIndex(_Index):
    __slots__ = ()


class IOIndex(_Index):
    __slots__ = ()


class SubgraphIndex(_Index):
    __slots__ = ()
