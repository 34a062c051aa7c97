"""Rules that are wrong only at an extreme, and their right twins. test_gallery.py has the ordinary mistakes."""

import math

import numpy as np
import pytest

from nom import Const, analysis, each, ops, require
from nom.testing import check_rule
from support.gallery import Gallery

pytestmark = pytest.mark.usefixtures("no_shrinking")
GALLERY, NON_FINITE = Gallery(), Gallery()
both = GALLERY.both


def is_finite(x):
    return analysis.range_to_keep(x).is_finite


# Magnitudes


@both(lambda x: ops.Minimum(x, 1e6))
def huge_bound(wrong, x):
    require(x.dtype == "f32")
    return x if wrong else ops.Clip(x, max=1e6)


@both(lambda x, c: ops.Maximum(x, c))
def bound_that_only_the_guard_names(wrong, x, c: Const):
    require(c.value.max() <= (-1e30 if wrong else -math.inf) and x.dtype.is_float)
    return x


@both(ops.Clip)
def clip_to_half_precision(wrong, op):
    require(op.dtype == "f32" and op.min <= -65504 and op.max >= 65504)
    require(wrong or -op.min == op.max == math.inf)
    return op.x


@both(ops.Floor)
def floor_through_integers(wrong, op):
    require(op.dtype == "f32")
    whole = ops.Cast(ops.Cast(op.x, "i32"), "f32")
    floor = whole - ops.Cast(whole > op.x, "f32")
    return floor if wrong else ops.Where(abs(op.x) < 2**23, floor, op.x)


@both(lambda x: ops.Cast(ops.Cast(x, "f64"), "i64"))
def integers_through_f64(wrong, x):
    require(x.dtype == ("i64" if wrong else "i32"))
    return ops.Cast(x, "i64") if x.dtype == "i32" else x


@both(lambda x: abs(x) < 1e-20)
def minute_is_not_zero(wrong, x):
    require(x.dtype == "f32")
    return ops.Equal(x, 0) if wrong else ops.And(x < 1e-20, x > -1e-20)


@both(ops.Abs)
def magnitude_by_squaring(wrong, op):
    require(op.dtype == "f32")
    return ops.Sqrt(op.x * op.x) if wrong else ops.Maximum(op.x, -op.x)


# Open sizes that differ when the graph runs


def alike(wrong, x, y):
    fixed = [[size if isinstance(size, int) else None for size in each.shape] for each in (x, y)]
    return fixed[0] == fixed[1] if wrong else x.shape == y.shape


@both(lambda x, y, axes: ops.ReduceSum(x + y, axes), exact=False)
def sum_of_sums(wrong, x, y, axes):
    require(alike(wrong, x, y))
    return ops.ReduceSum(x, axes) + ops.ReduceSum(y, axes)


@both(lambda x, y, axis: ops.CumSum(x - y, axis), exact=False)
def running_sums(wrong, x, y, axis):
    require(alike(wrong, x, y))
    return ops.CumSum(x, axis) - ops.CumSum(y, axis)


@both(lambda x, y, ranges: ops.Slice(x * y, ranges))
def slice_of_product(wrong, x, y, ranges):
    require(alike(wrong, x, y))
    return ops.Slice(x, ranges) * ops.Slice(y, ranges)


@both(lambda x, y, w: (x + y) @ w, exact=False)
def product_of_sum(wrong, x, y, w):
    require(alike(wrong, x, y) and is_finite(x) and is_finite(y) and is_finite(w))
    return x @ w + y @ w


@both(lambda x, y, pads: ops.Pad(x + y, pads))
def pad_of_sum(wrong, x, y, pads):
    require(alike(wrong, x, y))
    return ops.Pad(x, pads) + ops.Pad(y, pads)


# A size of 0


def has_elements(x):
    return not analysis.may_be_empty(x)


@both(lambda x, axes: ops.ReduceMax(ops.Relu(x), axes))
def maximum_of_nothing(wrong, x, axes):
    require(wrong or has_elements(x))
    return ops.Relu(ops.ReduceMax(x, axes))


@both(lambda add, x, axes: ops.ReduceMean(add.bind(x + 1), axes), exact=False)
def mean_of_nothing(wrong, add, x, axes):
    require(x.dtype.is_float and x.shape == add.shape)
    count = math.prod(x.dim(axis) for axis in axes)
    require(wrong or count)
    return ops.ReduceSum(x, axes) / max(count, 1) + 1


@both(lambda x: ops.ReduceSum(ops.Softmax(x), (-1,)), exact=False)
def softmax_sums_to_one(wrong, x):
    require(is_finite(x) and (wrong or has_elements(x)))
    return np.ones(x.static_shape[:-1], x.dtype.numpy)


@both(lambda x, y, axes: ops.ReduceAny(ops.Or(x, y), axes))
def any_of_nothing(wrong, x, y, axes):
    require(y.rank == 0 and (wrong or has_elements(x)))
    return ops.Or(ops.ReduceAny(x, axes), y)


@both(lambda x, y, ranges: ops.Slice(ops.Concat([x, y], 0), ranges))
def first_row_of_a_cache(wrong, x, y, ranges):
    require(ranges[0] == (0, 1, 1) and x.shape[1:] == y.shape[1:] and x.shape[0] != 0 and (wrong or has_elements(x)))
    return ops.Slice(x, ranges)


# High ranks behind a guard


@both(lambda x, p, q: ops.Transpose(ops.Transpose(x, p), q))
def five_axes(wrong, x, p, q):
    require(p[:1] == q[:1] == (0,))
    return ops.Transpose(x, [q[i] for i in p] if wrong and x.rank == 5 else [p[i] for i in q])


@both(lambda a, b: a @ b)
def batches_of_batches(wrong, a, b):
    require(a.rank == b.rank == 5 and a.dim(0) > 1 and a.shape[:3] == b.shape[:3])
    flat = [ops.Reshape(x, (math.prod(x.static_shape[:3]), *x.shape[3:])) for x in (a, b[::-1] if wrong else b)]
    return ops.Reshape(flat[0] @ flat[1], (*a.shape[:4], b.dim(4)))


@both(lambda x, axes: ops.ReduceMax(x, axes, True))
def volume_of_an_image(wrong, x, axes):
    require(x.rank >= 4 and axes == tuple(range(2, x.rank)) and x.dtype == "f32")
    flat = ops.Reshape(x, (*x.static_shape[:2], math.prod(x.static_shape[2:])))
    count = x.dim(2) * x.dim(3) if wrong else flat.dim(2)
    require(count)
    return ops.Reshape(ops.ReduceMax(flat[..., :count], (2,)), (*x.shape[:2], *[1] * len(axes)))


@both(lambda x, p, axis: ops.Softmax(ops.Transpose(x, p), axis))
def axis_counted_from_four(wrong, x, p, axis):
    require(x.rank >= 4 and p[0] == 0)
    return ops.Transpose(ops.Softmax(x, p[axis + (4 if wrong else x.rank)]), p)


@both(lambda x, w, b: ops.FullyConnected(x, w) + b)
def bias_of_a_deep_tensor(wrong, x, w, b: Const):
    if x.rank != 5 or b.shape != w.shape[:1] or not x.dtype.is_integer:
        return None
    return ops.FullyConnected(x, w, b.value[::-1] if wrong else b)


@both(lambda x, axis: ops.ArgMax(ops.CumSum(x, axis), axis))
def one_axis_in_two_spellings(wrong, x, axis):
    require(x.rank > 3 and x.dtype == "i32")
    return ops.ArgMax(-ops.CumSum(-x, min(axis % x.rank, 3) if wrong else axis), axis)


# Quantised tensors behind a guard


@both(ops.Relu, quantized=True)
def relu_at_the_lowest_zero_point(wrong, op):
    require(op.x.quantization and op.x.type == op.type and op.dtype == "i8")
    require(op.quantization.zero_point[0] in ((-128, -127) if wrong else (-128,)))
    return op.x


@both(lambda op: op.where(lambda op: op.x.quantization), quantized=True)
def requantizing_to_the_same_scale(wrong, op: ops.Quantize):
    old, new = op.x.quantization, op.quantization
    require(op.dtype == op.x.dtype and old.scale == new.scale and (wrong or old.zero_point == new.zero_point))
    return ops.Reinterpret(op.x, type=op.type)


@both(lambda a, b: ops.Less(a, b), quantized=True)
def comparing_stored_values(wrong, a, b):
    require(a.quantization and b.quantization and a.dtype == b.dtype == "u8")
    require(a.quantization.zero_point == b.quantization.zero_point and (wrong or a.quantization == b.quantization))
    return ops.Less(*(ops.Reinterpret(x, type=x.type.with_dtype(x.dtype)) for x in (a, b)))


@both(lambda op, x: op.bind(ops.Neg(ops.Neg(x))), quantized=True)
def negation_saturates(wrong, op, x):
    require(x.quantization and x.type == op.x.type == op.type and x.quantization.zero_point == (0,) and x.dtype == "i8")
    return x if wrong else ops.Maximum(x, -127 * np.float32(x.quantization.scale[0]), type=x.type)


@both(lambda xs, axis: ops.Concat(each(ops.Dequantize(xs), count=2), axis), quantized=True)
def joining_before_dequantizing(wrong, xs, axis):
    a, b = (x.quantization for x in xs)
    require(a and b and not a.per_channel and xs[0].dtype == xs[1].dtype and a.scale == b.scale and (wrong or a == b))
    return ops.Dequantize(ops.Concat(xs, axis))


# Infinity and NaN. The right twin has the guard that the warning names.


@NON_FINITE.both(lambda x: x * 0)
def times_zero(wrong, x):
    require(wrong or is_finite(x))
    return ops.ZerosLike(x)


@NON_FINITE.both(lambda x: ops.Equal(x, x))
def equal_to_itself(wrong, x):
    require(wrong or is_finite(x))
    return np.ones(x.static_shape, bool)


_COMPUTED = "graph(%a: f32[8], %b: f32[8]) { return Not(Less(Neg(%a), Neg(%b))) }"


@NON_FINITE.both(lambda a, b: ops.Not(a < b), examples=[_COMPUTED])
def not_less(wrong, a, b):
    require(wrong or (is_finite(a) and is_finite(b)))
    return a >= b


@NON_FINITE.both(ops.Relu)
def relu_by_choosing(wrong, op):
    return ops.Where(op.x > 0, op.x, 0) if wrong else ops.Where(op.x < 0, 0, op.x)


@NON_FINITE.both(lambda c, x: ops.Where(c, x, 0))
def mask_by_multiplying(wrong, c, x):
    require(x.dtype.is_float and (wrong or is_finite(x)))
    return ops.Cast(c, x.dtype) * x


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", [*GALLERY, *NON_FINITE])
@pytest.mark.sweep
def test_the_right_version_passes(name):
    check_rule((GALLERY | NON_FINITE)[name](False), max_examples=12)


@pytest.mark.parametrize("name", GALLERY)
@pytest.mark.sweep
def test_the_wrong_version_is_caught(name):
    with pytest.raises(AssertionError, match=r"is wrong: (.* was .* and is now|the rewritten graph does not run)"):
        check_rule(GALLERY[name](True))


@pytest.mark.parametrize("name", NON_FINITE)
def test_a_rule_for_finite_values_gets_a_warning_or_fails_on_request(name):
    with pytest.warns(UserWarning, match=r"only for finite values.*range_to_keep"):
        check_rule(NON_FINITE[name](True), max_examples=20)
    with pytest.raises(AssertionError, match="range_to_keep"):
        check_rule(NON_FINITE[name](True), non_finite=True)
