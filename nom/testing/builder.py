"""Building a graph that a pattern matches."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from types import NoneType
from typing import Any

import attrs
import numpy as np

from nom import ops
from nom.ir.graph import Graph
from nom.ir.kinds import NNKind, NNLayout
from nom.ir.operator import NeuralNetOperator
from nom.ir.types import DType, Quantization, TensorType
from nom.ir.value import Const, Tensor, Variable
from nom.ops.broadcasting import BOOLS, FLOATS
from nom.rewrite import pattern as p
from nom.testing import data
from nom.testing.dice import Dice, Unbuildable
from nom.testing.hints import Hints
from nom.testing.recipes import follow_recipe
from nom.testing.site import Site, Wish

_MOST_ELEMENTS = 300_000
_MOST_NEIGHBOURS = 3
_LARGEST = float(np.finfo(np.float32).max)
_WEIGHTS = {DType.f32: 8, DType.i32: 2, DType.i64: 1, DType.bool: 1, DType.u8: 1, DType.i8: 1}
_STORAGE = (DType.i4, DType.i16, DType.i32)
_NEIGHBOURS = (ops.Neg, ops.Relu, ops.Add, ops.Mul, ops.Transpose, ops.Reshape)


@attrs.frozen
class Scope:
    """What may appear in the graphs for one rule."""

    dtypes: frozenset[DType]
    hints: Hints = attrs.Factory(Hints)
    fused: bool = False
    quantized: bool = False
    extremes: bool = False  # high ranks, empty axes, sizes that may differ, huge constants, unusual quantisation


class Builder:
    """Works from the root down, wishing for operands, and then up again, fitting each operator to what it got."""

    def __init__(self, scope: Scope, dice: Dice) -> None:
        self.scope, self.graph = scope, Graph("example")
        self.bindings: dict[str, Any] = {}
        self.nodes: dict[int, NeuralNetOperator] = {}
        self.bounds: dict[str, data.Bounds] = {}
        self.leaves: list[Tensor] = []
        self._neighbours = 0
        # Axes that are mixed up only show when their sizes agree: otherwise the engine declines the rewrite.
        self._common_size = dice.pick((0, 2, 0, 3, 0, 0, 2, 4))
        if dice.one_in(20):
            self._common_size = self._named_size(dice.part("size"))
        self._all_constant = dice.one_in(12)
        self.is_quantized = scope.quantized and dice.part("quantized").one_in(2 if scope.extremes else 3)
        self._quantizations: dict[DType, Quantization] = {}

    def size(self, dice: Dice) -> int:
        size = dice.pick((1, 2, 3, 4, 2, 3, 1, 5, 6, 4, 2, 8, 0))
        return self._common_size or size or self._named_size(dice)

    def _named_size(self, dice: Dice) -> int:
        """At or just past a threshold in the rule's code. A large one is likely a count of elements."""
        named = [int(number) for number in self.scope.hints.numbers if 2 <= number <= _MOST_ELEMENTS]
        size = dice.pick(named or [7])
        return (size if size <= 512 else math.isqrt(size)) + dice.pick((0, 1, 0, 4))

    def shape(self, wished: Sequence[int | None] | None, dice: Dice) -> tuple[int, ...]:
        sizes = [None] * dice.pick((0, 1, 2, 2, 3, 4, 1, 2, 3, 4, 4, 5, 3, 5, 6)) if wished is None else wished
        shape = tuple(self.size(dice.part(axis)) if size is None else size for axis, size in enumerate(sizes))
        if math.prod(shape) > _MOST_ELEMENTS or min(shape, default=0) < 0:
            raise Unbuildable("a tensor is too large or too small")
        return shape

    def dtype(self, allowed: frozenset[DType], dice: Dice) -> DType:
        usable = allowed & self.scope.dtypes or allowed
        return dice.pick(_weighted(usable))

    def quantization(self, dtype: DType, dice: Dice, channels: int = 1, axis: int = 0) -> Quantization:
        scale = dice.pick((0.5, 0.0625, 0.02, 1.0))
        if channels > 1:
            return Quantization(scale / np.arange(1, channels + 1), (0,) * channels, axis)
        usual = Quantization(scale, dice.pick((0, 3, -5)) + 128 * (dtype is DType.u8))
        if self.scope.extremes and dtype in (DType.i8, DType.u8):
            usual = self._quantizations[dtype] = self._varied(usual, dtype, dice.part("varied"))
        return usual

    def _varied(self, usual: Quantization, dtype: DType, dice: Dice) -> Quantization:
        """Guards ask for a scale or zero point that is another tensor's, ends the range, or is one that they name."""
        numbers, limits = self.scope.hints.numbers, np.iinfo(dtype.numpy)
        last = self._quantizations.get(dtype, usual)
        scales = [1 / 256, 1 / 128, *(n for n in numbers if 1e-6 < n < 100)]
        zeros = [limits.min, limits.max, 0, *(int(n) for n in numbers if n in range(limits.min, limits.max + 1))]
        scale: Any = dice.pick((usual.scale, last.scale, last.scale, dice.pick(scales)))
        zero: Any = dice.pick((usual.zero_point, last.zero_point, dice.pick(zeros)))
        return Quantization(scale, zero)

    def quantized(self, type: TensorType, dice: Dice, channel_axis: int | None = None) -> TensorType:
        named = [dtype for dtype in _STORAGE if dtype.value in self.scope.hints.words]
        dtype = dice.pick((DType.i8, DType.u8, DType.i8, *named))
        per_channel = channel_axis is not None and type.shape and dice.one_in(2)
        channels: Any = type.shape[channel_axis] if per_channel else 1  # type: ignore[index]
        return type.with_dtype(dtype, self.quantization(dtype, dice, channels, channel_axis or 0))

    def tensor(self, pattern: p.Pattern, wish: Wish, dice: Dice) -> Tensor | None:
        """A tensor that the pattern matches, as near to the wish as the pattern allows. None is an absent operand."""
        if isinstance(pattern, p.Literal):
            return None if pattern.value is None else self._literal(pattern, wish, dice)
        if isinstance(pattern, p.Either):
            return self.tensor(dice.pick(pattern.options), wish, dice.part("option"))
        if isinstance(pattern, p.Maybe):
            return self.tensor(pattern.inner, wish, dice.part("present")) if dice.below(3) else None
        if isinstance(pattern, p.Shared):
            return self.tensor(pattern.inner, wish, dice)
        if isinstance(pattern, p.Guarded):
            return self.tensor(pattern.inner, _narrowed(wish, pattern), dice)
        if isinstance(pattern, p.ResultOf):
            return self.operator(pattern.inner, wish, dice).results[pattern.index]
        if not isinstance(pattern, p.Var):
            return self.operator(pattern, wish, dice).results[0]
        if pattern.name in self.bindings:
            bound = self.bindings[pattern.name]
            return bound.results[0] if isinstance(bound, NeuralNetOperator) else bound
        if wish.optional and NoneType in pattern.classes and not dice.part("present").below(3):
            self.bindings[pattern.name] = None
            return None
        if pattern.wants_operator:
            return self.operator(pattern, wish, dice).results[0]
        leaf = self._leaf(pattern, wish, dice)
        if pattern.name:
            self.bindings[pattern.name] = leaf
        return leaf

    def operator(self, pattern: p.Pattern, wish: Wish, dice: Dice) -> NeuralNetOperator:
        if isinstance(pattern, p.Either):
            return self.operator(dice.pick(pattern.options), wish, dice.part("option"))
        if isinstance(pattern, p.Bound):
            name = pattern.variable.name
            return self.bindings.get(name) or self.bindings.setdefault(name, self.operator(pattern.inner, wish, dice))  # type: ignore[no-any-return]
        if isinstance(pattern, p.Wrapper):
            return self.operator(pattern.inner, _narrowed(wish, pattern), dice)
        if isinstance(pattern, p.Var) and pattern.wants_operator:
            if pattern.name not in self.bindings:
                families = [cls for cls in pattern.classes if issubclass(cls, NeuralNetOperator)]
                self.bindings[pattern.name] = self.any_of(families, wish, dice)
            return self.bindings[pattern.name]  # type: ignore[no-any-return]
        if not isinstance(pattern, p.OperatorPattern):
            raise Unbuildable(f"{pattern!r} is not an operator")
        if id(pattern) not in self.nodes:
            cls = self._member([pattern.cls], dice)
            self.nodes[id(pattern)] = self._build(Site(self, cls, pattern, wish, dice))
        return self.nodes[id(pattern)]

    def any_of(
        self, families: Sequence[type[NeuralNetOperator]], wish: Wish, dice: Dice, reading: Tensor | None = None
    ) -> NeuralNetOperator:
        """An operator of one of these classes with any operands and attributes."""
        return self._build(Site(self, self._member(families, dice), None, wish, dice, reading))

    def neighbour(self, wish: Wish, dice: Dice, reading: Tensor | None = None) -> NeuralNetOperator:
        """An operator outside the pattern, for rules whose bodies look around them."""
        self._neighbours += 1
        named = self.scope.hints.classes
        return self.any_of([dice.pick(named if named and not dice.one_in(6) else _NEIGHBOURS)], wish, dice, reading)

    def _member(self, families: Sequence[type[NeuralNetOperator]], dice: Dice) -> type[NeuralNetOperator]:
        members = [cls for family in families for cls in members_of(family)]
        named = [cls for cls in self.scope.hints.classes if issubclass(cls, tuple(families)) and not _is_family(cls)]
        dice = dice.part("class")
        return dice.pick(named if named and len(members) > 4 and dice.one_in(2) else members or named)

    def _build(self, site: Site) -> NeuralNetOperator:
        follow_recipe(site)
        op = self.graph.add(site.construct())
        if any((result.type.size or 0) > _MOST_ELEMENTS for result in op.results):
            raise Unbuildable("a tensor is too large")
        return op

    def _literal(self, literal: p.Literal, wish: Wish, dice: Dice) -> Tensor:
        value = np.asarray(literal.value, np.float64)
        if literal.tolerance:
            value = value * (1 + dice.pick((0, 0, 0.1, -0.1)) * literal.tolerance)
        whole = bool((value == np.rint(value)).all())
        dtypes = wish.dtypes if whole else wish.dtypes & FLOATS
        dtype = self.dtype(dtypes & BOOLS if isinstance(literal.value, bool) else dtypes, dice.part("dtype"))
        shape = value.shape or self.shape(wish.shape, dice.part("shape"))
        return Const(np.broadcast_to(value, shape).astype(dtype.numpy))

    def _leaf(self, variable: p.Var, wish: Wish, dice: Dice) -> Tensor:
        classes = [cls for cls in variable.classes if cls is not NoneType]
        source = dice.pick(("input",) * 9 + ("constant", "constant", "again", "operator", "operator", "operator"))
        if classes and Tensor not in classes:
            source = "variable" if classes == [Variable] else "constant"
        elif self._all_constant or (wish.parameter and not dice.one_in(5)):
            source = "constant"
        is_free = wish.bounds == data.ANYWHERE and not wish.quantized
        if source == "operator" and is_free and self._neighbours < _MOST_NEIGHBOURS:
            return self.neighbour(wish, dice.part("producer")).results[0]
        if source == "operator" and wish.quantized and self._neighbours < _MOST_NEIGHBOURS:
            self._neighbours += 1
            return self.any_of([ops.Quantize], wish, dice.part("producer")).results[0]
        if source == "again" and is_free and (earlier := [leaf for leaf in self.leaves if wish.admits(leaf.type)]):
            return dice.pick(earlier)
        type, name = self._type(wish, source, dice), variable.name or wish.name
        while any(leaf.name == name for leaf in self.leaves):
            name = f"{variable.name or wish.name}{len(self.leaves)}" if name[-1:].isalpha() else f"{name}_"
        if source == "constant":
            array = data.constant(dice.part("data"), type, wish.bounds, self.scope.hints.numbers)
            wild = [n for n in self.scope.hints.numbers if self.scope.extremes and not data.is_tame(n)]
            if wild and type.dtype is not DType.f16 and dice.part("wild").one_in(5):
                number = dice.part("wild/number").pick([n * factor for factor in (1, -1, 2, -2, 0.5) for n in wild])
                array = data.fit(np.full(array.shape, np.clip(number, -_LARGEST, _LARGEST)), type.dtype, wish.bounds)
            leaf: Tensor = Const(
                array if wish.value is None else np.asarray(wish.value).astype(array.dtype), name, type=type
            )
        else:
            leaf = Variable(type, name) if source == "variable" else self.graph.input(name, type)
            self.bounds[name] = wish.bounds
        self.leaves.append(leaf)
        return leaf

    def _type(self, wish: Wish, source: str, dice: Dice) -> TensorType:
        dtype, shape = self.dtype(wish.dtypes, dice.part("dtype")), self.shape(wish.shape, dice.part("shape"))
        dice = dice.part("type")
        layout = wish.layout or (NNLayout.NCHW if len(shape) == 4 and source == "input" and dice.one_in(8) else None)
        type = TensorType(dtype, shape, layout or NNLayout.Undefined)
        if wish.quantized or (self.is_quantized and dtype is DType.f32 and not dice.one_in(4)):
            return self.quantized(type, dice, wish.channel_axis)
        return type


@functools.cache
def _weighted(dtypes: frozenset[DType]) -> list[DType]:
    """Each once, the plainest first, and then the common ones again."""
    ordered = [dtype for dtype in _WEIGHTS if dtype in dtypes] + sorted(dtypes - {*_WEIGHTS})
    return ordered + [dtype for dtype in ordered for _ in range(_WEIGHTS.get(dtype, 1) - 1)]


def _narrowed(wish: Wish, guard: p.Wrapper) -> Wish:
    if not isinstance(guard, p.Guarded):
        return wish
    shape = guard.shape if guard.shape is not None else (None,) * 4 if guard.layout else wish.shape
    if shape is not None and wish.shape is not None and len(shape) == len(wish.shape):
        shape = tuple(wished if size is None else size for size, wished in zip(shape, wish.shape))
    dtypes = wish.dtypes if guard.dtypes is None else wish.dtypes & {*guard.dtypes} or frozenset(guard.dtypes)
    return wish._replace(dtypes=dtypes, shape=shape, layout=guard.layout or wish.layout)


def _is_family(cls: type[NeuralNetOperator]) -> bool:
    """A class that only stands for its subclasses. A user's subclass of Add does not make Add one."""
    package = cls.__module__.partition(".")[0]
    return any(subclass.__module__.partition(".")[0] == package for subclass in cls.__subclasses__())


def members_of(family: type) -> list[type[NeuralNetOperator]]:
    """Other packages' operators are left out, so that what happens to be imported does not change the search."""
    return _members(family, len(NNKind.registered))


@functools.cache
def _members(family: Any, kinds_known: int) -> list[type[NeuralNetOperator]]:
    if not _is_family(family):
        return [family]
    package = family.__module__.partition(".")[0]
    classes = [kind.operator_class for _, kind in sorted(NNKind.registered.items())]
    members = [cls for cls in classes if issubclass(cls, family) and cls.__module__.partition(".")[0] == package]
    members = [cls for cls in members if not issubclass(cls, ops.Random)]  # no rule may touch those
    can_run = [
        cls for cls in members if (cls.evaluate, cls.expand) != (NeuralNetOperator.evaluate, NeuralNetOperator.expand)
    ]
    return [cls for cls in can_run if not _is_family(cls) or (cls is family and package != "nom")]
