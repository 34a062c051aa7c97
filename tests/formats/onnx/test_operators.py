"""Forms that ONNX's own tests leave out: early opsets, open shapes, and operands that are computed."""

import ml_dtypes
import numpy as np
import pytest

import nom
from support.onnx_models import assert_same, build, noise, saved, short, single

OPEN = [{"n": 1, "t": 5}, {"n": 3, "t": 8}, {"n": 2, "t": 4}]


@pytest.mark.parametrize(
    ("opset", "call"),
    [
        (7, "Softmax(x)"),
        (11, "LogSoftmax<axis=2>(x)"),
        (11, "Hardmax(x)"),
        (13, "Softmax<axis=1>(x)"),
        (9, "Slice<starts=[1,-3], ends=[1000,-1], axes=[1,3]>(x)"),
        (10, "Pad<pads=[0,1,0,2,0,0,1,-1], value=1.5>(x)"),
        (10, 'Pad<pads=[0,0,2,1,0,0,1,3], mode="reflect">(x)'),
        (10, "Clip<min=-0.5>(x)"),
        (11, "Unsqueeze<axes=[-1,0]>(x)"),
        (11, "ReduceSum<axes=[1,-1], keepdims=0>(x)"),
        (17, "ReduceLogSumExp<axes=[2]>(x)"),
        (7, "PRelu(x, slope)"),
        (7, "Dropout<ratio=0.3>(x)"),
        (9, "MeanVarianceNormalization(x)"),
        (11, "Flatten<axis=-1>(x)"),
        (13, "Transpose(x)"),
    ],
)
def test_each_opset_has_its_own_meaning(check, opset, call):
    check(single(call, "float[2,3,4,5] x", opset=opset, slope=noise(3, 1, 1)))


@pytest.mark.parametrize(
    "equation",
    [
        "bij,bjk->bik",
        "bij,bjk",
        "...j,...jk->...k",
        "bij,bjk->kb",
        "bij,bjk->",
        "aij,bjk->abik",
        "bii,bik->bk",
        "bij,bkl->lij",
    ],
)
def test_einsum(check, equation):
    inputs = "float[2,3,4] a, float[1,3,4,5] b" if "..." in equation else "float[2,4,4] a, float[2,4,5] b"
    check(single(f'Einsum<equation="{equation}">(a, b)', inputs))


def test_einsum_of_three_with_open_sizes(check):
    call = 'Einsum<equation="bqhd,bkhd,h->bhqk">(a, b, c)'
    check(single(call, "float[n,t,2,4] a, float[n,t,2,4] b", c=noise(2)), *OPEN)


@pytest.mark.parametrize(
    "body",
    [
        "y = Reshape(x, keep)",
        "y = Flatten<axis=2>(x)",
        "y = Softmax<axis=1>(x)",
        "y = LogSoftmax(x)",
        "y = CumSum(x, axis)",
        "y = CumSum<reverse=1, exclusive=1>(x, axis)",
        "y = Trilu(x)",
        "y = ArgMax<axis=1, select_last_index=1>(x)",
        "y = ReduceMean(x, one)",
        "y = LayerNormalization(x, scale)",
        "y = Gather<axis=1>(x, minus)",
        "y = Slice(x, minus, far, one)",
        "y = Slice(x, minus, back, one, minus)",
        'y = Pad<mode="reflect">(x, pads)',
        'y = Pad<mode="edge">(x, pads)',
        "v, y = TopK(x, two)",
        "v, y = Split<axis=2, num_outputs=2>(x)",
        "v, y = Split<axis=1, num_outputs=2>(x)",
        "s = Shape(x)  y = ConstantOfShape<value=int64[1] {7}>(s)",
        "s = Shape(x)  y = Expand(scale, s)",
        "y = Size(x)",
        "t = Shape<start=1, end=2>(x)  h = Div(t, two)  y = Slice(x, h, far, one)",
        "t = Shape<start=1, end=2>(x)  h = Neg(t)  y = Slice(table, h, far, one)",
        "t = Shape<start=1, end=2>(x)  p = Slice(ids, zero, t, one)  y = Gather(table, p)",
        "t = Shape<start=1, end=2>(x)  r = Concat<axis=0>(t, one, two)  y = Tile(x, r)",
        "s = Shape(x)  t = Gather(s, axis)  r = Range(start, t, axis)  c = Unsqueeze(r, one)  y = LessOrEqual(r, c)",
        "t = Shape<start=1, end=2>(x)  m = Mod(t, two)  p = Concat<axis=0>(one, m)  y = Pad(x, p, , one)",
        "i = ArgMax<axis=1>(x)  y = GatherElements<axis=1>(x, i)",
        "i = ArgMax<axis=1>(x)  u = ReduceMin(x, one)  y = ScatterElements<axis=1>(x, i, u)",
    ],
    ids=short,
)
def test_one_file_takes_any_batch_and_length(check, body):
    constants = {"zero": [0], "one": [1], "two": [2], "minus": [-1], "far": [2**63 - 1], "back": [-(2**63)]}
    constants |= {"axis": 1, "start": 0, "keep": [0, 0, 2, -1], "pads": [0, 2, 1, 0, 3, 0], "scale": noise(6)}
    constants |= {"table": noise(16, 16), "ids": np.arange(16)[None]}
    check(build(f"(float[n,t,6] x) => (y) {{ {body} }}", **constants), *OPEN)


@pytest.mark.parametrize("attributes", ["is_causal=1", "scale=0.3"])
def test_attention_with_open_sizes(check, attributes):
    inputs = "float[n,4,t,8] q, float[n,2,t,8] k, float[n,2,t,8] v, float[t,t] mask"
    check(single(f"Attention<{attributes}>(q, k, v, mask)", inputs, opset=23), *OPEN)


def test_rotary_embedding_with_open_sizes(check):
    inputs = "float[n,2,t,8] x, int64[n,t] ids"
    check(
        single("RotaryEmbedding(x, cos, sin, ids)", inputs, opset=23, cos=noise(9, 4), sin=noise(9, 4, seed=1)), *OPEN
    )


def test_shape_fed_at_run_time_may_hold_zero_and_minus_one(check):
    check(single("Reshape(x, sizes)", "float[2,3,4] x, int64[3] sizes"), sizes=[0, -1, 2])


def test_slice_bounds_fed_at_run_time_are_clamped(check):
    model = single("Slice(x, starts, ends)", "int64[4,5] x, int64[2] starts, int64[2] ends")
    check(model, starts=[-3, -(2**40)], ends=[2**62, -1])


def test_assignment_to_a_slice_needs_no_table(check):
    indices = np.stack(np.meshgrid(range(2), range(1, 3), indexing="ij"), -1)
    graph = check(single("ScatterND(x, i, u)", "float[2,5,3] x, float[2,2,3] u", i=indices))
    assert not graph.operators_of(nom.ops.Gather)


def test_stft(check):
    check(single("STFT(x, step, window)", "float[2,100,1] x", step=8, window=np.hanning(20).astype(np.float32)))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_weights(tmp_path, dtype):
    weight, x = noise(4, 3).astype(dtype), noise(2, 4)
    model = build("(float[2,4] x) => (y) { w = Cast<to=1>(half)  y = MatMul(x, w) }", half=weight)
    result = nom.optimize(nom.load(saved(tmp_path, model))).result
    assert {tensor.dtype for tensor in result.main.tensors} == {"f32"}
    assert_same([nom.evaluate(result, {"x": x})["y"]], [x @ weight.astype(np.float32)])


def test_half_precision_body_between_float_ports(check):
    text = """(float[1,3,6,6] x) => (y) {
        h = Cast<to=10>(x)  c = Conv(h, w)  r = Relu(c)  y = Cast<to=1>(r)
    }"""
    check(build(text, w=noise(4, 3, 3, 3).astype(np.float16)), tolerance=2e-3)


@pytest.mark.parametrize(("code", "dtype"), [(10, np.float16), (16, ml_dtypes.bfloat16)])
def test_a_cast_to_half_precision_still_rounds(tmp_path, code, dtype):
    x = np.float32([*noise(500), *noise(50) * 1e-6, *noise(50) * 1e5, 2049, 2051, 257, 259, 65519, 65520, np.inf, 0])
    model = build(f"(float[{len(x)}] x) => (y) {{ h = Cast<to={code}>(x)  y = Cast<to=1>(h) }}")
    result = nom.optimize(nom.load(saved(tmp_path, model))).result
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(nom.evaluate(result, {"x": x})["y"], x.astype(dtype).astype(np.float32))


@pytest.mark.parametrize("code", [2, 3, 4, 5])
def test_narrow_integers_wrap_around(check, code):
    text = f"(int32[5] x) => (y) {{ n = Cast<to={code}>(x)  s = Add(n, n)  y = Cast<to=1>(s) }}"
    check(build(text), x=[-40000, -129, 100, 255, 70000])
