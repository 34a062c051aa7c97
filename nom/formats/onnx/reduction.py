"""Reductions, scans and selections along axes."""

from __future__ import annotations

from collections.abc import Callable

from nom import ops
from nom.errors import UnsupportedError
from nom.formats.onnx.build import cast, concat, largest_number, move_axis, positions, squeeze, unsqueeze
from nom.formats.onnx.folding import constant_value
from nom.formats.onnx.node import OnnxNode, Result, converts
from nom.ir.dims import normalize_axes
from nom.ir.operator import as_tensor
from nom.ir.types import DType
from nom.ir.value import Tensor, TensorLike
from nom.ops.normalization import in_full_precision
from nom.ops.sizes import size_vector


def _log_sum_exp(x: Tensor, axes: tuple[int, ...], keepdims: bool) -> TensorLike:
    peak = ops.ReduceMax(x, axes, True)
    shift = ops.Where(ops.LessOrEqual(ops.Abs(peak), largest_number(x.dtype)), peak, 0)
    total = ops.Log(ops.ReduceSum(ops.Exp(x - shift), axes, True)) + shift
    return total if keepdims else squeeze(total, *axes)


def _in_floats(reduce: Callable[..., TensorLike]) -> Callable[..., Result]:
    def apply(x: Tensor, *where: object) -> Result:
        if x.dtype.is_float:
            return in_full_precision(x, lambda x: reduce(x, *where))
        return cast(reduce(cast(x, DType.f64), *where), x.dtype)

    return apply


_REDUCTIONS: dict[str, Callable[..., Result]] = {
    "ReduceSum": ops.ReduceSum,
    "ReduceMean": ops.ReduceMean,
    "ReduceProd": ops.ReduceProd,
    "ReduceMax": lambda x, *where: (ops.ReduceAny if x.dtype is DType.bool else ops.ReduceMax)(x, *where),
    "ReduceMin": lambda x, *where: (ops.ReduceAll if x.dtype is DType.bool else ops.ReduceMin)(x, *where),
    "ReduceL1": lambda x, *where: ops.ReduceSum(ops.Abs(x), *where),
    "ReduceL2": _in_floats(lambda x, *where: ops.Sqrt(ops.ReduceSum(x * x, *where))),
    "ReduceSumSquare": lambda x, *where: ops.ReduceSum(x * x, *where),
    "ReduceLogSum": _in_floats(lambda x, *where: ops.Log(ops.ReduceSum(x, *where))),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
}


@converts(*_REDUCTIONS)
def reduce(node: OnnxNode) -> Result:
    x, given = node[0], node.optional(1)
    axes = [] if given is not None and given.type.size == 0 else node.ints(1, "axes")
    everything = () if node.get("noop_with_empty_axes", 0) else range(x.rank)
    return _REDUCTIONS[node.op_type](x, normalize_axes(axes or everything, x.rank), bool(node.get("keepdims", 1)))


@converts("ArgMax", "ArgMin")
def arg_reduce(node: OnnxNode) -> Result:
    x, axis, cls = node[0], node.get("axis", 0), ops.ArgMax if node.op_type == "ArgMax" else ops.ArgMin
    if node.get("select_last_index", 0):
        size = ops.sizes_of(x)[axis]
        count = size if isinstance(size, int) else cast(squeeze(size, 0), DType.i64)
        index = ((count - 1) - cls(ops.slice_axis(x, axis, None, None, -1), axis)).result
    else:
        index = cls(x, axis).result
    return unsqueeze(index, axis) if node.get("keepdims", 1) else index


@converts("CumSum")
def cumulative_sum(node: OnnxNode) -> Result:
    return ops.CumSum(node[0], node.number(1, "axis"), bool(node.get("exclusive", 0)), bool(node.get("reverse", 0)))


@converts("CumProd")
def cumulative_product(node: OnnxNode) -> Result:
    """By doubling: after each step, an element holds the product of twice as many."""
    x, axis, reverse = node[0], node.number(1, "axis"), node.get("reverse", 0)

    def shifted(x: Tensor, by: int) -> Tensor:
        kept = ops.slice_axis(x, axis, by, None) if reverse else ops.slice_axis(x, axis, 0, -by)
        return ops.pad_axis(kept, axis, 0 if reverse else by, by if reverse else 0, 1)

    x = shifted(x, 1) if node.get("exclusive", 0) and x.dim(axis) else x
    for step in range(max(x.dim(axis) - 1, 0).bit_length()):
        x = (x * shifted(x, 2**step)).result
    return x


def _reversed_order(x: Tensor) -> Tensor:
    return (-x if x.dtype.is_float else ops.BitwiseNot(x)).result


@converts("TopK")
def top_k(node: OnnxNode) -> list[Result]:
    node.ignore("sorted")
    axis, ordered = node.get("axis", -1), as_tensor if node.get("largest", 1) else _reversed_order
    x = ordered(move_axis(node[0], axis, -1))
    if node.optional(1) is not None and constant_value(node[1]) is None:
        values, indices = ops.DynamicTopK(x, cast(ops.reshape(node[1], ()), DType.i32)).results
    else:
        values, indices = ops.TopK(x, node.number(1, "k")).results
    return [move_axis(ordered(values), -1, axis), cast(move_axis(indices, -1, axis), DType.i64)]


def _rising_order(x: Tensor) -> Tensor:
    return ops.DynamicTopK(_reversed_order(x), ops.reshape(size_vector(ops.sizes_of(x)), ())).results[1]


@converts("Unique")
def unique(node: OnnxNode) -> list[Result]:
    """Sort, and find where each run of equal elements starts."""
    if node.get("axis", None) is not None and node[0].rank != 1:
        raise UnsupportedError("it compares whole slices")

    def take(x: TensorLike, indices: TensorLike) -> Tensor:
        return ops.Gather(x, indices, wraps=False).result

    def inverse(order: Tensor, values: TensorLike) -> Tensor:
        return ops.SegmentReduce(values, order, ops.reshape(size_vector(ops.sizes_of(order)), ())).result

    order = _rising_order(x := ops.reshape(node[0], [-1]))
    rising, places = take(x, order), positions(size := ops.sizes_of(x)[0])
    is_first = ops.Or(ops.NotEqual(rising, take(rising, places - ops.Minimum(places, 1))), ops.Equal(places, 0))
    starts = cast(ops.reshape(ops.NonZero(is_first), [-1]), DType.i32)
    counts = (ops.slice_axis(concat([starts, size_vector([size])], 0), 0, 1, None) - starts).result
    firsts, groups = take(order, starts), inverse(order, ops.CumSum(cast(is_first, DType.i32)) - 1)
    if not node.get("sorted", 1):
        met = _rising_order(firsts)
        firsts, counts = take(firsts, met), take(counts, met)
        groups = take(inverse(met, positions(ops.sizes_of(met)[0])), groups)
    return [take(x, firsts), *(cast(each, DType.i64) for each in (firsts, groups, counts))]
