"""Corners in which it is easy to differ from onnxruntime, or to call a valid model invalid."""

import numpy as np
import pytest

import nom
from nom.runtimes import run_file
from support.onnx_models import assert_same, build, noise, saved, short, single


def evaluates_alike(tmp_path, model, **inputs):
    path = saved(tmp_path, model)
    inputs = {name: np.asarray(array) for name, array in inputs.items()}
    assert_same(list(nom.evaluate(nom.load(path), inputs).values()), run_file(path, inputs).outputs)


@pytest.mark.parametrize("size", [[1, 3, 4, 5], [1, 1, 1, 2], [2, 3, 2, 1, 3]])
@pytest.mark.parametrize("aligned", [0, 1])
def test_affine_grid(check, size, aligned):
    theta = f"float[{size[0]},{len(size) - 2},{len(size) - 1}] x"
    check(single(f"AffineGrid<align_corners={aligned}>(x, size)", theta, opset=20, size=size), {})


def test_statistics_too_large_for_the_data_type(check):
    text = "(float[1,2,3] x) => (y) { h = Cast<to=10>(x)  n = BatchNormalization(h, s, m, m, v)  y = Cast<to=1>(n) }"
    check(build(text, s=[1.0, 1], m=[0.0, 0], v=[1e5, 25e4]), {}, x=noise(1, 2, 3) * 300, tolerance=2e-3)


@pytest.mark.parametrize("axis", [1, -1])
def test_layer_norm_with_its_statistics(check, axis):
    model = single(f"LayerNormalization<axis={axis}>(x, w)", "float[2,3,4] x", "y, mean, inverse", w=noise(4))
    check(model, {}, x=noise(2, 3, 4) + 300, tolerance=1e-3)


@pytest.mark.parametrize("trips", ["three", "n"])
def test_counter_and_condition_of_rank_one(check, trips):
    body = "b (int64[1] i, bool[1] c) => (d, r, e) { d = Identity(c)  r = Gather(x, i)  e = Identity(c) }"
    check(single(f"Loop<body={body}>({trips}, yes)", "float[3,2] x, int64 n", "y, z", three=3, yes=[True]), n=2)


def test_loop_that_never_runs_collects_nothing(check):
    body = "b (int64 i, bool c, float[2] s) => (d, t, r) { d = Identity(c)  t = Add(s, s)  r = Neg(s) }"
    check(single(f'Loop<body={body}>(n, "", x)', "float[2] x, int64 n", "y, z"), n=0)


@pytest.mark.parametrize("taken", [False, True])
def test_branch_that_cannot_run(tmp_path, check, taken):
    good, bad = "g () => (a) { a = Gather(x, one) }", "h () => (b) { b = Gather(x, nine) }"
    call = "If<then_branch={}, else_branch={}>(c)".format(*((good, bad) if taken else (bad, good)))
    check(single(call, "float[3,2] x, bool c", one=1, nine=9), {}, c=taken)
    with pytest.raises(nom.ExecutionError):
        run_file(tmp_path / "model.circle", {"x": noise(3, 2), "c": np.array(not taken)})


@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_sequence_without_steps(check, kind, gates):
    call, inputs = f"{kind}<hidden_size=2>(x, w, w, , n, h)", "float[3,2,2] x, int32[2] n, float[1,2,2] h"
    check(single(call, inputs, "y, last", w=noise(1, 2 * gates, 2)), {}, n=[0, 2])


@pytest.mark.parametrize(("queries", "keys"), [(2, 5), (5, 2), (1, 3)])
def test_causal_attention_across_lengths(check, queries, keys):
    call = "com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, k)"
    check(single(call, f"float[2,{queries},8] q, float[2,{keys},8] k"), {})


@pytest.mark.parametrize("width", [2, 4])
def test_partial_rotation(check, width):
    call = "com.microsoft.RotaryEmbedding<num_heads=2, rotary_embedding_dim=4>(x, start, cos, sin)"
    check(single(call, "float[2,3,16] x", start=[1], cos=noise(9, width), sin=noise(9, width, seed=1)), {})


@pytest.mark.parametrize("opset", [9, 11])
def test_one_hot_of_negative_and_huge_indices(check, opset):
    model = single("OneHot(x, depth, values)", "int64[5] x", opset=opset, depth=[3], values=[0.0, 1])
    check(model, {}, x=[-4, -1, 1, 3, 2**32 + 1])


def test_pad_of_no_axes(check):
    check(single("Pad(x, none, , none)", "float[2,3] x", none=np.zeros(0, np.int64)), {})


@pytest.mark.parametrize(
    "call",
    ["Pow(x, two)", "Pow(x, half)", "ReduceL2(x)", "ReduceLogSumExp(x)", "Shrink<lambd=1.5, bias=1.5>(x)"],
    ids=short,
)
def test_integers_keep_their_digits(tmp_path, call):
    evaluates_alike(tmp_path, single(call, "int64[3] x", two=2.0, half=1.5), x=[2**24 + 1, 10001, 3])


def test_odd_exponent_past_the_precision_of_floats(tmp_path):
    evaluates_alike(tmp_path, single("Pow(x, e)", "float[2] x, int64[2] e"), x=np.float32([-1, -2]), e=[2**24 + 1, 3])


@pytest.mark.parametrize("rounding", ["floor", "ceil"])
@pytest.mark.parametrize("size", ["14", "n"])
def test_nearest_at_a_tie(check, rounding, size):
    call = f'Resize<nearest_mode="round_prefer_{rounding}">'
    text = f"(float[1,1,1,{size}] x) => (y, z) {{ y = {call}(x, , , a)  z = {call}(x, , , b) }}"
    check(build(text, a=[1, 1, 1, 19], b=[1, 1, 1, 39]), {"n": 14})


@pytest.mark.parametrize("start", [-9, -3, -1, 0, 2, 9])
def test_slice_backwards(tmp_path, start):
    ends = [-(2**63), -9, -2, 0, 1, 2**31 - 1, 2**31, 2**63 - 1]
    lines = [f"y{i} = Slice(x, s, e{i}, a, t)  z{i} = Slice(x, given, e{i}, a, t)" for i in range(len(ends))]
    lines += [f"v{i} = Add(e{i}, zero)  w{i} = Slice(x, s, v{i}, a, t)" for i in range(len(ends))]
    outputs = ", ".join(f"y{i}, z{i}, w{i}" for i in range(len(ends)))
    text = f"(float[n] x, int64[1] given, int64[1] zero) => ({outputs}) {{ {' '.join(lines)} }}"
    model = build(text, s=[start], a=[0], t=[-2], **{f"e{i}": [end] for i, end in enumerate(ends)})
    evaluates_alike(tmp_path, model, x=noise(5), given=[start], zero=[0])


def test_columns_of_bools(tmp_path):
    module = nom.load(saved(tmp_path, single("Col2Im(x, image, block)", "bool[1,2,2] x", image=[1, 3], block=[1, 2])))
    assert nom.evaluate(module, {"x": [[[True, False], [False, False]]]})["y"].tolist() == [[[[True, False, False]]]]


@pytest.mark.parametrize(
    "call",
    [
        "LayerNormalization(x, ones)",
        "RMSNormalization(x, ones)",
        "InstanceNormalization(x, ones, ones)",
        "GroupNormalization<num_groups=2>(x, ones, ones)",
        "LpNormalization(x)",
        "LRN<size=3>(x)",
        "ReduceL2(x)",
        "GlobalLpPool(x)",
        "LpPool<kernel_shape=[2,2]>(x)",
    ],
)
def test_squares_too_large_for_f16(tmp_path, call):
    opset = 23 if "RMS" in call else 21
    path = saved(tmp_path, single(call, "float16[2,4,2,4] x", opset=opset, ones=np.ones(4, np.float16)))
    inputs = {"x": np.float16(noise(2, 4, 2, 4) * 1000)}
    assert_same(list(nom.evaluate(nom.load(path), inputs).values()), run_file(path, inputs).outputs, 2e-3)
