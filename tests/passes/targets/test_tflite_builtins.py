"""Every builtin that nom knows, from a TFLite file to onert, against LiteRT."""

import numpy as np
import pytest

import nom
from nom import Quantization, ops
from nom.onert import Model, Operand, OperandIndex, Operation
from nom.runtimes import run_file
from support.circle_files import constant, single
from support.tflite_builtins import TYPED, UNTYPED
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

pytest.importorskip("onert")


@pytest.mark.parametrize("name", [*TYPED, *UNTYPED])
@pytest.mark.sweep
def test_onert_agrees_with_litert(name, tmp_path):
    agrees_with_litert(*(TYPED | UNTYPED)[name](), tmp_path)


def test_a_builtin_is_typed_once_pinning_makes_its_operands_constant(tmp_path):
    graph = nom.Graph()
    x = graph.input("x", "f32[n,m]")
    tile = nom.Annotation({"code": "TILE"})
    graph.output(nom.GenericOperator([x, ops.Shape(x, "i32")], name="TILE", type="f32[?,?]", annotation=tile))
    [op] = nom.optimize(graph, shapes={"x": (2, 3)}).result.operators
    assert (op.kind.name, op.shape) == ("Tile", (4, 9))


def test_a_slice_that_the_data_leaves_empty_stays_empty(tmp_path):
    model, inputs = one_operator(
        "STRIDED_SLICE", [Fed(noise(4, 3)), [0], Fed([0], np.int32), [1]], result(2), "StridedSlice"
    )
    module = nom.load(written(model, tmp_path / "slice.tflite"))
    module.main.set_output(0, ops.Tanh(module.main.outputs[0] * 2.0))
    nom.save(module, tmp_path / "source.tflite")
    _, path = optimized(tmp_path / "source.tflite")
    for stop in (0, 3):
        fed = [inputs[0], np.int32([stop])]
        assert_close(run_file(path, fed).outputs, [np.tanh(inputs[0][:stop] * 2)])


def test_a_quantised_builtin_is_expanded_in_float(tmp_path):
    quantization = Quantization(0.1, 3)
    x = Fed(noise(2, 5, 3) * 100, np.int8, quantization=quantization)
    model = one_operator(
        "PAD", [x, Fed([[0, 1], [2, 0], [0, 0]], np.int32)], result(3, "i8", quantization=quantization)
    )
    assert "quantised PAD is computed in float" in agrees_with_litert(*model, tmp_path).notices[0]


@pytest.mark.parametrize("code", ["RESHAPE", "TRANSPOSE"])
def test_moving_data_ignores_a_change_of_scale(code, tmp_path):
    x = Fed([[1, 2], [-100, 4]], np.int8, quantization=Quantization(0.1, 3))
    y = result(2, "i8", quantization=Quantization(0.5, -9))
    agrees_with_litert(*one_operator(code, [x, [1, 0] if code == "TRANSPOSE" else [1, 4]], y), tmp_path)


@pytest.mark.parametrize("stated", [None, Quantization([1.0, 1.0], [0, 0])])
def test_a_bias_has_the_scale_of_the_sums_whatever_the_file_says(stated, tmp_path):
    x = Fed(noise(1, 3, 3, 2) * 100, np.int8, quantization=Quantization(0.1, 3))
    weight = constant(noise(2, 1, 1, 2) * 100, np.int8, quantization=Quantization([0.01, 0.02], [0, 0]))
    operands = [x, weight, constant([3000, -2000], np.int32, quantization=stated)]
    y = result(4, "i8", quantization=Quantization(0.3, 0))
    agrees_with_litert(
        *one_operator("CONV_2D", operands, y, "Conv2D", {"stride_h": 1, "stride_w": 1}), tmp_path, steps=1
    )


def test_an_unsigned_input_with_an_open_batch_runs_once_it_is_pinned(tmp_path):
    x = Fed([[1, 200], [7, 0], [3, 9]], np.uint8, open=[0], quantization=Quantization(0.1, 3))
    agrees_with_litert(*one_operator("DEQUANTIZE", [x], result(2)), tmp_path, shapes={"t0": (3, 2)})


def test_ports_without_names_keep_having_none(tmp_path):
    model, inputs = one_operator("ABS", [Fed(noise(3))], result(1))
    for operand in model.main.operands.values():
        operand.name = ""
    agrees_with_litert(model, inputs, tmp_path)
    graph = nom.load(tmp_path / "source.onert.circle").main
    assert (graph.inputs[0].name, graph.output_names) == ("", ("",))


@pytest.mark.parametrize("part", ["REAL", "IMAG", "COMPLEX_ABS"])
@pytest.mark.parametrize(("shape", "lengths"), [((3, 1, 12), (1, 16)), ((2, 3, 10), (4, 8))])
def test_a_part_of_a_spectrum(part, shape, lengths, tmp_path):
    def builtin(code, operands, type):
        return nom.GenericOperator(operands, name=code, type=type, annotation=nom.Annotation({"code": code}))

    graph, bins = nom.Graph(), (shape[0], lengths[0], lengths[1] // 2 + 1)
    x = graph.input("x", nom.TensorType("f32", shape))
    spectrum = ops.Reshape(builtin("RFFT2D", [x, np.int32(lengths)], nom.TensorType("c64", bins)), (shape[0], -1))
    graph.output(builtin(part, [spectrum], spectrum.type.with_dtype("f32")))
    agrees_with_litert(nom.onert.lower_module(graph), [noise(*shape)], tmp_path)


def composite(body):
    x, y = Operand((2, 3), name="x"), Operand((2, 3), name="y")
    options = {"name": "odml.anything", "decomposition_subgraph_index": 1, "composite_attributes": b"\0\0\1\0\0\x24\1"}
    return Model([single("STABLEHLO_COMPOSITE", [x], [y], "StableHLOCompositeOptions", options), body])


def test_a_composite_is_inlined(tmp_path):
    body = single("TANH", [Operand((2, 3))], [Operand((2, 3))])
    run = agrees_with_litert(composite(body), [noise(2, 3)], tmp_path)
    assert [op.kind.name for op in run.result.main.operators] == ["Tanh"]


def test_every_signature_is_kept_and_right(tmp_path):
    def graph(name, function):
        made = nom.Graph(name)
        made.output(function(made.input("x", "f32[2,3]")), "y")
        return made

    graphs = [graph("first", ops.HardSwish), graph("second", ops.Ceil)]
    signatures = [nom.Signature(each.name, place, (("in", 0),), (("out", 0),)) for place, each in enumerate(graphs)]
    nom.save(nom.Module(graphs, signatures), tmp_path / "source.tflite")
    module, x = nom.load(optimized(tmp_path / "source.tflite")[1]), noise(2, 3, reach=4)
    assert module.signatures == signatures
    for old, new in zip(graphs, module.graphs):
        nom.save(new, tmp_path / "one.circle")
        assert_close(run_file(tmp_path / "one.circle", [x]).outputs, [nom.evaluate(old, {"x": x})["y"]])


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("times", [0, 3])
def test_if_inside_while(times, quantized, tmp_path):
    type = nom.TensorType("i8", (4,), quantization=Quantization(0.05, 2)) if quantized else nom.TensorType("f32", (4,))

    def graph(function, *types):
        made = nom.Graph()
        for value in function(*(made.input(f"v{place}", each) for place, each in enumerate(types))):
            made.output(value)
        return made

    branches = [graph(lambda x, cls=cls: [cls(x)], type) for cls in (ops.HardSwish, ops.Abs)]
    condition = graph(lambda count, x: [ops.Greater(count, 0)], "i32[1]", type)
    body = graph(lambda count, x: [count - 1, ops.If(ops.Greater(count, 1), [x], *branches)], "i32[1]", type)
    nom.save(
        graph(lambda *values: ops.While(values, condition, body).results, "i32[1]", type), tmp_path / "source.tflite"
    )
    inputs = [np.int32([times]), (np.array([-50, -9, 20, 90]) * (1 if quantized else 0.05)).astype(type.dtype.numpy)]
    _, path = optimized(tmp_path / "source.tflite")
    assert_close(run_file(path, inputs).outputs, run_file(tmp_path / "source.tflite", inputs).outputs, steps=1)


def test_circles_rope_is_right_at_every_position(tmp_path):
    x, sin, cos = (noise(1, 2, 3, 4, seed=seed) for seed in range(3))
    model, inputs = one_operator("ROPE", [Fed(x), sin, cos], result(4), "RoPE", {"mode": 0})
    _, path = optimized(written(model, tmp_path / "source.circle"))
    assert_close(run_file(path, inputs).outputs, [x * cos + np.concatenate([-x[..., 2:], x[..., :2]], -1) * sin])


def test_remove_fake_quant_is_opt_in(tmp_path):
    source = written(UNTYPED["FAKE_QUANT"]()[0], tmp_path / "source.tflite")
    assert len(optimized(source)[0].result.main.operators) > 1
    assert not optimized(source, passes=["remove_fake_quant"])[0].result.main.operators


@pytest.mark.parametrize(
    ("code", "operands"),
    [("WHERE", [Fed([True, False])]), ("L2_POOL_2D", [Fed(noise(3))]), ("SCATTER_ND", [Fed(noise(3))])],
)
def test_what_has_no_rewrite_or_is_malformed_is_refused_by_name(code, operands, tmp_path):
    source = written(one_operator(code, operands, result(2))[0], tmp_path / "source.tflite")
    with pytest.raises(nom.UnsupportedError, match=rf"{code} \(1\)"):
        optimized(source)


def test_sparse_and_half_weights_become_dense_f32(tmp_path):
    rows = {"format": 1, "array_segments": ("Int32Vector", {"values": (0, 1, 3)})}
    rows["array_indices"] = ("Int32Vector", {"values": (2, 0, 1)})
    sparsity = {"traversal_order": (0, 1), "dim_metadata": ({"format": 0, "dense_size": 2}, rows)}
    stored = Operand((2, 3), nom.DType.f16, data=np.float16([1.5, -2, 3]).view(np.uint8), extras={"sparsity": sparsity})
    graph = single("DENSIFY", [stored], [Operand((2, 3), nom.DType.f16)])
    [dense], weight = graph.outputs, graph.add_operand(Operand((2, 3)))
    graph.inputs, graph.outputs = ([graph.add_operand(Operand((1, size), name=f"n{size}"))] for size in (3, 2))
    graph.add_operation(Operation.create("DEQUANTIZE", [dense], [weight]))
    operands = [*graph.inputs, weight, OperandIndex.undefined()]
    graph.add_operation(
        Operation.create("FULLY_CONNECTED", operands, graph.outputs, options_table="FullyConnectedOptions")
    )
    run = agrees_with_litert(Model([graph]), [noise(1, 3)], tmp_path)
    assert [op.kind.name for op in run.result.main.operators] == ["FullyConnected"]
