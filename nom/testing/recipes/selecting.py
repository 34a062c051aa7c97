"""Recipes for operators that are steered by values: indices, sizes and conditions."""

from __future__ import annotations

from collections.abc import Sequence

from nom import ops
from nom.formats.onnx.operator import OnnxOperator
from nom.ir.control_flow import If, While
from nom.ir.generic import GenericOperator
from nom.ir.graph import Graph
from nom.ir.types import DType
from nom.ir.value import Tensor
from nom.ops.broadcasting import BOOLS, NUMBERS
from nom.testing.dice import Unbuildable
from nom.testing.recipes.base import any_axis, broadcastable, recipe, with_axis
from nom.testing.recipes.rearranging import regrouped
from nom.testing.site import Site, Wish, like

_I32, _F32 = frozenset({DType.i32}), frozenset({DType.f32})
_INDICES = frozenset({DType.i32, DType.i64})


def _indices(site: Site, shape: Sequence[int | None], rows: int, wraps: bool = True) -> Tensor:
    if not rows:
        raise Unbuildable("an empty table has no indices")
    lowest = -rows if wraps and site.dice.one_in(2) else 0
    dtypes = frozenset({DType.i16}) if site.dice.one_in(12) else _INDICES
    return site.operand("indices", Wish(dtypes, tuple(shape), (lowest, rows - 1), parameter=site.dice.one_in(2)))


def _table(site: Site) -> Tensor:
    return site.operand("x", site.passing(with_axis(site) if "axis" in site.cls.schema.defaults else None))


@recipe(ops.Gather)
def _gather(site: Site) -> None:
    x = _table(site)
    axis = any_axis(site, x.rank)
    shapes: list[list[int | None]] = [[], [None], [site.wanted(x.rank)[axis] or x.dim(axis)], [None, None]]
    _indices(site, site.dice.pick(shapes), x.dim(axis), site.attribute("wraps"))


@recipe(ops.GatherElements)
def _gather_elements(site: Site) -> None:
    x = _table(site)
    axis = any_axis(site, x.rank)
    shape = [site.dice.between(1, size) if site.dice.one_in(4) else size for size in x.static_shape]
    _indices(site, [*shape[:axis], None, *shape[axis + 1 :]], x.dim(axis))


@recipe(ops.GatherND)
def _gather_nd(site: Site) -> None:
    shape = _table(site).static_shape
    batch = site.attribute("batch_dims", lambda dice: dice.below(2) * (len(shape) > 1))
    used = site.dice.between(1, len(shape) - batch)
    _indices(site, [*shape[:batch], *[None] * site.dice.below(3), used], min(shape[batch : batch + used]))


@recipe(ops.ScatterND)
def _scatter_nd(site: Site) -> None:
    x = site.operand("x", site.passing(site.wish.shape, NUMBERS))
    reduction = site.attribute("reduction", lambda dice: dice.pick((None, None, "add", "mul", "max", "min")))
    used, count = site.dice.between(1, x.rank), site.size() if reduction else 1  # repeats are undefined without one
    indices = _indices(site, [count, used], min(x.static_shape[:used]))
    site.operand("updates", like(x, indices.static_shape[:-1] + x.static_shape[used:]))


@recipe(ops.TopK)
def _top_k(site: Site) -> None:
    x = site.operand("x", site.passing(site.wish.shape, NUMBERS))
    site.attribute("k", lambda dice: dice.between(1, x.dim(-1)))


@recipe(ops.Shape)
def _shape(site: Site) -> None:
    site.operand("x", Wish(shape=(None,) * count if (count := site.wanted(1)[0]) else None))
    site.attribute("to", lambda dice: site.builder.dtype(site.wish.dtypes & _INDICES or _INDICES, dice))


def _holding(site: Site, name: str, value: Sequence[int] | int, dtypes: frozenset[DType] = _INDICES) -> Tensor:
    numbers = [value] if isinstance(value, int) else value
    bounds = min(numbers, default=0), max(numbers, default=0)
    shape = () if isinstance(value, int) else (len(value),)
    return site.operand(name, Wish(dtypes, shape, bounds, parameter=True, value=value))


@recipe(ops.DynamicReshape)
def _dynamic_reshape(site: Site) -> None:
    sizes = regrouped(_table(site).static_shape, site.dice)
    open_axis = site.dice.below(2 * len(sizes) + 1) - len(sizes) - 1
    _holding(site, "sizes", [-1 if axis == open_axis else size for axis, size in enumerate(sizes)])


@recipe(ops.DynamicBroadcast)
def _dynamic_broadcast(site: Site) -> None:
    shape = broadcastable(site, _table(site).static_shape, may_grow=True)
    _holding(site, "sizes", site.builder.shape(shape, site.dice.part("target")))


@recipe(ops.DynamicSlice)
def _dynamic_slice(site: Site) -> None:
    shape = _table(site).static_shape
    starts = [site.dice.below(size) for size in shape]
    sizes = [site.dice.between(0, size - start) or -1 for size, start in zip(shape, starts)]
    _holding(site, "sizes", sizes, like(_holding(site, "starts", starts), None).dtypes)


@recipe(ops.DynamicUpdateSlice)
def _dynamic_update_slice(site: Site) -> None:
    x = _table(site)
    site.operand("update", like(x, [site.dice.between(min(size, 1), size) for size in x.static_shape]))
    _holding(site, "starts", [site.dice.between(-1, size) for size in x.static_shape])


@recipe(ops.ExtendCache)
def _extend_cache(site: Site) -> None:
    past = site.operand("past", site.passing([None] * 4))
    batch, heads, held, features = past.static_shape
    count = site.operand("fresh", like(past, [batch, heads, None, features])).dim(2)
    site.operand("starts", Wish(frozenset([DType.i32]), (batch, 1), (0, held)))
    _holding(site, "capacity", [held + count], frozenset([DType.i32]))


@recipe(ops.DynamicTopK)
def _dynamic_top_k(site: Site) -> None:
    x = site.operand("x", site.passing(site.wish.shape, NUMBERS))
    _holding(site, "k", site.dice.between(1, x.dim(-1)), _I32)


@recipe(ops.NonZero)
def _non_zero(site: Site) -> None:
    site.operand("x", Wish(BOOLS, (None,) * site.dice.between(1, 3)))


@recipe(ops.SegmentReduce)
def _segment_reduce(site: Site) -> None:
    x = site.operand("x", site.passing((None,) * site.dice.between(1, 3), _INDICES | _F32))
    site.attribute("reduction", lambda dice: dice.pick(("add", "mul", "max", "min")))
    _holding(site, "count", count := site.size(), _I32)
    site.operand("ids", Wish(_I32, x.static_shape[:1], (-1, count - 1), parameter=site.dice.one_in(3)))


@recipe(ops.NonMaxSuppression)
def _non_max_suppression(site: Site) -> None:
    batch, count, _ = site.operand("boxes", Wish(_F32, (None, None, 4))).static_shape
    site.operand("scores", Wish(_F32, (batch, None, count)))
    _holding(site, "limit", site.dice.pick((3, 100, 1, 0)), _I32)
    site.operand("overlap", Wish(_F32, (), (0, 1), parameter=True, value=site.dice.pick((0.3, 0.0, 0.1))))
    site.optional("threshold", Wish(_F32, (), parameter=True))
    site.attribute("centered", lambda dice: dice.one_in(2))


@recipe(ops.KeepBestBoxes)
def _keep_best_boxes(site: Site) -> None:
    count = site.operand("boxes", Wish(_F32, (None, 4))).dim(0)
    site.operand("scores", Wish(_F32, (count,)))
    _holding(site, "limit", site.size(), _I32)
    site.operand("overlap", Wish(_F32, (), (0, 1), parameter=True, value=0.2))
    site.operand("threshold", Wish(_F32, (), parameter=True))


@recipe(ops.Range)
def _range(site: Site) -> None:
    start, delta = site.dice.pick((0, 1, 0, -2)), site.dice.pick((1, 2, 1, -1))
    first = _holding(site, "start", start, site.passing(None, _INDICES | {DType.f32}).dtypes)
    _holding(site, "limit", start + delta * site.size(), like(first, None).dtypes)
    _holding(site, "delta", delta, like(first, None).dtypes)


def _body(name: str, values: Sequence[Tensor]) -> tuple[Graph, list[Tensor]]:
    graph = Graph(name)
    return graph, [graph.input(f"v{place}", value.type) for place, value in enumerate(values)]


@recipe(GenericOperator)
def _generic(site: Site) -> None:
    values = site.operands("values", lambda got: like(got[0], got[0].static_shape) if got else site.wish)
    site.arguments |= {"type": values[0].type, "name": site.dice.pick(site.builder.scope.hints.words or ("Custom",))}


@recipe(OnnxOperator)
def _node(site: Site) -> None:
    floats = frozenset({DType.f32})
    site.operands("values", lambda got: like(got[0], got[0].static_shape) if got else site.passing(None, floats))
    site.arguments["op_type"] = site.dice.pick(("Sum", "Mean", "Max"))


@recipe(If)
def _if(site: Site) -> None:
    site.operand("condition", Wish(BOOLS, (), parameter=site.dice.one_in(2)))
    values = site.operands("values", lambda earlier: site.passing(site.wish.shape, NUMBERS))
    for name, step in (("then_branch", 1), ("else_branch", 2)):
        site.arguments[name], inputs = _body(name, values)
        for tensor in inputs[: 1 + len(inputs) // 2]:
            site.arguments[name].output(tensor + step)


@recipe(While)
def _while(site: Site) -> None:
    counter = Wish(frozenset({DType.i32}), (), (0, 4), parameter=site.dice.one_in(2))
    values = site.operands("values", lambda earlier: site.passing(None, NUMBERS) if earlier else counter)
    site.arguments["condition"], inputs = _body("condition", values)
    site.arguments["condition"].output(ops.Less(inputs[0], 3))
    site.arguments["body"], inputs = _body("body", values)
    for place, tensor in enumerate(inputs):
        site.arguments["body"].output(tensor if place and site.dice.one_in(3) else tensor + 1)
