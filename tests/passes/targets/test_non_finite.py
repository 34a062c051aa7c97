"""Infinity, NaN and small numbers are kept on both runtimes, and only a model that is at risk pays for it."""

import numpy as np
import pytest

import nom
from nom import ops
from nom.runtimes import run_file
from support.edge_values import graph_for, wrong_outputs
from support.rewriting import graph_of, weights

inf, nan, NHWC = np.inf, np.nan, nom.NNLayout.NHWC
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def uses(x, y):
    """Each kernel that loses something, on an image and another like it."""
    column = ops.slice_axis(y, 3, 1, 2)
    binary = [ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Maximum, ops.Minimum]
    unary = [ops.Exp, ops.Rsqrt, ops.Reciprocal, ops.Relu, ops.LeakyRelu, ops.Softplus, ops.Mish, ops.Elu, ops.Asinh]
    return {
        **{cls.__name__: cls(x, y) for cls in binary},
        **{f"{cls.__name__}_stretched": cls(column, x) for cls in binary},
        **{cls.__name__: cls(x) for cls in unary},
        "logarithm": ops.Log(x),
        "scaled": x * 0.25 + 1,
        "clipped": ops.Clip(x, -3, 3),
        "power": x**-1.5,
        "root": x**0.5,
        "fifth": x**5,
        "sum": ops.ReduceSum(x, (3,)),
        "mean": ops.ReduceMean(x, (1, 2)),
        "layer": ops.Relu(ops.FullyConnected(x, weights(3, 8), weights(3))),
        "conv": ops.Conv(x, weights(2, 2, 1, 8), weights(2), layout=NHWC),
        "one_channel": ops.Conv(ops.slice_axis(x, 3, 0, 1), weights(1, 2, 1, 1), pads="same", layout=NHWC),
        "one_channel_by_3": ops.Conv(ops.slice_axis(x, 3, 0, 1), weights(1, 1, 3, 1), layout=NHWC),
        "in_groups": ops.Conv(x, weights(8, 2, 1, 1), groups=8, layout=NHWC),
        "transposed": ops.ConvTranspose(x, weights(2, 3, 1, 8), strides=(2, 2), layout=NHWC),
        "depthwise": ops.Clip(ops.DepthwiseConv(x, weights(1, 2, 1, 8), weights(8)), 0, 6),
        "wide_depthwise": ops.DepthwiseConv(x, weights(1, 2, 2, 16), weights(16), pads="same"),
        "dilated": ops.DepthwiseConv(x, weights(1, 2, 1, 16), strides=(2, 2), dilations=(2, 1), pads="same"),
        "average": ops.AveragePool(x, (2, 1), layout=NHWC),
        "pool": ops.MaxPool(x, (1, 2), layout=NHWC),
        "largest": ops.ReduceMax(x, (2,)),
        "least": ops.ReduceMin(x, (2,)),
    }


def images(values):
    """Eight rows. In x a row holds one value, except for the last ones; y holds every value in every row."""
    values = np.float32(values)
    x = np.broadcast_to(values[:, None, None], (1, 8, 3, 8)).copy()
    x[0, 5:, :, 1:] = 2
    return x, np.broadcast_to(values, x.shape).copy()


def test_what_a_model_makes_is_kept(tmp_path):
    x, y = images([0.5, 0, -1, 1, 3, 0, -1, 2])
    inputs = {"x": x, "y": y}
    graph = graph_for(inputs, lambda x, y: uses(ops.Log(x).result, (0 - ops.Log(y)).result))
    assert wrong_outputs(graph, inputs, tmp_path, atol=1e-5) == ""


def test_what_a_model_tests_for_is_kept(tmp_path):
    def build(x, y):
        kinds = {name: (ops.IsInf(each), ops.IsNaN(each)) for name, each in uses(x, y).items()}
        return {name: ops.Cast(a, "i32") + ops.Cast(b, "i32") * 2 for name, (a, b) in kinds.items()}

    x, y = images([inf, -inf, nan, 0, -2, inf, nan, 1])
    inputs = {"x": x, "y": y}
    assert wrong_outputs(graph_for(inputs, build), inputs, tmp_path) == ""


@pytest.mark.parametrize("size", [4, 33])
def test_a_lone_bound_keeps_nan(size, tmp_path):
    inputs = {"x": np.zeros(size, np.float32)}
    graph = graph_for(inputs, lambda x: {"above": ops.Maximum(-1, 0 / x), "below": ops.Minimum(1, 0 / x)})
    assert wrong_outputs(graph, inputs, tmp_path) == ""


def test_a_number_that_rounds_to_zero_keeps_its_sign(tmp_path):
    inputs = {"x": np.float32([-0.3, 0.3, -0.0, -0.5, -1.5, 2.5])}
    assert wrong_outputs(graph_for(inputs, lambda x: {"y": 1 / ops.Round(x)}), inputs, tmp_path) == ""


def test_masks(tmp_path):
    def build(x, keep, low):
        mask = ops.Where(keep, np.float32(0), np.float32(-inf))
        closed = ops.slice_axis(mask, 0, 1, 2)
        return {
            "weights": ops.Softmax(x + mask),
            "causal": ops.Softmax(x + np.triu(np.full((2, 3), -inf, np.float32), 1)),
            "warm": ops.Softmax(ops.Where(keep, x, -inf) / (abs(x) + 1)),
            "overflow": ops.IsInf(low + low),
            "no_overflow": ops.IsInf(low + x),
            **{f"rank_{n + 1}": ops.ReduceMax(ops.reshape(closed, (*[1] * n, 3)), (n,), n % 2) for n in range(4)},
        }

    keep, low = np.array([[True, False, True], [False] * 3]), np.full(3, np.finfo(np.float32).min)
    inputs = {"x": weights(2, 2, 3), "keep": keep, "low": low}
    assert wrong_outputs(graph_for(inputs, build), inputs, tmp_path) == ""


LOOP = """graph(%x: f32[4], %n: i32[]) {
  %i, %y = While([%n, START],
    graph(%i: i32[], %v: f32[4]) { return Greater(%i, 0) },
    graph(%i: i32[], %v: f32[4]) { return Sub(%i, 1), Div(Add(%v, 1), Add(Abs(Tanh(%v)), 2)) })
  return z=END
}"""


@pytest.mark.parametrize(("start", "end", "first"), [("Log(%x)", "Mul(%y, 3)", 0), ("%x", "IsInf(%y)", inf)])
def test_inside_a_loop(start, end, first, tmp_path):
    graph = nom.parse(LOOP.replace("START", start).replace("END", end))
    assert wrong_outputs(graph, {"x": np.float32([first, 1, 2, 3]), "n": np.array(2, np.int32)}, tmp_path) == ""


def test_a_stem_gets_no_zeros_in_its_kernel():
    def hits(front):
        stem = graph_of(
            "f32[1,224,224,3]", lambda x: ops.Conv(front(x), weights(32, 3, 3, 3), strides=(2, 2), layout=NHWC)
        )
        return nom.optimize(stem).hits

    assert "stem_over_blocks" in hits(ops.Tanh)
    assert "stem_over_blocks" not in hits(ops.Log)


@pytest.mark.parametrize("target", ["onert", "litert"])
@pytest.mark.parametrize(
    "text",
    [
        "graph(%x: f32[n,4]) { return Div(Gelu(LayerNorm(Add(%x, 1))), Add(Abs(%x), 0.001)) }",
        "graph(%x: f32[2,2]) { return MatMul(Softmax(Add(MatMul(%x, %x), [[0, -inf], [0, 0]])), %x) }",
        "graph(%x: f32[1,1,8,8]) { return MaxPool(%x, [3, 3], pads=[[1, 1], [1, 1]], strides=[2, 2]) }",
        "graph(%x: f32[4]) { %s = Abs(%x)\n return Div(%x, Where(Equal(%s, 0), 1, %s)) }",
        "graph(%x: f32[4]) { return Sigmoid(Div(1, %x)) }",
        "graph(%x: f32[4]) { %e = Exp(Sub(%x, ReduceMax(%x, [0], True)))\n return Div(%e, ReduceSum(%e, [0], True)) }",
        "graph(%x: f32[4]) { return Mul(Cast(Cast(%x, f16), f32), %x) }",
        LOOP.replace("START", "%x").replace("END", "Mul(%y, 3)"),
    ],
)
def test_a_model_that_is_not_at_risk_pays_nothing(target, text):
    assert f"keep_non_finite_for_{target}" not in nom.optimize(nom.parse(text), target).hits


def test_small_constants_and_tails(tmp_path):
    def build(x, edge, scores):
        powers = ops.Exp(scores)
        return {
            "softplus": ops.Softplus(x),
            "mish": ops.Mish(x),
            "asinh": ops.Asinh(x),
            "atanh": ops.Atanh(x * 0.01),
            "epsilon": ops.Log(edge * 0.5 + 0.5 + 1e-8),
            "scaled_epsilon": (edge + 1 + 1e-8) * 1e8,
            "root": ops.Sqrt((edge * 3 + 3) * 0.7),
            "bias": ops.Log(ops.FullyConnected(ops.reshape(edge, (2, 1)), np.float32([[1]]), np.float32([1])) + 1e-8),
            "shares": powers / ops.ReduceSum(powers, (1,), True),
        }

    sizes = np.float32([1e-20, 1e-6, 1e-3, 0.05, 0.07, 1, 3, 3.6, 5, 7, 10, 14, 17, 20, 80])
    inputs = {"x": np.concatenate([sizes, -sizes]), "edge": np.float32([-1, 0.5]), "scores": weights(256, 4) - 90}
    expected = nom.evaluate(graph := graph_for(inputs, build), inputs)
    softplus = np.logaddexp(0, x := inputs["x"].astype(float))
    expected |= {"softplus": softplus, "mish": x * np.tanh(softplus)}
    assert wrong_outputs(graph, inputs, tmp_path, rtol=5e-5, atol=0, expected=expected) == ""


def test_a_divisor_whose_reciprocal_overflows(tmp_path):
    inputs = {"x0": weights(512, 4) * np.float32(1e-40), "x1": weights(512, 1) * np.float32(1e-40)}
    inputs["x1"][:2, 0] = 0, 1e-30
    run = nom.optimize(graph_of("f32[512,4] f32[512,1]", lambda x, y: x / y))
    assert run.hits["divide_by_reciprocal"]
    nom.save(run.result, path := tmp_path / "model.circle")
    np.testing.assert_allclose(run_file(path, inputs).outputs[0], inputs["x0"] / inputs["x1"], 1e-5)
