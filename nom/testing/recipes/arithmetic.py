"""Recipes for element-wise operators, products, reductions and normalisations."""

from __future__ import annotations

import math

from nom import ops
from nom.ir import dims
from nom.ir.kinds import NNLayout
from nom.ir.types import DType
from nom.ops.broadcasting import BOOLS, FLOATS, NUMBERS
from nom.testing import data
from nom.testing.recipes.base import any_axis, broadcastable, rank_for, recipe, some_axes, with_axis
from nom.testing.site import FREE, Site, Wish, like


@recipe(ops.Elementwise)
def _elementwise(site: Site) -> None:
    cls: type[ops.Elementwise] = site.cls  # type: ignore[assignment]
    allowed = FREE.dtypes if issubclass(cls, ops.Where) else cls.dtypes & FREE.dtypes
    dtypes = allowed if cls.gives_bool else site.passing(None, allowed).dtypes
    shape: tuple[int, ...] | None = None
    for name in site.by_constraint(list(site.slots)):
        wish = Wish(BOOLS if name == "condition" else dtypes, site.wish.shape)
        if shape is not None:
            is_same = site.is_computed(name) and not site.dice.one_in(3)
            wish = wish._replace(shape=shape if is_same else broadcastable(site, shape, site.wish.shape is None))
        if issubclass(cls, ops.BitShift) and name == "b":
            wish = wish._replace(bounds=(0, 7))
        if tensor := site.optional(name, wish):
            shape = dims.broadcast(shape or (), tensor.static_shape)  # type: ignore[assignment]
            dtypes = dtypes if name == "condition" else like(tensor, None).dtypes


@recipe(ops.Clip)
def _clip(site: Site) -> None:
    _elementwise(site)
    named = site.builder.scope.hints.numbers
    site.attribute("min", lambda dice: float(dice.pick((0, -math.inf, 0, -1, 0, 1, -2.5, 7, *named))))
    site.attribute("max", lambda dice: float(dice.pick((6, math.inf, 1, 6, 1, 0, 2.5, -3, *named))))


@recipe(ops.Cast)
def _cast(site: Site) -> None:
    site.operand("x", Wish(shape=site.wish.shape))
    usual = [DType[name] for name in ("f32", "i32", "i64", "f32", "f16", "bool", "u8", "f64", "i8", "i32", "i16")]
    site.attribute("to", lambda dice: dice.pick([dtype for dtype in usual if dtype in site.wish.dtypes] or usual))


@recipe(ops.Quantize)
def _quantize(site: Site) -> None:
    is_stored = site.builder.scope.quantized and site.dice.one_in(2)
    x = site.operand("x", Wish(frozenset({DType.f32}), site.wish.shape, quantized=is_stored))
    site.arguments["type"] = site.builder.quantized(x.type, site.dice)


@recipe(ops.Dequantize)
def _dequantize(site: Site) -> None:
    is_half = not site.builder.scope.quantized or site.dice.one_in(5)
    dtypes = frozenset({DType.f16 if is_half else DType.f32})
    site.operand("x", Wish(dtypes, site.wish.shape, quantized=not is_half, channel_axis=0))


@recipe(ops.Lookup)
def _lookup(site: Site) -> None:
    count, width = site.wanted(2)
    table = site.operand("table", Wish(frozenset({DType.f32}), (4, width), quantized=True, channel_axis=0))
    site.operand("indices", Wish(frozenset({DType.i32}), (count,), (0, table.dim(0) - 1)))


@recipe(ops.QuantizeLinear, ops.DequantizeLinear)
def _linear_quantization(site: Site) -> None:
    stored = [DType.i8, DType.u8]
    is_real = issubclass(site.cls, ops.QuantizeLinear)
    x = site.operand("x", Wish(frozenset([DType.f32] if is_real else stored), site.wish.shape))
    parameter = Wish(frozenset({DType.f32}), broadcastable(site, x.static_shape), (0.02, 2), parameter=True)
    site.operand("scale", parameter)
    site.operand("zero_point", parameter._replace(shape=(), value=site.dice.pick((0, 3, 100))))
    if is_real:
        site.attribute("to", lambda dice: dice.pick([dtype for dtype in stored if dtype in site.wish.dtypes] or stored))


@recipe(ops.Reinterpret)
def _reinterpret(site: Site) -> None:
    is_quantized = site.builder.scope.quantized and site.dice.one_in(2)
    x = site.operand("x", Wish(frozenset({DType.i8, DType.u8}), site.wish.shape, quantized=is_quantized))
    if site.builder.scope.quantized and site.dice.below(3):
        site.arguments["type"] = x.type.with_dtype(x.dtype, site.builder.quantization(x.dtype, site.dice))


@recipe(ops.MatMul)
def _matmul(site: Site) -> None:
    *batch, rows, columns = site.wanted(
        max(len(site.wish.shape or ()), 2) if site.wish.shape else site.dice.between(2, 4)
    )
    flips_a, flips_b = site.attribute("transpose_a"), site.attribute("transpose_b")
    if site.by_constraint(["a", "b"])[0] == "a":
        a = site.operand("a", site.passing([*batch, *((None, rows) if flips_a else (rows, None))], NUMBERS))
        inner, others = a.dim(-2 if flips_a else -1), broadcastable(site, a.static_shape[:-2], site.wish.shape is None)
        site.operand("b", like(a, [*others, *((columns, inner) if flips_b else (inner, columns))]))
    else:
        b = site.operand("b", site.passing([*batch, *((columns, None) if flips_b else (None, columns))], NUMBERS))
        inner, others = b.dim(-1 if flips_b else -2), broadcastable(site, b.static_shape[:-2], site.wish.shape is None)
        site.operand("a", like(b, [*others, *((inner, rows) if flips_a else (rows, inner))]))


@recipe(ops.FullyConnected)
def _fully_connected(site: Site) -> None:
    *batch, outputs = site.wanted(len(site.wish.shape or ()) or site.dice.pick((2, 1, 2, 3, 4)))
    x = site.operand("x", site.passing([*batch, None], NUMBERS))
    weight = site.operand("weight", like(x, [outputs, x.dim(-1)], parameter=True, channel_axis=0))
    site.optional("bias", like(x, [weight.dim(0)], parameter=True))


@recipe(ops.Reduce)
def _reduce(site: Site) -> None:
    fixed, keeps, wished = site.fixed("axes"), site.attribute("keepdims"), site.wish.shape
    shape: list[int | None] | None = None if fixed is None else [None] * rank_for(site, fixed)
    axes = None
    if wished is not None and keeps:
        ones = [axis for axis, size in enumerate(wished) if size in (1, None)]
        axes = fixed if fixed is not None and None not in fixed else some_axes(site.dice, ones, fixed and len(fixed))
        shape = [None if {axis, axis - len(wished)} & {*axes} else size for axis, size in enumerate(wished)]
    elif wished is not None:
        rank, kept = len(wished) + (site.dice.between(1, 2) if fixed is None else len(fixed)), iter(wished)
        axes = some_axes(site.dice, range(rank), rank - len(wished)) if fixed is None or None in fixed else fixed
        shape = [None if {axis, axis - rank} & {*axes} else next(kept, None) for axis in range(rank)]
    x = site.operand("x", site.passing(shape, site.cls.dtypes))  # type: ignore[attr-defined]
    is_granted = axes is not None and x.rank == len(shape or ())
    site.attribute("axes", lambda dice: axes if is_granted else some_axes(dice, range(x.rank), fixed and len(fixed)))


@recipe(ops.ArgReduce)
def _arg_reduce(site: Site) -> None:
    shape = with_axis(site) if site.wish.shape is None else (*site.wish.shape, None)
    any_axis(site, site.operand("x", Wish(NUMBERS, shape)).rank)
    site.attribute("to", lambda dice: dice.pick((DType.i64, DType.i32)))


@recipe(ops.AlongAxis)
def _along_axis(site: Site) -> None:
    dtypes = NUMBERS if issubclass(site.cls, ops.CumSum) else FLOATS
    any_axis(site, site.operand("x", site.passing(with_axis(site), dtypes)).rank)


@recipe(ops.ChannelNorm, ops.LastAxisNorm)
def _norm(site: Site) -> None:
    is_last = issubclass(site.cls, ops.LastAxisNorm)
    shape = site.wish.shape or [None] * site.dice.pick((1, 2, 3, 4) if is_last else (2, 4, 4, 3))
    x = site.operand("x", site.passing(shape, FLOATS))
    if not is_last:
        layouts = (NNLayout.NCHW, NNLayout.NHWC) + (x.layout,) * 4 * (x.layout is not NNLayout.Undefined)
        is_last = site.attribute("layout", lambda dice: dice.pick(layouts)) is NNLayout.NHWC
    for name in list(site.slots)[1:]:
        bounds = data.POSITIVE if name == "variance" else data.ANYWHERE
        site.optional(name, like(x, [x.dim(-1 if is_last else 1)], parameter=True, bounds=bounds))


@recipe(ops.Attention)
def _attention(site: Site) -> None:
    *batch, positions, features = site.wanted(len(site.wish.shape or ()) or site.dice.between(2, 4))
    query = site.operand("query", site.passing([*batch, positions, None], FLOATS))
    heads = query.static_shape[:-2]
    shared = broadcastable(site, heads) if site.dice.one_in(4) else heads
    key = site.operand("key", like(query, [*shared, None, query.dim(-1)]))
    site.operand("value", like(query, [*shared, key.dim(-2), features]))
    site.optional("mask", like(query, broadcastable(site, [*heads, query.dim(-2), key.dim(-2)])))


@recipe(ops.RoPE)
def _rope(site: Site) -> None:
    *batch, features = site.wanted(len(site.wish.shape or ()) or site.dice.between(2, 4))
    x = site.operand("x", site.passing([*batch, features or 2 * site.size()], FLOATS))
    table = [*broadcastable(site, x.static_shape[:-1]), x.dim(-1)]
    for name in ("cos", "sin"):
        site.operand(name, like(x, table, parameter=True))
