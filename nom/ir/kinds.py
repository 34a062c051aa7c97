"""LLVM-style run-time type information."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, ClassVar, TypeVar

from typing_extensions import TypeIs

from nom.errors import GraphError

if TYPE_CHECKING:
    from nom.ir.operator import NeuralNetOperator
    from nom.ir.value import Value

V = TypeVar("V", bound="Value")


class ValueKind(enum.Enum):
    """Which side of the hierarchy a value is on."""

    Value = enum.auto()
    Instruction = enum.auto()
    Data = enum.auto()


class Opcode(enum.IntEnum):
    """An instruction's part in control flow."""

    Generic = 0
    Branch = 1
    Return = 2
    Phi = 3

    @property
    def is_terminator(self) -> bool:
        return Opcode.Branch <= self <= Opcode.Return


class NNLayout(enum.Enum):
    """The order of an image's axes."""

    Undefined = "Undefined"
    NCHW = "NCHW"
    NHWC = "NHWC"

    def __repr__(self) -> str:
        return self.name


class Trait(enum.Flag):
    """What a pass may assume about an operator without knowing its class."""

    NONE = 0
    PURE = enum.auto()  # no state: may be folded, merged or dropped
    ELEMENTWISE = enum.auto()  # operands broadcast; each result element reads one element of each
    COMMUTATIVE = enum.auto()
    MOVES_DATA = enum.auto()  # result elements are copies of operand elements


class _KindsByName(type):
    def __getattr__(cls, name: str) -> NNKind:
        try:
            return NNKind.registered[name]
        except KeyError:
            raise AttributeError(f"no operator is called {name}") from None


class NNKind(metaclass=_KindsByName):
    """The kind of an operator, such as `NNKind.Conv`. Defining an operator adds one."""

    __slots__ = ("name", "operator_class")
    registered: ClassVar[dict[str, NNKind]] = {}
    name: str
    operator_class: type[NeuralNetOperator]

    @staticmethod
    def register(operator_class: type[NeuralNetOperator]) -> NNKind:
        """Redefining a class keeps its kind; a namesake from another module gets a qualified one."""
        name = operator_class.__name__
        taken = NNKind.registered.get(name)
        if taken and taken.operator_class.__module__ != operator_class.__module__:
            name = f"{operator_class.__module__}.{name}"
        kind = NNKind.registered.setdefault(name, NNKind())
        kind.name, kind.operator_class = name, operator_class
        return kind

    def __repr__(self) -> str:
        return f"NNKind.{self.name}"

    def __reduce__(self) -> tuple[object, ...]:
        return getattr, (NNKind, self.name)


def isa(value: object, cls: type[V]) -> TypeIs[V]:
    """Whether the value is of the class. None is of no class."""
    return cls.classof(value)


def dyn_cast(value: object, cls: type[V]) -> V | None:
    """The value if it is of the class, else None."""
    return value if isa(value, cls) else None


def cast(value: object, cls: type[V]) -> V:
    """The value, which must be of the class."""
    if isa(value, cls):
        return value
    raise GraphError(f"expected {cls.__name__}, got {type(value).__name__}")
