"""Recipes for convolutions, pools and the other operators on images. They think in NHWC."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nom import ops
from nom.ir.kinds import NNLayout
from nom.ir.value import Tensor
from nom.ops.broadcasting import FLOATS
from nom.testing.dice import Dice
from nom.testing.recipes.base import recipe
from nom.testing.site import Site, like

Sizes = Sequence[int | None]


def _is_nhwc(site: Site) -> bool:
    layouts = [NNLayout.NHWC] if issubclass(site.cls, ops.DepthwiseConv) else [NNLayout.NCHW, NNLayout.NHWC]
    layouts += [site.wish.layout] * 6 if site.wish.layout in layouts else []
    return site.attribute("layout", lambda dice: dice.pick(layouts)) in (NNLayout.NHWC, "NHWC")


def _as_nhwc(site: Site, shape: Sequence[Any]) -> list[Any]:
    return [*shape] if _is_nhwc(site) else [shape[axis] for axis in ops.TO_NHWC]


def _laid_out(site: Site, shape: Sizes) -> Sizes:
    return shape if _is_nhwc(site) else [shape[axis] for axis in ops.TO_NCHW]


def _image(site: Site, shape: Sizes) -> tuple[Tensor, list[int]]:
    wish = site.passing(_laid_out(site, [shape[0] or site.dice.pick((1, 2, 1, None)), *shape[1:]]), FLOATS)
    x = site.operand("x", wish._replace(layout=NNLayout(site.arguments["layout"]) if site.dice.below(4) else None))
    return x, _as_nhwc(site, x.static_shape)


def _pair(dice: Dice, options: Sequence[int]) -> tuple[int, int]:
    first = dice.pick(options)
    return first, dice.pick(options) if dice.one_in(3) else first


def _geometry(site: Site, kernel: Sequence[int], wanted: Sizes) -> list[int]:
    """Choose strides, dilations and pads, and give the height and width that lead to the wanted ones."""
    strides = site.attribute("strides", lambda dice: _pair(dice, (1, 1, 2, 1, 2, 3, kernel[0])))
    dilations = site.attribute("dilations", lambda dice: _pair(dice, (1, 1, 1, 1, 2)))
    reach = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations)]

    def choose_pads(dice: Dice) -> Any:
        style = dice.pick(("none", "half", "none", "same", "any"))
        if style == "same" and not issubclass(site.cls, ops.ConvTranspose):
            return "same"
        spare = issubclass(site.cls, ops.Convolution)  # a pool's window must not lie in the padding alone
        if style == "any":
            return [(dice.below(size + spare), dice.below(size + spare)) for size in kernel]
        return [(0 if style == "none" else (size - 1) // 2,) * 2 for size in kernel]

    pads = site.attribute("pads", choose_pads)
    sizes = []
    for axis, (count, stride) in enumerate(zip(wanted, strides)):
        count = count or site.size()
        margin = 1 if pads == "same" else reach[axis] - sum(pads[axis])
        sizes.append(max((count - 1) * stride + margin + site.dice.below(stride), 1))
    return sizes


@recipe(ops.Convolution)
def _convolution(site: Site) -> None:
    batch, height, width, outputs = _as_nhwc(site, site.wanted(4))
    kernel = _pair(site.dice, (1, 3, 2, 1, 3, 5))
    sizes: Sizes = _geometry(site, kernel, (height, width))
    is_depthwise = issubclass(site.cls, ops.DepthwiseConv)
    if issubclass(site.cls, ops.ConvTranspose):
        sizes = (None, None)
        site.attribute("output_padding", lambda dice: [dice.below(stride) for stride in site.arguments["strides"]])
    fixed = None if is_depthwise else site.fixed("groups")
    channels = outputs if is_depthwise else fixed * site.size() if fixed else site.dice.pick((None, None, 4, outputs))
    x, (_, _, _, channels) = _image(site, (batch, *sizes, channels))
    divisors = [n for n in range(1, channels + 1) if channels % n == 0 and (outputs or n) % n == 0]
    groups = channels if is_depthwise else site.attribute("groups", lambda d: d.pick([1, *divisors, divisors[-1]]))
    outputs = outputs or groups * (site.size() if groups == 1 else site.dice.pick((1, 2, 1, 3)))
    shape = (1, *kernel, outputs) if is_depthwise else _laid_out(site, (outputs, *kernel, channels // groups))
    weight = site.operand("weight", like(x, shape, parameter=True, channel_axis=3 * is_depthwise))
    site.optional("bias", like(x, [weight.dim(3 * is_depthwise)], parameter=True))


@recipe(ops.Pool)
def _pool(site: Site) -> None:
    batch, height, width, channels = _as_nhwc(site, site.wanted(4))
    kernel = site.attribute("kernel", lambda dice: _pair(dice, (1, 2, 3, 2, 3, 4)))
    wanted = (1, 1) if height is width is None and site.dice.one_in(5) else (height, width)
    _image(site, (batch, *_geometry(site, kernel, wanted), channels))


@recipe(ops.Resize)
def _resize(site: Site) -> None:
    batch, height, width, channels = _as_nhwc(site, site.wanted(4))
    _, (_, *sizes, _) = _image(site, (batch, None, None, channels))

    def choose(dice: Dice) -> list[int]:
        factor = dice.pick((1, 2, 0, 2, 3, 0))
        return [wished or size * factor or dice.between(1, 7) for wished, size in zip((height, width), sizes)]

    site.attribute("size", choose)


@recipe(ops.BlockRearrange)
def _blocks(site: Site) -> None:
    block = site.attribute("block", lambda dice: dice.pick((2, 1, 2, 3)))
    height, width, channels = (site.dice.between(1, 3) for _ in range(3))
    is_deep = issubclass(site.cls, ops.DepthToSpace)
    _image(site, (None, height, width, channels * block**2) if is_deep else (None, height * block, width * block, None))


@recipe(ops.SpaceToBatch, ops.BatchToSpace)
def _batches(site: Site) -> None:
    block = site.attribute("block", lambda dice: _pair(dice, (2, 1, 2, 3)))
    name = "pads" if issubclass(site.cls, ops.SpaceToBatch) else "crops"
    margins = site.attribute(name, lambda dice: [_pair(dice, (0, 0, 1, size)) for size in block])
    if name == "pads":
        _image(site, (None, *((site.size() + 2) * size - sum(pair) for size, pair in zip(block, margins)), None))
    else:
        _image(site, (site.dice.between(1, 2) * block[0] * block[1], site.size() + 2, site.size() + 2, None))
