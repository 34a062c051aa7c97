"""Each rule here comes in a right version, which must pass, and a subtly wrong one, which must be caught."""

import math

import numpy as np
import pytest

import nom
from nom import Const, NNLayout, each, ops, optional, require
from nom.testing import check_rule
from support.gallery import Gallery

pytestmark = pytest.mark.usefixtures("no_shrinking")
GALLERY = Gallery()
both = GALLERY.both


# Signs, domains and magnitudes


@both(lambda a, b: -(a - b))
def negated_difference(wrong, a, b):
    return a - b if wrong else b - a


@both(lambda x: ops.Sqrt(x * x))
def root_of_square(wrong, x):
    return x if wrong else abs(x)


@both(lambda x, c: ops.Relu(x * c))
def relu_commutes_with_scale(wrong, x, c: Const):
    require(x.dtype.is_float and (wrong or (c.value >= 0).all()))
    return ops.Relu(x) * c


@both(lambda a, b: ops.Sqrt(a) * ops.Sqrt(b), exact=False)
def product_of_roots(wrong, a, b):
    require(wrong or (isinstance(b, Const) and (b.value > 0).all()))
    return ops.Sqrt(a * b)


@both(ops.Softplus, exact=False)
def softplus_overflows(wrong, op):
    small = ops.Exp(-abs(op.x))
    tail = ops.Where(ops.Less(small, 1e-2), small * (1 - small * (0.5 - small / 3)), ops.Log(small + 1))
    return ops.Log(ops.Exp(op.x) + 1) if wrong else tail + ops.Relu(op.x)


@both(ops.Softmax, exact=False)
def softmax_overflows(wrong, op):
    x = op.x * op.beta
    powers = ops.Exp(x if wrong else x - ops.ReduceMax(x, [op.axis], True))
    return powers / ops.ReduceSum(powers, [op.axis], True)


@both(lambda a, b: ops.Exp(a) * ops.Exp(b), exact=False)
def product_of_powers(wrong, a, b):
    return ops.Exp(a * b if wrong else a + b)


@both(lambda x, a, b: (x + a) * b, exact=False)
def distribute(wrong, x, a: Const, b: Const):
    return x * b + (a.value if wrong else a.value * b.value)


@both(lambda x, a, b: (x + a) - b, exact=False)
def cancelling_constants(wrong, x, a: Const, b: Const):
    return x + (a.value - b.value) * (1.001 if wrong and x.dtype.is_float else 1)


@both(lambda x, c: x / c)
def rounding_marked_exact(wrong, x, c: Const):
    require(x.dtype.is_float and c.value.all() and (wrong or (np.abs(np.frexp(c.value)[0]) == 0.5).all()))
    return x * (1 / c.value)


@both(lambda x: x / x)
def zero_over_zero(wrong, x):
    require(wrong or x.dtype.is_integer)
    return np.ones(x.static_shape, x.dtype.numpy)


@both(lambda a, b: ops.Not(ops.Less(a, b)))
def ties(wrong, a, b):
    return (ops.Greater if wrong else ops.GreaterOrEqual)(a, b)


@both(lambda x: ops.Floor(x + 0.5))
def halves(wrong, x):
    return ops.Round(x) if wrong else -ops.Ceil(-0.5 - x)


@both(lambda x, c: x * c)
def only_the_first_element(wrong, x, c: Const):
    require(c.value.flat[0] == 1 if wrong else c.scalar == 1)
    return x


@both(lambda x, c: x * c, exact=False)
def a_constant_that_only_the_body_names(wrong, x, c: Const):
    require(c.scalar is not None and math.isclose(c.scalar, 0.044715, rel_tol=1e-6))
    return x / (22.3 if wrong else 22.36386)


# Integers


@both(lambda x, c: x / c, exact=False)
def integer_division(wrong, x, c: Const):
    require((wrong or x.dtype.is_float) and c.value.all())
    return x * (1 / c.value).astype(x.dtype.numpy)


@both(lambda a, b: a / b)
def truncation_is_not_flooring(wrong, a, b):
    require(a.dtype.is_integer if wrong else a.dtype == "u8")
    return ops.FloorDiv(a, b)


@both(lambda x, a, b: ops.Cast(ops.Cast(x, a), b))
def cast_through_f32(wrong, x, a, b):
    require(a == "f32" and x.dtype in (("i32", "i8") if wrong else ("i8",)) and b == x.dtype)
    return x


@both(ops.ReduceMin)
def lowest_integer(wrong, op):
    require(op.x.dtype == "i8")
    pivot = 0 if wrong else -1
    return pivot - ops.ReduceMax(pivot - op.x, op.axes, op.keepdims)


@both(lambda a, b: ops.Less(a, b))
def replacement_overflows(wrong, a, b):
    require(a.dtype == ("i32" if wrong else "f32"))
    return ops.Greater(b - a, 0)


# Attributes, axes and broadcasting


@both(ops.LeakyRelu)
def steep_slope(wrong, op):
    require(wrong or op.alpha <= 1)
    return ops.Maximum(op.x, op.x * op.alpha)


@both(lambda x, a, b, c, d: ops.Clip(ops.Clip(x, a, b), c, d))
def disjoint_clips(wrong, x, a, b, c, d):
    require(a <= b and c <= d and (wrong or a <= d) and c <= b)
    return ops.Clip(x, max(a, c), min(b, d) if wrong or a <= d else d) if a <= d else ops.Clip(x, b, b)


@both(lambda x, p, q: ops.Transpose(ops.Transpose(x, p), q))
def permutations_do_not_commute(wrong, x, p, q):
    return ops.Transpose(x, [q[i] for i in p] if wrong else [p[i] for i in q])


@both(lambda x, p, axis: ops.Softmax(ops.Transpose(x, p), axis))
def inverse_permutation(wrong, x, p, axis):
    return ops.Transpose(ops.Softmax(x, p.index(axis % x.rank) if wrong else p[axis]), p)


@both(lambda x, p, c: ops.Transpose(x, p) + c)
def broadcast_past_transpose(wrong, x, p, c: Const):
    require(c.rank <= x.rank and len(set(x.shape)) == 1 and {*c.shape} <= {1, *x.shape})
    full = c.value.reshape((1,) * (x.rank - c.rank) + c.shape)
    return ops.Transpose(x + (full if wrong else full.transpose(ops.inverse_permutation(p))), p)


@both(ops.Transpose)
def transpose_as_reshape(wrong, op):
    moved = [axis for axis in op.perm if op.x.shape[axis] != 1]
    require(moved == sorted(moved) or (wrong and len(moved) == 2))
    return ops.Reshape(op.x, op.static_shape)


@both(lambda x, c, axes: ops.ReduceSum(x * c, axes, True), exact=False)
def factor_out_of_sum(wrong, x, c: Const, axes):
    require(c.rank <= x.rank and c.type.size and (wrong or c.scalar is not None))
    require(np.broadcast_shapes(x.static_shape, c.shape) == x.shape)
    return ops.ReduceSum(x, axes, True) * c.value.flat[0]


@both(lambda x, a, b: ops.ReduceMax(ops.ReduceMax(x, a), b))
def axes_shift_when_dropped(wrong, x, a, b):
    kept = [axis for axis in range(x.rank) if axis not in a]
    return ops.ReduceMax(x, [*a, *(kept[::-1][i] if wrong else kept[i] for i in b)])


@both(lambda x, a, b: ops.Slice(ops.Slice(x, a), b))
def slice_steps(wrong, x, a, b):
    taken = [range(n)[slice(*first)][slice(*second)] for n, first, second in zip(x.static_shape, a, b)]
    require(all(part.step > 0 for part in taken))
    starts = [first[0] + second[0] if wrong else part.start for first, second, part in zip(a, b, taken)]
    return ops.Slice(x, [(at, at + len(part) * part.step, part.step) for at, part in zip(starts, taken)])


@both(lambda x, a, b, m, u, v: ops.Pad(ops.Pad(x, a, m, u), b, m, v))
def mirrored_pads_do_not_add(wrong, x, a, b, m, u, v):
    require(u == v and m in (("constant", "edge", "reflect") if wrong else ("constant", "edge")))
    return ops.Pad(x, np.add(a, b).astype(int), m, u)


@both(lambda a, b, c, i, j: ops.Concat([ops.Concat([a, b], i), c], j))
def concat_order(wrong, a, b, c, i, j):
    require(i == j)
    return ops.Concat([c, a, b] if wrong else [a, b, c], i)


@both(lambda xs, p, axis: ops.Concat(each(ops.Transpose(xs, p), same=[p]), axis))
def concat_of_transposes(wrong, xs, p, axis):
    return ops.Transpose(ops.Concat(xs[::-1] if wrong else xs, p[axis]), p)


@both(lambda x, axis, sizes: ops.Split(x, axis, sizes)[1] * 2)
def second_part(wrong, x, axis, sizes):
    start = sizes[1 if wrong else 0]
    return ops.slice_axis(x, axis, start, start + sizes[1]) * 2


@both(ops.Gather)
def negative_indices(wrong, op):
    require(isinstance(op.indices, Const) and op.indices.rank == 1 and op.indices.type.size == 1)
    start = op.indices.scalar
    start = abs(start) if wrong else start % op.x.dim(op.axis)
    return ops.slice_axis(op.x, op.axis, start, start + 1)


@both(lambda a, b: ops.Transpose(a @ b, (1, 0)))
def transposed_product(wrong, a, b):
    require(not wrong or a.shape == b.shape[::-1] == b.shape)
    return ops.MatMul(*((a, b) if wrong else (b, a)), True, True)


@both(lambda u, x, shape: u.bind(ops.Unary(ops.Reshape(x, shape))))
def family_member_with_attributes(wrong, u, x, shape):
    return ops.Reshape(type(u)(x) if wrong and not isinstance(u, ops.Cast) else u.replace(x=x), shape)


# Layers


@both(lambda conv, norm, s, b, m, v: norm.bind(ops.BatchNorm(conv, s, b, m, v)), exact=False)
def batch_norm_epsilon(wrong, conv: ops.Conv, norm, s: Const, b: Const, m: Const, v: Const):
    require(norm.layout is conv.layout)
    factor = s.value / np.sqrt(v.value + (1e-5 if wrong else norm.epsilon))
    bias = ((conv.bias or Const(m.value * 0)) - m) * factor + b
    return conv.replace(weight=conv.weight * factor.reshape(-1, 1, 1, 1), bias=bias)


@both(lambda conv, c: conv + c)
def bias_along_the_wrong_axis(wrong, conv: ops.Conv, c: Const):
    require(conv.bias is None and c.shape == (conv.shape[conv.channel_axis],))
    require(wrong or conv.layout is NNLayout.NHWC)
    return conv.replace(bias=c)


@both(lambda conv, x, pads, w, b: conv.bind(ops.Conv(ops.Pad(x, pads), w, optional(b))))
def asymmetric_padding(wrong, conv, x, pads, w, b):
    spatial = np.array([pads[axis] for axis in conv.spatial_axes])
    require(spatial.sum() == np.sum(pads))
    return conv.replace(x=x, pads=(spatial[:, ::-1] if wrong else spatial) + conv.explicit_pads)


@both(lambda pool, x, pads, value: pool.bind(ops.MaxPool(ops.Pad(x, pads, value=value))))
def zeros_win_a_maximum(wrong, pool, x, pads, value):
    spatial = np.array([pads[axis] for axis in pool.spatial_axes])
    require(spatial.sum() == np.sum(pads) and value == (0 if wrong else -math.inf))
    require((spatial + pool.explicit_pads < min(pool.kernel)).all())
    return pool.replace(x=x, pads=spatial + pool.explicit_pads)


@both(lambda conv, x, c, w: conv.bind(ops.Conv(x + c, w)), exact=False)
def shift_into_padded_conv(wrong, conv, x, c: Const, w: Const):
    require(c.rank == 0 and (wrong or not np.any(conv.explicit_pads)))
    return conv.replace(x=x, bias=w.value.sum((1, 2, 3)) * c.value)


@both(lambda conv, c: conv * c, exact=False, fused=True)
def scale_past_an_activation(wrong, conv: ops.FullyConnected, c: Const):
    require(
        c.rank == 0 and conv.result.consumers[0].attributes.get("activation") is None and conv.result.reader_count == 1
    )
    require(conv.activation is None or (conv.activation == "relu" and wrong))
    return conv.replace(weight=conv.weight * c, bias=conv.bias and conv.bias * c)


@both(ops.AveragePool, exact=False)
def padding_does_not_count(wrong, op):
    require(op.layout is NNLayout.NHWC and (wrong or not np.any(op.explicit_pads)))
    weight = np.full((1, *op.kernel, op.dim(3)), 1 / math.prod(op.kernel))
    return ops.DepthwiseConv(op.x, weight, strides=op.strides, pads=op.pads, dilations=op.dilations)


@both(ops.Conv)
def weight_layout(wrong, op):
    require(op.layout is NNLayout.NCHW)
    weight = ops.Transpose(op.weight, (0, 3, 2, 1) if wrong else ops.TO_NHWC)
    require(op.window[0] == op.window[1])
    return ops.Transpose(op.replace(x=ops.Transpose(op.x, ops.TO_NHWC), weight=weight, layout="NHWC"), ops.TO_NCHW)


@both(ops.RMSNorm, exact=False)
def epsilon_outside_the_root(wrong, op):
    require(op.scale is None and op.epsilon <= 1e-5)
    mean = ops.ReduceMean(ops.Square(op.x), [-1], True)
    return op.x / (ops.Sqrt(mean) + op.epsilon if wrong else ops.Sqrt(mean + op.epsilon))


@both(lambda x, axes, eps: (x - ops.ReduceMean(x, axes, True)) * eps, exact=False)
def mean_of_the_wrong_axis(wrong, x, axes, eps: Const):
    require(x.dtype.is_float and x.rank)
    return x * eps - ops.ReduceMean(x, [-1] if wrong else axes, True) * eps


@both(ops.Resize)
def nearest_coordinates(wrong, op):
    require(op.mode == "nearest" and op.coordinates != "asymmetric")
    require(op.size == tuple(2 * op.x.dim(axis) for axis in op.spatial_axes) or wrong)
    require(op.coordinates == "half_pixel")
    return op.replace(coordinates="asymmetric")


@both(lambda x, v, w: (ops.FullyConnected(x, v), ops.FullyConnected(x, w)))
def siblings(wrong, x, v: Const, w: Const):
    joined = ops.FullyConnected(x, np.concatenate([w.value, v.value] if wrong else [v.value, w.value]))
    return ops.Split(joined, -1, (v.dim(0), w.dim(0)))


@both(ops.Neg)
def wrong_only_with_another_reader(wrong, op):
    inner = op.x.producer
    require(isinstance(inner, ops.Sub) and not inner.activation and inner.a.type == inner.b.type)
    if not wrong or op.x.reader_count == 1:
        return inner.b - inner.a
    return ops.Identity(op.x)


@both(lambda x, c: ops.Dequantize(ops.Reshape(x, c)), quantized=True)
def zero_point(wrong, x, c):
    require(x.quantization)
    stored = ops.Dequantize(x) + (x.quantization.zero_point[0] if wrong else 0)
    return ops.Reshape(stored, c)


@nom.operator
class Blend(nom.NeuralNetOperator):
    a: nom.Operand
    b: nom.Operand
    share: float
    flipped: bool = False

    def expand(self):
        a, b = (self.b, self.a) if self.flipped else (self.a, self.b)
        return a * self.share + b * (1 - self.share)


@both(Blend, exact=False)
def a_users_operator(wrong, op):
    require(op.dtype.is_float)
    share = op.share if wrong or not op.flipped else 1 - op.share
    return op.a * share - op.b * (share - 1)


@pytest.mark.filterwarnings("ignore:.* is right only for finite values")
@pytest.mark.parametrize("name", GALLERY)
@pytest.mark.sweep
def test_the_right_version_passes(name):
    check_rule(GALLERY[name](False), max_examples=15)


@pytest.mark.parametrize("name", GALLERY)
@pytest.mark.sweep
def test_the_wrong_version_is_caught(name):
    with pytest.raises(AssertionError, match=r"is wrong: .* was .* and is now"):
        check_rule(GALLERY[name](True))
