"""The litert target, on LiteRT's builtin kernels and on its default delegate."""

import itertools
import zlib

import numpy as np
import pytest

import nom
from nom import NNLayout, ops
from nom.formats import circle
from nom.onert import Operand
from nom.runtimes import run_file
from nom_passes.targets.litert.legality import judge
from support import operator_samples, quantized_cases
from support.litert_runs import run_on_litert
from support.tflite_builtins import UNTYPED
from support.tflite_models import (
    Fed,
    agrees_with_litert,
    assert_close,
    noise,
    one_operator,
    optimized,
    result,
    written,
)

KERNELS = ("BUILTIN_WITHOUT_DEFAULT_DELEGATES", "AUTO")
NHWC = NNLayout.NHWC


def codes(path):
    return [operation.label for operation in circle.read(path).main.operations.values()]


def check(graph, inputs, directory, steps=0, tolerance=1e-4, **options):
    nom.save(nom.optimize(graph, "litert", **options).result, path := directory / "model.tflite")
    expected = list(nom.evaluate(graph, {x.name: array for x, array in zip(graph.inputs, inputs)}).values())
    for kernels in KERNELS:
        assert_close(run_on_litert(path, [inputs], kernels)[0], expected, steps, tolerance)
    return codes(path)


def graph_of(function, *shapes):
    graph = nom.Graph()
    graph.output(function(*(graph.input(f"x{at}", nom.TensorType("f32", shape)) for at, shape in enumerate(shapes))))
    return graph, [noise(*shape, seed=at, reach=5) for at, shape in enumerate(shapes)]


def some_samples():
    """Of each operator, the first valid sample in a fixed order that looks random."""
    recipes = sorted(operator_samples.recipes(), key=lambda recipe: zlib.crc32(recipe[0].encode()))
    by_operator = sorted(recipes, key=lambda recipe: recipe[0].split()[0].split("/")[0])
    for name, group in itertools.groupby(by_operator, lambda recipe: recipe[0].split()[0].split("/")[0]):
        yield pytest.param([make for title, make in group if "rank7" not in title], id=name)


@pytest.mark.parametrize("makers", list(some_samples()))
@pytest.mark.sweep
def test_an_operator_is_right_once_legalised(makers, tmp_path):
    sample = next(filter(None, (make() for make in makers)))
    nom.save(nom.optimize(sample.graph, "litert", passes=[]).result, path := tmp_path / "model.tflite")
    for kernels in KERNELS:
        for actual, expected in zip(run_on_litert(path, sample.feeds, kernels), sample.expected):
            assert_close(actual, expected, tolerance=1e-4)


@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        (dtype, name)
        for dtype in ("u8", "i8", "i16")
        for name in quantized_cases.names(dtype)
        if name.count(" ") < 1 + (dtype == "i8") or (dtype == "i8" and "weights" in name)
    ],
)
@pytest.mark.sweep
def test_a_quantised_operator_is_right(dtype, name, tmp_path):
    graph = quantized_cases.case(dtype, name)
    steps = 0 if name.startswith("Arg") or graph.outputs[0].dtype == "bool" else 3 if dtype == "i16" else 1
    written_codes = check(graph, quantized_cases.inputs_of(graph), tmp_path, steps, 0.02, passes=[])
    assert len(written_codes) <= len(graph.operators) or any(map(judge, graph.operators))


@pytest.mark.parametrize(
    ("function", "code"),
    [
        (lambda x: x * (ops.Erf(x / 2**0.5) + 1) * 0.5, "GELU"),
        (ops.HardSwish, "HARD_SWISH"),
        (lambda x: ops.PRelu(x, noise(4)), "PRELU"),
        (lambda x: ops.ConvTranspose(x, noise(2, 3, 3, 4), noise(2), strides=(2, 2), layout=NHWC), "TRANSPOSE_CONV"),
        (lambda x: ops.Relu(ops.Conv(x, noise(4, 3, 3, 2), noise(4), groups=2, layout=NHWC)), "CONV_2D"),
        (lambda x: ops.Resize(x, (6, 9), layout=NHWC), "RESIZE_NEAREST_NEIGHBOR"),
        (lambda x: ops.Pad(x, ((0, 0), (1, 2), (0, 0), (0, 0)), "reflect"), "MIRROR_PAD"),
        (lambda x: ops.CumSum(x, 1), "CUMSUM"),
    ],
)
def test_fused_forms_stay(function, code, tmp_path):
    assert check(*graph_of(function, (1, 3, 5, 4)), tmp_path) == [code]


@pytest.mark.parametrize(
    "function",
    [
        ops.SiLU,
        lambda x: ops.LayerNorm(x, noise(4), noise(4)),
        lambda x: ops.RMSNorm(x, noise(4)),
        lambda x: ops.InstanceNorm(x, noise(4), noise(4), layout=NHWC),
        lambda x: ops.Attention(x, x, x, scale=0.1),
        lambda x: ops.RoPE(x, noise(5, 4), noise(5, 4, seed=1)),
    ],
)
def test_what_only_nom_or_circle_has_is_expanded(function, tmp_path):
    assert len(check(*graph_of(function, (1, 3, 5, 4)), tmp_path)) > 1


def test_erf_is_accurate_everywhere(tmp_path):
    x = np.float32([*np.linspace(-6, 6, 2001), 1e-20, np.inf, -np.inf])
    assert "Erf" not in check(graph_of(ops.Erf, x.shape)[0], [x], tmp_path, tolerance=5e-7)


def test_erf_stays_within_one(tmp_path):
    x = np.float32([*np.linspace(-6, -3, 20001), 4, 5, 100])
    check(graph_of(lambda x: ops.Floor(ops.Erf(x)), x.shape)[0], [x], tmp_path)


def test_weights_that_were_f16_stay_f16(tmp_path):
    halves = noise(64, 64).astype(np.float16)
    check(*graph_of(lambda x: ops.FullyConnected(x, ops.Dequantize(halves)), (1, 64)), tmp_path)
    assert (tmp_path / "model.tflite").stat().st_size < 1.2 * halves.nbytes


@pytest.mark.parametrize("name", ["CONV_3D same", "SCATTER_ND", "PAD fed", "GATHER batched", "FAKE_QUANT"])
def test_builtins_without_a_type_pass_through(name, tmp_path):
    agrees_with_litert(*UNTYPED[name](), tmp_path, "litert")
    assert codes(tmp_path / "source.litert.tflite") == name.split()[:1]


def test_state_still_lasts_between_runs(tmp_path):
    operands = [Fed(noise(1, 3)), noise(4, 3), noise(4, 4), noise(4), Operand((1, 4), is_variable=True)]
    model, inputs = one_operator("RNN", operands, result(2), "RNN", {"fused_activation_function": 4})
    run, path = optimized(source := written(model, tmp_path / "source.tflite"), "litert")
    assert not run.notices
    assert_close(run_on_litert(path, [inputs] * 3)[2], run_on_litert(source, [inputs] * 3)[2])


def test_circle_s_own_operators_are_expanded_or_refused(tmp_path):
    x = noise(2, 3, 4)
    norm, _ = one_operator("RMS_NORM", [Fed(x), np.float32([2])], result(3), "RmsNorm", {"epsilon": 0.1})
    _, path = optimized(written(norm, tmp_path / "source.circle"), "litert")
    assert_close(run_file(path, [x]).outputs, [2 * x / np.sqrt((x * x).mean(-1, keepdims=True) + np.float32(0.1))])
    with pytest.raises(nom.UnsupportedError, match=r"GRU \(1\): only Circle has it"):
        optimized(written(one_operator("GRU", [Fed(x)], result(3))[0], tmp_path / "gru.circle"), "litert")


def test_a_slice_of_run_time_size_is_marked_as_open(tmp_path):
    graph = nom.Graph()
    graph.output(ops.DynamicSlice(graph.input("x", "f32[4,5]"), np.int32([1, 0]), graph.input("sizes", "i32[2]")))
    assert check(graph, [noise(4, 5), np.int32([2, 3])], tmp_path) == ["SLICE"]
