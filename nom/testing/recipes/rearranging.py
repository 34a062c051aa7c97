"""Recipes for operators that rearrange elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from nom import ops
from nom.ir.value import Tensor
from nom.ops.broadcasting import NUMBERS
from nom.testing.dice import Dice
from nom.testing.recipes.base import any_axis, broadcastable, rank_for, recipe, some_axes, with_axis
from nom.testing.site import Site, Wish, like


def regrouped(shape: Sequence[int], dice: Dice, rank: int | None = None) -> list[int]:
    """Another shape with as many elements: axes merged, split or swapped, and ones added or dropped."""
    sizes = list(shape)
    steps = [
        dice.pick(("merge", "split", "one", "drop", "merge", "swap")) for _ in range(dice.pick((0, 1, 1, 2, 1, 3)))
    ]
    while steps or (rank is not None and len(sizes) != rank):
        step = steps.pop() if steps else "merge" if len(sizes) > (rank or 0) else dice.pick(("one", "split"))
        at = dice.below(len(sizes) or 1)
        if step == "one" or not sizes:
            sizes.insert(dice.below(len(sizes) + 1), 1)
        elif step == "split":
            factor = dice.pick([n for n in range(2, min(sizes[at], 64)) if sizes[at] % n == 0] or [1])
            sizes[at : at + 1] = factor, sizes[at] // factor
        elif step == "drop" or len(sizes) == 1:
            sizes = [size for size in sizes if size != 1]
            rank = None if rank == 0 and len(sizes) == 1 else rank
        else:
            pair = slice(max(at - 1, 0), max(at + 1, 2))
            sizes[pair] = sizes[pair][::-1] if step == "swap" else [math.prod(sizes[pair])]
    return sizes


@recipe(ops.Reshape)
def _reshape(site: Site) -> None:
    fixed = site.fixed("new_shape")
    wished = site.wish.shape if fixed is None else [None if size == -1 else size for size in fixed]
    target = None if wished is None else site.builder.shape(wished, site.dice.part("target"))
    x = site.operand("x", site.passing(None if target is None else regrouped(target, site.dice)))
    if target is not None and math.prod(target) == x.type.size:
        site.attribute("new_shape", lambda dice: target)
    else:
        site.attribute(
            "new_shape", lambda dice: regrouped(x.static_shape, dice, None if target is None else len(target))
        )


@recipe(ops.Squeeze)
def _squeeze(site: Site) -> None:
    fixed, wished = site.fixed("axes"), site.wish.shape
    count = site.dice.between(1, 2) if fixed is None else len(fixed)
    rank = rank_for(site, fixed or [None] * count) if wished is None else len(wished) + count
    axes = some_axes(site.dice, range(rank), count) if fixed is None or None in fixed else fixed
    kept = iter(wished or ())
    x = site.operand("x", site.passing([1 if {i, i - rank} & {*axes} else next(kept, None) for i in range(rank)]))
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    site.attribute("axes", lambda dice: axes if {*axes} <= {*ones} else some_axes(dice, ones, count))


@recipe(ops.Unsqueeze)
def _unsqueeze(site: Site) -> None:
    fixed, wished = site.fixed("axes"), site.wish.shape
    count = site.dice.between(1, 2) if fixed is None else len(fixed)
    shape: list[int | None] | None = None if fixed is None else [None] * (rank_for(site, fixed) - count)
    axes = some_axes(site.dice, [axis for axis, size in enumerate(wished or ()) if size in (1, None)], count)
    if wished:
        axes = axes if fixed is None or None in fixed else [axis % len(wished) for axis in fixed]
        shape = [size for axis, size in enumerate(wished) if axis not in axes]
    x = site.operand("x", site.passing(shape))
    site.attribute("axes", lambda dice: axes or some_axes(dice, range(x.rank + count), count))


def _permutation(dice: Dice, rank: int) -> Sequence[int]:
    axes, style = [*range(rank)], dice.pick(("any", "any", "last two", "image", "any"))
    if style == "image" and rank == 4:
        return dice.pick((ops.TO_NHWC, ops.TO_NCHW, (0, 2, 1, 3)))
    return axes[:-2] + axes[-2:][::-1] if style == "last two" else dice.shuffled(axes)


@recipe(ops.Transpose)
def _transpose(site: Site) -> None:
    fixed, wished = site.fixed("perm"), site.wish.shape
    shape: list[int | None] | None = None if fixed is None else [None] * len(fixed)
    perm = fixed if fixed is not None and None not in fixed else _permutation(site.dice, len(wished or ()))
    if wished is not None and len(wished) == len(perm):
        shape = [wished[axis] for axis in ops.inverse_permutation(perm)]
    x = site.operand("x", site.passing(shape))
    site.attribute("perm", lambda dice: perm if len(perm) == x.rank else _permutation(dice, x.rank))


def _parts(total: int, count: int, dice: Dice) -> list[int]:
    """Positive sizes, often equal, that add up to the total."""
    count = max(min(count, total), 1)
    if total % count == 0 and dice.below(2) == 0:
        return [total // count] * count
    edges = [0, *sorted(dice.shuffled(range(1, min(total, 12)))[: count - 1]), total]
    return [stop - start for start, stop in itertools.pairwise(edges)]


@recipe(ops.Concat)
def _concat(site: Site) -> None:
    shape = list(with_axis(site) or ())
    count, sizes = site.count("values"), []
    if any(shape):
        axis = any_axis(site, len(shape))
        sizes = _parts(total, count, site.dice) if (total := shape[axis]) else []

    def wish(earlier: list[Tensor]) -> Wish:
        own: list[int | None] = [*(earlier[0].static_shape if earlier else shape)]
        if earlier or sizes:
            axis = any_axis(site, len(own))
            free = site.dice.pick((own[axis], None, own[axis], None, None, own[axis], None, None, 0))
            own[axis] = sizes[len(earlier)] if len(earlier) < len(sizes) else free
        return like(earlier[0], own) if earlier else site.passing(own or None)

    any_axis(site, site.operands("values", wish, len(sizes) or count)[0].rank)


@recipe(ops.Stack)
def _stack(site: Site) -> None:
    values = site.operands("values", lambda got: like(got[0], got[0].static_shape) if got else site.passing(None))
    any_axis(site, values[0].rank + 1)


@recipe(ops.Split)
def _split(site: Site) -> None:
    fixed, shape = site.fixed("sizes"), [*(with_axis(site) or [None] * site.dice.between(1, 4))]
    axis, count = any_axis(site, len(shape)), site.dice.pick((2, 1, 2, 3)) if fixed is None else len(fixed)
    each = shape[axis] or (site.dice.one_in(2) and site.size())
    sizes = [size or each or site.size() for size in fixed or [None] * count]
    shape[axis] = sum(sizes)
    total = site.operand("x", site.passing(shape)).dim(axis)
    site.attribute("sizes", lambda dice: sizes if total == sum(sizes) else _parts(total, count, dice))


@recipe(ops.Unstack)
def _unstack(site: Site) -> None:
    any_axis(site, site.operand("x", site.passing(with_axis(site))).rank)


def _cut(size: int, wished: int | None, dice: Dice) -> tuple[int, int | None, int]:
    step = dice.pick((1, 1, 1, 1, 2, -1, 1, -2, 3))
    step = 1 if wished is not None and (wished - 1) * abs(step) >= size else step
    count = min(wished or dice.pick((1, size // 2 or 1, dice.between(1, size))), (size - 1) // abs(step) + 1)
    span = (count - 1) * abs(step) + 1
    low = dice.pick((0, size - span, dice.between(0, size - span)))
    return (low, low + span, step) if step > 0 else (low + span - 1, low - 1 if low else None, step)


@recipe(ops.Slice)
def _slice(site: Site) -> None:
    fixed, wished = site.fixed("ranges"), site.wish.shape
    shape: list[Any] | None = None if wished is None else [*wished]
    if shape is None and fixed is not None:
        shape = [bounds and bounds[1] and bounds[1] + site.dice.below(2) for bounds in fixed]
    elif shape is None and site.dice.one_in(3):  # long enough for steps and offsets to matter
        shape = [site.dice.between(4, 9) for _ in range(site.dice.between(1, 2))]
    axes = some_axes(site.dice, range(len(shape or ())))
    for axis in axes if wished and shape else ():
        shape[axis] = shape[axis] and site.dice.pick((shape[axis] + 1, shape[axis] * 2))  # type: ignore[index]
    x = site.operand("x", site.passing(shape))

    def ranges(dice: Dice) -> list[Any]:
        cut = axes if shape is not None else some_axes(dice, range(x.rank))
        pairs = enumerate(zip(x.static_shape, site.wanted(x.rank)))
        return [_cut(n, want, dice) if axis in cut or want not in (n, None) else (0, n, 1) for axis, (n, want) in pairs]

    site.attribute("ranges", ranges)


def _pads(rank: int, dice: Dice, room: Sequence[int | None]) -> list[tuple[int, int]]:
    axes, pads = some_axes(dice, range(rank)), []
    if rank == 4 and dice.below(3):
        axes = dice.pick(([2, 3], [1, 2]))
    for axis, size in enumerate(room):
        spare = 9 if size is None else size - 1
        before = min(dice.pick((1, 0, 1, 2)), spare) if axis in axes else 0
        pads.append((before, min(dice.pick((before, 0, 1, 2)), spare - before) if axis in axes else 0))
    return pads


@recipe(ops.Pad)
def _pad(site: Site) -> None:
    fixed, wished = site.fixed("pads"), site.wish.shape
    pads = _pads(len(wished), site.dice, wished) if wished is not None else []
    shape: list[int | None] | None = None if fixed is None else [None] * len(fixed)
    if wished is not None and fixed is None:
        shape = [size and size - sum(pair) for size, pair in zip(wished, pads)]
    x = site.operand("x", site.passing(shape, NUMBERS))
    site.attribute("pads", lambda dice: pads if len(pads) == x.rank else _pads(x.rank, dice, [None] * x.rank))
    mode = site.attribute("mode", lambda dice: dice.pick(["constant"] * 4 + ["reflect", "edge", "symmetric", "wrap"]))
    values = (0.0, 0.0, 1.0, 0.0, 3.0) + (
        -1.0,
        *filter(math.isinf, site.builder.scope.hints.numbers),
    ) * x.dtype.is_float
    site.attribute("value", lambda dice: dice.pick(values) if mode == "constant" else 0.0)


@recipe(ops.Tile)
def _tile(site: Site) -> None:
    wished = site.wish.shape or [None] * len(site.fixed("repeats") or ())
    counts = [site.dice.pick([n for n in (1, 2, 1, 3, size) if n and (size or n) % n == 0]) for size in wished]
    x = site.operand("x", site.passing([size and size // count for size, count in zip(wished, counts)] or None))
    site.attribute(
        "repeats", lambda dice: counts if len(counts) == x.rank else [dice.pick((1, 2, 1, 3)) for _ in x.shape]
    )


@recipe(ops.BroadcastTo)
def _broadcast(site: Site) -> None:
    shape = site.builder.shape(site.fixed("new_shape") or site.wish.shape, site.dice.part("target"))
    x = site.operand("x", site.passing(broadcastable(site, shape)))
    fits = x.rank <= len(shape) and all(a in (1, b) for a, b in zip(x.shape[::-1], shape[::-1]))
    site.attribute("new_shape", lambda dice: shape if fits else [site.size() if n == 1 else n for n in (1, *x.shape)])
