"""Lifting and lowering: each row in both directions, against the runtimes."""

import numpy as np
import pytest

import nom
from nom import NNLayout, Quantization, TensorType, onert, ops
from nom.formats import circle
from nom.onert.readers import READERS
from nom.onert.table import ROWS, fitting_row
from nom.runtimes import run_file
from support.circle_files import CORPUS
from support.tflite_builtins import TYPED, UNTYPED
from support.tflite_models import assert_close, noise, written

needs_onert = pytest.mark.skipif(not nom.runtimes.is_installed("onert"), reason="onert is not installed")


def evaluated(module, inputs):
    return list(nom.evaluate(module, {x.name: array for x, array in zip(module.main.inputs, inputs)}).values())


@pytest.mark.parametrize("name", [*TYPED, *UNTYPED])
@pytest.mark.sweep
def test_a_builtin_means_what_litert_computes_and_lowers_to_the_same(name, tmp_path):
    model, inputs = (TYPED | UNTYPED)[name]()
    expected = run_file(written(model, tmp_path / "source.tflite"), inputs).outputs
    module = nom.load(tmp_path / "source.tflite")
    assert bool(module.main.operators_of(nom.GenericOperator)) == (name in UNTYPED)
    if name in TYPED:
        assert_close(evaluated(module, inputs), expected)
    nom.save(module, tmp_path / "again.tflite")
    assert_close(run_file(tmp_path / "again.tflite", inputs).outputs, expected)


def graph_of(function, *types):
    graph = nom.Graph()
    for result in function(*(graph.input(f"x{place}", type) for place, type in enumerate(types))).results:
        graph.output(result)
    return graph


def branches(x):
    return ops.If(ops.Less(ops.ReduceSum(x, (0,)), 0), [x], graph_of(ops.Neg, x.type), graph_of(ops.Abs, x.type))


def loop(x):
    return ops.While([x], graph_of(lambda x: ops.Less(x, 9), x.type), graph_of(lambda x: x + 2, x.type))


BYTES = TensorType("u8", quantization=Quantization(0.01, 100))
SCALE = np.float32([1, 2, 3, 4])
BLOCKS = nom.Const(
    noise(2, 32, reach=7).astype(nom.DType.i4.numpy),
    type=TensorType("i4", (2, 32), quantization=Quantization([0.5, -2], axis=1, block=32)),
)
BUILT = {  # the rows that no TFLite case reaches
    "Erf": lambda: graph_of(ops.Erf, "f32[5]"),
    "SQUEEZE": lambda: graph_of(ops.SqueezeAll, "f32[1,5,1]"),
    "ZEROS_LIKE": lambda: graph_of(ops.ZerosLike, "f32[5]"),
    "RMS_NORM": lambda: graph_of(lambda x: ops.RMSNorm(x, SCALE, 0.1), "f32[2,3,4]"),
    "INSTANCE_NORM": lambda: graph_of(
        lambda x: ops.InstanceNorm(x, SCALE, SCALE, layout=NNLayout.NHWC), "f32[1,2,3,4]"
    ),
    "QUANTIZE": lambda: graph_of(lambda x: ops.Reinterpret(ops.Quantize(x, type=BYTES)), "f32[5]"),
    "EMBEDDING_LOOKUP": lambda: graph_of(lambda x: ops.Lookup(BLOCKS, ops.Cast(ops.Less(x, 0), "i32")), "f32[5]"),
    "IF": lambda: graph_of(branches, "f32[3]"),
    "WHILE": lambda: graph_of(loop, "f32[1]"),
}


@needs_onert
@pytest.mark.parametrize("name", BUILT)
def test_a_row_lowers_to_what_onert_computes_and_lifts_back(name, tmp_path):
    module = nom.Module(BUILT[name]())
    inputs = [noise(*x.shape) for x in module.main.inputs]
    nom.save(module, path := tmp_path / "model.circle")
    assert str(nom.load(path)).count("Generic") == 0
    assert_close(evaluated(nom.load(path), inputs), evaluated(module, inputs))
    if name != "INSTANCE_NORM":  # onert has no kernel
        assert_close(run_file(path, inputs).outputs, evaluated(module, inputs))


def test_the_cases_reach_every_row_and_reader():
    modules = [onert.lift(build()[0]) for build in TYPED.values()] + [nom.Module(build()) for build in BUILT.values()]
    reached = {fitting_row(op)[0] for module in modules for op in module.main.operators if fitting_row(op)}
    assert [row.code for row in ROWS if row not in reached and not issubclass(row.cls, ops.Random)] == []  # test_noise
    assert READERS.keys() - {name.split()[0] for name in TYPED} == {"DENSIFY", "INSTANCE_NORM", "RMS_NORM", "ROPE"}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.Split(x, 0, (1, 1, 1)),
        lambda x: ops.Split(x, 1, (1, 2, 1)),
        lambda x: ops.Unstack(x, 0),
        lambda x: ops.TopK(x, 2),
    ],
)
def test_each_of_several_results_keeps_its_place_used_or_not(function, tmp_path):
    graph = graph_of(function, "f32[3,4]")
    [op] = graph.operators
    graph.remove_output(graph.output_names[0])
    lowered = onert.lower(graph)
    assert lowered.operations[0].outputs[1:] == lowered.outputs
    assert len(lowered.operations[0].outputs) == len(op.results)
    nom.save(graph, tmp_path / "model.tflite")
    assert_close(
        run_file(tmp_path / "model.tflite", [noise(3, 4)]).outputs, evaluated(nom.Module(graph), [noise(3, 4)])
    )


def test_operators_without_a_form_are_all_named():
    graph = graph_of(lambda x: ops.Tan(ops.Mish(ops.Tan(x))), "f32[2]")
    with pytest.raises(nom.UnsupportedError, match=r"Tan \(2\), Mish \(1\)"):
        onert.lower(graph)


def test_origins_last_through_optimizing_and_the_file(tmp_path):
    graph = nom.Graph()
    product = ops.MatMul(graph.input("x", "f32[2,3]"), noise(3, 4))
    graph.output(ops.Tanh(ops.Relu(product + noise(4))))
    for op, name in zip(graph.operators, ("product", "bias", "relu", "tanh")):
        op.origin = nom.Origin((name,))
    nom.save(nom.optimize(graph).result, tmp_path / "model.circle")
    sources = [set(op.origin.sources) for op in nom.load(tmp_path / "model.circle").main.operators]
    assert sources == [{"product", "bias", "relu"}, {"tanh"}]


FILES = sorted([*CORPUS.glob("tflite/*.tflite"), *CORPUS.glob("circle/*.circle")])
UNRUNNABLE = {  # the sources that their own runtime rejects, and why
    "litert_multi_add_flex": "Select TensorFlow op",
    "onevscode_test": "bad rank size",
    "onevscode_while_000": "onert crashed",
    "onevscode_wiki40b-lm-en": "Unsupported tensor type: STRING",
    "support_wiki40b-lm-en": "Select TensorFlow op",
    "tflm_audio_preprocessor_int8": "unresolved custom op",
    "tflm_person_detect": "quantized_dimension",
}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
@pytest.mark.sweep
def test_the_corpus_survives_lifting_and_lowering(path, tmp_path):
    if path.stem == "litert_blockwise_quantized":
        with pytest.raises(nom.ModelError, match="no input, constant or result"):
            nom.load(path)
        return
    module = nom.load(path)
    nom.save(module, again := tmp_path / path.name)
    ports = [
        [[(g.operands[i].name, g.operands[i].dtype) for i in side] for side in (g.inputs, g.outputs)]
        for g in (circle.read(path).main, circle.read(again).main)
    ]
    assert ports[0] == ports[1]
    signatures = nom.load(again).signatures
    assert signatures == module.signatures or [*module.signatures, *(s.key for s in signatures)] == ["serving_default"]
    inputs = list(nom.sample_inputs(module.main).values())
    if path.suffix == ".circle" and not nom.runtimes.is_installed("onert"):
        pytest.skip("onert is not installed")
    if reason := UNRUNNABLE.get(path.stem):
        with pytest.raises(nom.ExecutionError, match=reason):
            run_file(path, inputs)
        return
    expected = run_file(path, inputs).outputs
    for actual, wanted in zip(run_file(again, inputs).outputs, expected, strict=True):
        if wanted.dtype.kind == "f":
            assert_close([actual], [wanted])
        else:
            np.testing.assert_array_equal(actual, wanted)
