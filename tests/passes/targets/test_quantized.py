"""What the onert target claims of quantised operators, and what it makes of them, on the real onert."""

import numpy as np
import pytest

import nom
from nom import Const, Quantization, TensorType, ops
from nom.runtimes import run_file
from nom_passes.targets.onert.legality import judge
from support import quantized_cases as cases
from support.quantized_cases import NHWC, stored, weights
from support.tflite_models import assert_close

pytest.importorskip("onert")

KEEP_INTEGER = {"disable": ["signed_conv_in_float"]}
CASES = [(dtype, name) for dtype in ("u8", "i8", "i16") for name in cases.names(dtype)]
# All i16 layers, and all with real inputs and u8 weights, go through float alike, so the plainest stand for them.
CASES = [
    (dtype, name)
    for dtype, name in CASES
    if dtype == "i8" or name.count(" ") < 2 or not (dtype == "i16" or "hybrid" in name)
]


def expected_of(graph, inputs):
    return list(nom.evaluate(graph, {x.name: array for x, array in zip(graph.inputs, inputs)}).values())


def on_onert(graph, inputs, directory):
    nom.save(graph, directory / "model.circle")
    return run_file(directory / "model.circle", inputs).outputs


def check(graph, directory, steps=1, tolerance=1e-5, inputs=None, **options):
    run, inputs = nom.optimize(graph, check="structure", **options), inputs or cases.inputs_of(graph)
    ports = [[(x.dtype, x.quantization) for x in (*g.inputs, *g.outputs)] for g in (graph, run.result)]
    assert ports[0] == ports[1]
    assert_close(on_onert(run.result, inputs, directory), expected_of(graph, inputs), steps, tolerance)
    return run


def kinds(run):
    return [op.kind.name for op in run.result.operators]


@pytest.mark.parametrize(("dtype", "name"), CASES)
@pytest.mark.sweep
def test_every_case_runs_as_it_is_or_once_rewritten(dtype, name, tmp_path):
    graph = cases.case(dtype, name)
    if name == "Softmax to i16":
        with pytest.raises(nom.UnsupportedError, match="cannot hold i16"):
            nom.optimize(graph)
        return
    is_legal = not any(map(judge, graph.operators))
    steps = 0 if name.startswith("Arg") or graph.outputs[0].dtype == "bool" else 2 if "align" in name else 1
    run = check(graph, tmp_path, steps, 0.02 if is_legal and "hybrid" in name else 1e-5, passes=[])
    assert not is_legal or name == "Shape" or kinds(run) == [op.kind.name for op in graph.operators]
    assert not (is_legal and run.notices)


@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        *(("u8", name) for name in ("Conv grouped", "FullyConnected per-channel", "ReduceSum", "Split unevenly")),
        *(("u8", name) for name in ("Softmax rescaled", "Dequantize per-channel", "AveragePool rescaled")),
        *(("i8", name) for name in ("Resize half_pixel (12, 16)", "ArgMax", "hybrid FullyConnected per-channel")),
        ("i16", "Resize asymmetric (12, 16)"),
    ],
)
def test_onert_is_silently_wrong_where_it_is_said_to_be(dtype, name, tmp_path):
    graph = cases.case(dtype, name)
    inputs = cases.inputs_of(graph)
    assert any(map(judge, graph.operators))
    actual = on_onert(graph, inputs, tmp_path)
    with pytest.raises(AssertionError):
        assert_close(actual, expected_of(graph, inputs), 2, 0.02)


@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        *(("i8", name) for name in ("FullyConnected", "MaxPool", "Sigmoid", "Tanh", "Transpose", "Quantize", "Slice")),
        *(("i8", name) for name in ("Maximum", "Gather", "Split", "Quantize to i8", "Concat rescaled", "hybrid Conv")),
        *(("u8", name) for name in ("Relu", "MatMul", "Stack", "Conv no bias", "Quantize to u8")),
        *(("i16", name) for name in ("Add", "Conv", "Transpose", "Quantize to i8")),
    ],
)
def test_onert_has_no_kernel_where_it_is_said_to_have_none(dtype, name, tmp_path):
    graph = cases.case(dtype, name)
    assert any(map(judge, graph.operators))
    with pytest.raises(nom.ExecutionError):
        on_onert(graph, cases.inputs_of(graph), tmp_path)


@pytest.mark.parametrize("name", [name for name in cases.names("i8") if "Conv" in name and "per-channel" in name])
def test_signed_convolutions_go_to_float_by_default(name, tmp_path):
    run = check(cases.case("i8", name), tmp_path)
    assert not any(op.is_quantized for op in run.result.operators_of(ops.Convolution))
    assert run.notices


def test_the_weights_of_a_signed_conv_stay_bytes():
    graph = nom.Graph()
    x = graph.input("x", stored("i8", (1, 6, 6, 16)))
    graph.output(ops.Conv(x, weights("i8", (32, 3, 3, 16), 0), type=stored("i8"), **NHWC))
    run = nom.optimize(graph)
    assert max(run.result.constants, key=lambda constant: constant.type.size).dtype == "i8"


def test_signed_fully_connected_layers_keep_integer_kernels(tmp_path):
    assert kinds(check(cases.case("i8", "FullyConnected"), tmp_path)) == ["Quantize", "FullyConnected", "Quantize"]
    run = check(cases.case("i8", "FullyConnected per-channel"), tmp_path)
    assert [op.dtype for op in run.result.operators_of(ops.Conv)] == ["i8"]
    assert not run.notices


def test_neighbours_on_unsigned_kernels_convert_once(tmp_path):
    graph = nom.Graph()
    pooled = ops.MaxPool(graph.input("x", stored("i8", (1, 4, 4, 3), zero=7)), (2, 2), **NHWC)
    graph.output(ops.Tanh(ops.Transpose(pooled, (0, 3, 1, 2)), type=stored("i8", reach=1)))
    assert kinds(check(graph, tmp_path)).count("Quantize") == 2


@pytest.mark.parametrize("dtype", ["i8", "f32"])
@pytest.mark.parametrize("axis", [None, 0])
def test_int4_weights(dtype, axis, tmp_path):
    graph = nom.Graph()
    x = graph.input("x", stored("i8", (2, 8)) if dtype == "i8" else "f32[2,8]")
    graph.output(cases.layer(ops.FullyConnected, x, weights("i4", (5, 8), axis)))
    check(graph, tmp_path)


def test_a_large_hybrid_weight_stays_bytes(tmp_path):
    graph = nom.Graph()
    graph.output(cases.layer(ops.FullyConnected, graph.input("x", "f32[1,2048]"), weights("i8", (2048, 2048), 0)))
    check(graph, tmp_path, tolerance=0.01)
    assert (tmp_path / "model.circle").stat().st_size < 1.1 * 2048**2


@pytest.mark.parametrize(("dtype", "axis"), [("u8", None), ("i8", None), ("i8", 0), ("i4", 0), ("i4", None)])
def test_an_embedding_table_stays_quantised(dtype, axis, tmp_path):
    graph = nom.Graph()
    graph.output(ops.Gather(ops.Dequantize(weights(dtype, (50, 16), axis)), graph.input("x", "i32[3]"), wraps=False))
    run = check(graph, tmp_path, inputs=[np.int32([49, 0, 7])])
    assert [constant.dtype for constant in run.result.constants if constant.type.size >= 50 * 8] == ["u8"]


@pytest.mark.parametrize(
    "type",
    [
        TensorType("i16", quantization=Quantization(2**-13, -20000)),
        TensorType("i32", quantization=Quantization(1e-3, 5)),
        TensorType("i4", quantization=Quantization(0.25, 1)),
        TensorType("i8", quantization=Quantization([0.01, 0.02, 0.03], [0, 5, -9], 1)),
        TensorType("u8", quantization=Quantization([0.01, 0.02], [100, 128], 0)),
    ],
    ids=str,
)
def test_rounding_to_types_without_kernels(type, tmp_path):
    graph = nom.Graph()
    graph.output(ops.Dequantize(ops.Quantize(graph.input("x", "f32[2,3,5]"), type=type)))
    check(graph, tmp_path)


def test_i32_inputs_and_outputs_keep_their_quantisation(tmp_path):
    graph = nom.Graph()
    x = graph.input("x", TensorType("i32", (4,), quantization=Quantization(0.5, 3)))
    graph.output(ops.Quantize(x, type=TensorType("i32", quantization=Quantization(0.125, -1))))
    check(graph, tmp_path, 0, inputs=[np.int32([-70000, 0, 3, 9])])


def test_an_infinite_result_saturates(tmp_path):
    graph = nom.Graph()
    graph.output(ops.Exp(graph.input("x", stored("i8", (4,), reach=128)), type=stored("i8")))
    check(graph, tmp_path, 0, inputs=[np.int8([-128, 0, 40, 127])])


def test_plain_signed_bytes_at_the_borders(tmp_path):
    graph = nom.Graph()
    graph.output(ops.Cast(ops.Cast(graph.input("x", "i8[5]"), "i32") * 3, "i8"))
    check(graph, tmp_path, 0, inputs=[np.int8([-128, -43, 0, 42, 127])])


@pytest.mark.parametrize("dtype", ["u8", "i8"])
@pytest.mark.parametrize("options", [{}, KEEP_INTEGER], ids=["tuned", "integer"])
def test_open_sizes(dtype, options, tmp_path):
    graph = nom.Graph()
    x = graph.input("x", stored(dtype, ("n", "h", "w", 8), zero=4))
    x = cases.layer(ops.Conv, x, weights(dtype, (8, 3, 3, 8)), pads="same", strides=(2, 2), **NHWC).result
    x = cases.layer(ops.DepthwiseConv, x, weights(dtype, (1, 3, 3, 8)), pads="same").result
    x = ops.ReduceMean(ops.AveragePool(x, (2, 2), **NHWC), (1, 2)).result
    graph.output(cases.layer(ops.FullyConnected, x, weights(dtype, (5, 8), 0)))
    for shape in ((1, 9, 8, 8), (3, 6, 11, 8)):
        inputs = [np.random.default_rng(0).integers(0, 127, shape, graph.inputs[0].dtype.numpy)]
        check(graph, tmp_path, 2, inputs=inputs, shapes={"x": shape} if dtype == "u8" else None, **options)


def test_an_open_u8_input_needs_a_shape_on_onert_only():
    graph = nom.Graph()
    graph.output(ops.Dequantize(graph.input("x", stored("u8", ("n", 2)))))
    graph.default_sizes = {"n": 1}
    with pytest.raises(nom.UnsupportedError, match=r"'x'.*--shape"):
        nom.optimize(graph)
    assert nom.optimize(graph, "litert").result.inputs[0].shape == ("n", 2)


def test_a_product_that_litert_gets_wrong_is_refused_unless_asked_for(tmp_path):
    graph = nom.Graph()
    graph.output(ops.MatMul(graph.input("x", stored("i16", (3, 4))), weights("i8", (4, 5), 1), type=stored("i16")))
    nom.save(graph, tmp_path / "source.tflite")
    assert not run_file(tmp_path / "source.tflite", cases.inputs_of(graph)).outputs[0].any()
    with pytest.raises(nom.UnsupportedError, match="--disable refuse_disputed"):
        nom.optimize(graph)
    check(graph, tmp_path, disable=["refuse_disputed"])


def test_lossless_conversions_are_dropped_and_lossy_ones_only_on_request():
    def chain(*types):
        graph = nom.Graph()
        x = graph.input("x", types[0])
        for type in types[1:]:
            x = ops.Quantize(x, type=type) if type else ops.Dequantize(x)
        graph.output(x)
        return graph

    fine, coarse = stored("i8", (4,)), stored("i8", (4,), reach=9)
    assert not nom.Pipeline("simplify_quantization", "dce")(chain(fine, None, fine)).result.operators
    assert not nom.Pipeline("simplify_quantization", "dce")(chain(fine, stored("u8"), fine)).result.operators
    for lossy, name, left in (
        (chain(fine, coarse, fine), "remove_redundant_quantize", 1),
        (chain("f32[4]", fine, None), "remove_quant_dequant", 0),
    ):
        assert len(nom.Pipeline("simplify_quantization")(lossy).result.operators) == 2
        assert len(nom.Pipeline(name)(lossy).result.operators) == left


def test_remove_quant_dequant_needs_the_same_scale_in_onnx_form():
    for scale, left in ((0.5, 0), (0.25, 2)):
        graph = nom.Graph()
        steps = ops.QuantizeLinear(graph.input("x", "f32[4]"), 0.5, 0.0, "i8")
        graph.output(ops.DequantizeLinear(steps, Const(scale), Const(0.0)))
        assert len(nom.Pipeline("remove_quant_dequant")(graph).result.operators) == left
