"""The table of recipes, and what is done for an operator that has none."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nom.ir.operator import NeuralNetOperator
from nom.ir.value import Tensor
from nom.testing.dice import Dice
from nom.testing.site import Site, Wish, like

Recipe = Callable[[Site], None]
_RECIPES: dict[type, Recipe] = {}


def recipe(*classes: type[NeuralNetOperator]) -> Callable[[Recipe], Recipe]:
    def register(function: Recipe) -> Recipe:
        _RECIPES.update(dict.fromkeys(classes, function))
        return function

    return register


def follow_recipe(site: Site) -> None:
    """That of the nearest base class. Other operands get the shapes that usually go with the first one."""
    for cls in site.cls.__mro__:
        if cls in _RECIPES:
            _RECIPES[cls](site)
            break

    def wish(earlier: Sequence[Tensor] = ()) -> Wish:
        first = next((value for value in (*site.arguments.values(), *earlier) if isinstance(value, Tensor)), None)
        if first is None:
            return site.passing(site.wish.shape)
        shape, dice = first.static_shape, site.dice
        related = [shape, shape, shape[-1:], (), (*shape[-1:], None), (None, *shape[-1:]), shape[1:2], None]
        return like(first, broadcastable(site, shape) if dice.one_in(4) else dice.pick(related))

    for name, is_list in list(site.missing_operands()):
        if is_list:
            site.operands(name, wish)
        else:
            site.optional(name, wish())


def broadcastable(site: Site, shape: Sequence[int], may_grow: bool = False) -> tuple[int | None, ...]:
    """A shape that broadcasts against this one."""
    dice = site.dice
    style = dice.pick(("scalar", "same", "scalar", "same", "axis", "axis", "ones", "some", "grown"))
    if style in ("scalar", "same"):
        return tuple(shape) if style == "same" else ()
    if style == "grown" and may_grow:
        return (None,) * dice.below(2) + tuple(None if size == 1 else dice.pick((size, 1)) for size in shape)
    kept = dice.pick((len(shape) - 1, 1, dice.below(len(shape) or 1)))
    keeps = [style != "ones" and (axis == kept if style == "axis" else dice.one_in(2)) for axis in range(len(shape))]
    sizes = [size if keep else 1 for size, keep in zip(shape, keeps)]
    leading = keeps.index(True) if any(keeps) else len(shape)
    return tuple(sizes[dice.pick((leading, 0, dice.below(leading + 1))) :])


def some_axes(dice: Dice, axes: Sequence[int], count: int | None = None) -> list[int]:
    if count is not None:
        return sorted(dice.shuffled(axes[::-1])[:count])
    usual = [axes[-1:], axes[-1:], axes[:1], axes, axes[2:], axes[1:-1], None, None, None]
    chosen = dice.pick(usual)
    return [axis for axis in axes if dice.one_in(2)] if chosen is None else list(chosen)


def rank_for(site: Site, axes: Sequence[int | None], spare: int = 2) -> int:
    """A rank that has these axes."""
    least = max([len(axes), *(axis + 1 if axis >= 0 else -axis for axis in axes if axis is not None)])
    return least + site.dice.below(spare + 1)


def with_axis(site: Site, name: str = "axis") -> tuple[int | None, ...] | None:
    """The wished shape or, if the pattern fixes an axis, any that has it."""
    axis = site.fixed(name)
    return site.wish.shape or (None if axis is None else (None,) * rank_for(site, [axis]))


def any_axis(site: Site, rank: int, name: str = "axis") -> int:
    return site.attribute(name, lambda dice: dice.pick(range(rank)[::-1])) % rank  # type: ignore[no-any-return]
