"""One operator under construction, between what its pattern fixes and what its recipe chooses."""

from __future__ import annotations

import enum
import functools
import typing
from collections.abc import Callable, Iterator, Sequence
from types import NoneType
from typing import TYPE_CHECKING, Any, NamedTuple

from nom.ir.fields import REQUIRED, Operands, OptionalOperand, plain
from nom.ir.kinds import NNLayout, Trait
from nom.ir.operator import NeuralNetOperator
from nom.ir.types import DType, TensorType
from nom.ir.value import Tensor
from nom.ops.base import real_dtype
from nom.ops.broadcasting import BOOLS, NUMBERS
from nom.rewrite import pattern as p
from nom.rewrite.matcher import depth
from nom.testing import data
from nom.testing.dice import Dice, Unbuildable

if TYPE_CHECKING:
    from nom.testing.builder import Builder

PartialShape = tuple[int | None, ...]
_ANY_TENSOR, _UNSET = p.Var(""), object()
_RETRIES = 12


class Wish(NamedTuple):
    """The tensor that would suit a reader best. A None shape, or size, leaves the choice to whoever makes it."""

    dtypes: frozenset[DType] = NUMBERS | BOOLS
    shape: PartialShape | None = None
    bounds: data.Bounds = data.ANYWHERE
    parameter: bool = False  # usually a constant
    value: Any = None  # what it should hold if it is one
    quantized: bool = False
    channel_axis: int | None = None  # along which it may have several scales
    layout: NNLayout | None = None
    optional: bool = False
    name: str = "x"

    def admits(self, type: TensorType) -> bool:
        return type.dtype in self.dtypes and TensorType(type.dtype, self.shape).admits(type.shape)  # type: ignore[arg-type]


FREE = Wish()


def like(tensor: Tensor, shape: Sequence[int | None] | None, **more: Any) -> Wish:
    """A wish for a tensor of the same dtype."""
    return Wish(frozenset({real_dtype(tensor)}), None if shape is None else tuple(shape), **more)


class Site:
    """A recipe asks for operands and attributes. Without a pattern, all of them are free."""

    def __init__(
        self,
        builder: Builder,
        cls: type[NeuralNetOperator],
        pattern: p.OperatorPattern | None,
        wish: Wish,
        dice: Dice,
        reading: Tensor | None = None,
    ) -> None:
        self.builder, self.cls, self.pattern, self.wish = builder, cls, pattern, wish
        self.dice, self._parts, self._reading = dice.part("own"), dice, reading
        self.slots = {slot.name: slot for slot in cls.schema.operands}
        self.arguments: dict[str, Any] = {}

    def size(self) -> int:
        return self.builder.size(self.dice)

    def wanted(self, rank: int) -> list[int | None]:
        """The wished shape if it has this rank, else any of this rank."""
        shape = self.wish.shape
        return list(shape) if shape is not None and len(shape) == rank else [None] * rank

    def passing(self, shape: Sequence[int | None] | None, dtypes: frozenset[DType] = FREE.dtypes) -> Wish:
        """A wish for the operand whose dtype the result takes."""
        return Wish(self.wish.dtypes & dtypes or dtypes, None if shape is None else tuple(shape), self.wish.bounds)

    # Operands

    def _operand_pattern(self, index: int) -> p.Pattern | None:
        return self.pattern.operands[index] if self.pattern is not None and index < len(self.pattern.operands) else None

    def _pattern_of(self, name: str) -> p.Pattern:
        pattern = self._operand_pattern(self.slots[name].index)
        return _ANY_TENSOR if pattern is None else pattern

    def by_constraint(self, names: Sequence[str]) -> list[str]:
        """Operands that leave the least freedom first, so that the others can be made to fit them."""

        def freedom(name: str) -> float:
            pattern = self._pattern_of(name)
            if isinstance(pattern, p.Var) and pattern.name in self.builder.bindings:
                return -100
            return -depth(pattern) + {p.Literal: 2, p.Var: 1}.get(type(pattern), 0)

        return sorted(names, key=freedom)

    def is_computed(self, name: str) -> bool:
        return depth(self._pattern_of(name)) > 0

    def operand(self, name: str, wish: Wish) -> Tensor:
        tensor = self.optional(name, wish)
        if tensor is None:
            raise Unbuildable(f"{self.cls.__name__} needs {name}")
        return tensor

    def optional(self, name: str, wish: Wish) -> Tensor | None:
        slot = self.slots[name]
        is_optional, pattern = isinstance(slot, OptionalOperand), self._operand_pattern(slot.index)
        if self._reading is not None and slot.index == 0:
            tensor: Tensor | None = self._reading
        else:
            if pattern is None:
                pattern = p.Maybe(_ANY_TENSOR) if is_optional else _ANY_TENSOR
            tensor = self.builder.tensor(
                pattern, wish._replace(optional=is_optional, name=name), self._parts.part(name)
            )
        self.arguments[name] = tensor
        return tensor

    def count(self, name: str) -> int:
        """How many operands to put in a list."""
        listed = [] if self.pattern is None else self.pattern.operands[self.slots[name].index :]
        return len(listed) or self.dice.pick((1, 2, 2, 3, 2, 4))

    def operands(self, name: str, wish: Callable[[list[Tensor]], Wish], count: int | None = None) -> list[Tensor]:
        """A list of operands. `wish` is told those that there are so far."""
        values: list[Tensor] = []
        builder, start = self.builder, self.slots[name].index
        listed = list(self.pattern.operands[start:]) if self.pattern is not None else []
        rest = self.pattern.rest if self.pattern is not None else _ANY_TENSOR
        while isinstance(rest, p.Wrapper) and not isinstance(rest, p.Each):
            rest = rest.inner
        if isinstance(rest, p.Var) and rest.name in builder.bindings:
            values, rest = list(builder.bindings[rest.name]), None
        if self._reading is not None and not start:
            values.append(self._reading)
        for pattern in listed:
            self._append(values, pattern, wish, name)
        if rest is not None:
            each = rest if isinstance(rest, p.Each) else p.Each(p.Var("", getattr(rest, "classes", ())), None)
            outer = dict(builder.nodes)
            for _ in range(each.count or count or self.count(name)):
                self._append(values, each.inner, wish, name)
                builder.nodes = dict(outer)
                builder.bindings = {key: v for key, v in builder.bindings.items() if key not in each.per_operand}
            if isinstance(rest, p.Var) and rest.name:
                builder.bindings[rest.name] = values
        self.arguments[name] = values
        return values

    def _append(
        self, values: list[Tensor], pattern: p.Pattern, wish: Callable[[list[Tensor]], Wish], name: str
    ) -> None:
        tensor = self.builder.tensor(pattern, wish(values), self._parts.part(f"{name}{len(values)}"))
        values += [tensor] if tensor else []

    # Attributes

    def _attribute_pattern(self, name: str) -> p.Pattern:
        pattern, default = self.pattern, self.cls.schema.defaults[name]
        if pattern is not None and name in pattern.attributes:
            return pattern.attributes[name]
        is_free = self.builder.scope.fused if name == "activation" else pattern is None or pattern.any_attributes
        return _ANY_TENSOR if is_free or default is REQUIRED else p.Literal(default)

    def fixed(self, name: str) -> Any:
        """The attribute if the pattern decides it, with None for items that it leaves open. Otherwise None."""
        return self._resolve(self._attribute_pattern(name), None, self._parts.part(f"{name}/option"), bind=False)

    def attribute(self, name: str, choose: Callable[[Dice], Any] | None = None) -> Any:
        """What the pattern says or else what `choose` gives, which by default goes by the attribute's annotation."""
        if name in self.arguments:
            return self.arguments[name]
        pattern, dice = self._attribute_pattern(name), self._parts.part(name)
        if isinstance(pattern, p.Literal):
            return self.arguments.setdefault(name, pattern.value)
        guards = [node for node in pattern.walk() if isinstance(node, p.Guarded) and node.predicate]
        for _ in range(_RETRIES):
            chosen = plain(choose(dice) if choose else self._by_annotation(name, dice))
            named = [item for item in self.builder.scope.hints.tuples if _same_form(item, chosen)]
            chosen = dice.pick(named) if named and dice.one_in(4) else chosen
            if guards != [pattern] or guards[0].predicate(chosen):  # type: ignore[misc]
                break
        return self.arguments.setdefault(name, self._resolve(pattern, chosen, self._parts.part(f"{name}/option")))

    def _resolve(self, pattern: p.Pattern, chosen: Any, dice: Dice, bind: bool = True) -> Any:
        if isinstance(pattern, p.Literal):
            return pattern.value
        if isinstance(pattern, p.Either):
            return self._resolve(dice.pick(pattern.options), chosen, dice, bind)
        if isinstance(pattern, p.Wrapper):
            return self._resolve(pattern.inner, chosen, dice, bind)
        if isinstance(pattern, p.Items):
            items = (chosen or (None,)) * len(pattern.items)
            return tuple(self._resolve(inner, item, dice, bind) for inner, item in zip(pattern.items, items))
        if isinstance(pattern, p.Var) and pattern.name:
            bindings = self.builder.bindings
            return bindings.setdefault(pattern.name, chosen) if bind else bindings.get(pattern.name, chosen)
        return chosen

    def _by_annotation(self, name: str, dice: Dice) -> Any:
        default = self.cls.schema.defaults[name]
        if default is not REQUIRED and dice.below(3) == 0:
            return default
        shape = next((value.shape for value in self.arguments.values() if isinstance(value, Tensor)), ())
        axes = range(len(shape))
        if name in ("axis", "dim"):
            return dice.pick(axes) - dice.below(2) * len(shape)
        if name in ("axes", "dims", "perm"):
            return dice.shuffled(axes) if name == "perm" else [axis for axis in axes if dice.one_in(2)]
        if name in ("epsilon", "eps"):
            return dice.pick((1e-3, 0.5, 1e-5, 1e-6, 1e-12))
        if name == "layout":
            return dice.pick((NNLayout.NCHW, NNLayout.NHWC)) if default is not NNLayout.Undefined else default
        value = self._of_type(annotations_of(typing.cast(Any, self.cls)).get(name, type(default)), len(shape), dice)
        if value is _UNSET and default is REQUIRED:
            raise Unbuildable(f"nothing tells what {self.cls.__name__} takes as {name}")
        return default if value is _UNSET else value

    def _of_type(self, hint: Any, rank: int, dice: Dice) -> Any:
        origin, arguments, hints = typing.get_origin(hint), typing.get_args(hint), self.builder.scope.hints
        if origin is typing.Literal:
            return dice.pick(arguments)
        if origin is tuple:
            items = [self._of_type(h, rank, dice) for h in (arguments[:1] * rank if ... in arguments else arguments)]
            return _UNSET if _UNSET in items else items
        if arguments:
            return self._of_type(dice.pick(arguments), rank, dice)
        if hint is DType:
            return self.builder.dtype(FREE.dtypes, dice)
        if hint is float:
            named = [number for number in hints.numbers if abs(number) <= data.LARGEST]
            return float(dice.pick(named if named and dice.one_in(3) else (*data.ROUND_NUMBERS, -0.3)))
        if hint is int:
            return int(dice.pick((1, 2, 0, 3, -1, 4, *(number for number in hints.numbers if abs(number) <= 64))))
        options = {bool: (False, True), NoneType: (None,), str: [word for word in hints.words if word.isidentifier()]}
        is_enum = isinstance(hint, type) and issubclass(hint, enum.Enum)
        return dice.pick(list(hint) if is_enum else options.get(hint) or (_UNSET,))

    # The operator

    def missing_operands(self) -> Iterator[tuple[str, bool]]:
        """Those that no recipe asked for, and whether each is a list."""
        return ((name, isinstance(slot, Operands)) for name, slot in self.slots.items() if name not in self.arguments)

    def construct(self) -> NeuralNetOperator:
        for name in self.cls.schema.defaults:
            self.attribute(name)
        stated = self.pattern.attributes if self.pattern is not None else {}
        if isinstance(label := stated.get("name"), p.Literal):
            self.arguments["name"] = label.value
        op = self.cls(**self.arguments)
        quantized = [result for result in op.results if result.quantization]
        if quantized and "type" not in self.arguments and not op.has(Trait.MOVES_DATA) and self.dice.one_in(2):
            for result in quantized:
                result.type = result.type.with_dtype(result.dtype, self.builder.quantization(result.dtype, self.dice))
        for name, pattern in stated.items():  # the constructor may have put it in canonical form
            if isinstance(pattern, p.Var):
                self.builder.bindings[pattern.name] = getattr(op, name)
        return op


def _same_form(a: object, b: object) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_same_form, a, b))
    return type(a) is type(b)


@functools.cache
def annotations_of(cls: Any) -> dict[str, Any]:
    """Resolved one at a time, as a class may well have annotations that exist only for the type checker."""
    hints: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        for name, hint in vars(base).get("__annotations__", {}).items():
            if name in cls.schema.defaults:
                holder = type("Holder", (), {"__annotations__": {name: hint}, "__module__": base.__module__})
                try:
                    hints |= typing.get_type_hints(holder)
                except NameError:
                    continue
    return hints
