"""Each result stays in its place, used or not: every one is made the only output in turn, and checked by a runtime."""

import numpy as np
import pytest

from nom.formats.circle import read, write
from nom.ir.types import DType
from nom.onert.graph import Graph, Model
from nom.onert.operand import Operand
from nom.runtimes import run_file
from support.circle_files import constant, single, unpack

X = np.float32([3, 1, 3, 2])
BOXES = np.float32([[0, 0, 1, 1], [0, 0, 1, 1], [5, 5, 6, 6]])


def f32(*shape, **fields):
    return Operand(shape, **fields)


def i32(*shape):
    return Operand(shape, DType.i32)


def swap():
    graph = Graph()
    graph.inputs = [graph.add_operand(f32(4, name=name)) for name in "ab"]
    graph.outputs = graph.inputs[::-1]
    return graph


def split(used):
    graph = single("SPLIT", [constant(0, "i"), f32(4)], [f32(2), f32(2)], "SplitOptions", {"num_splits": 2}, used=used)
    return [graph], [X], [X[:2], X[2:]]


def split_v(used):
    inputs = [f32(4), constant([1, 3], "i"), constant(0, "i")]
    graph = single("SPLIT_V", inputs, [f32(1), f32(3)], "SplitVOptions", {"num_splits": 2}, used=used)
    return [graph], [X], [X[:1], X[1:]]


def unstack(used):
    graph = single("UNPACK", [f32(2, 2)], [f32(2), f32(2)], "UnpackOptions", {"num": 2}, used=used)
    return [graph], [X.reshape(2, 2)], [X[:2], X[2:]]


def top_k(used):
    graph = single("TOPK_V2", [f32(3), constant(2, "i")], [f32(2), i32(2)], "TopKV2Options", used=used)
    return [graph], [X[1:]], [[3, 2], [1, 2]]


def unique(used):
    graph = single("UNIQUE", [f32(4)], [f32(3), i32(4)], "UniqueOptions", used=used)
    return [graph], [X], [[3, 1, 2], [0, 1, 0, 2]]


def suppression_inputs():
    return [f32(3, 4), f32(3), constant(2, "i"), constant(0.5, "f"), constant(0, "f")]


def suppression_v4(used):
    graph = single("NON_MAX_SUPPRESSION_V4", suppression_inputs(), [i32(2), i32()], used=used)
    return [graph], [BOXES, X[1:]], [[1, 2], 2]


def suppression_v5(used):
    inputs = [*suppression_inputs(), constant(0, "f")]
    graph = single("NON_MAX_SUPPRESSION_V5", inputs, [i32(2), f32(2), i32()], used=used)
    return [graph], [BOXES, X[1:]], [[1, 2], [3, 2], 2]


def branch(used):
    options = {"then_subgraph_index": 1, "else_subgraph_index": 2}
    graph = single("IF", [Operand((1,), DType.bool), f32(4), f32(4)], [f32(4), f32(4)], "IfOptions", options, used=used)
    return [graph, swap(), swap()], [np.array([True]), X, -X], [-X, X]


def loop(used):
    options = {"cond_subgraph_index": 1, "body_subgraph_index": 2}
    graph = single("WHILE", [f32(1), f32(1)], [f32(1), f32(1)], "WhileOptions", options, used=used)
    condition = single("LESS", [f32(1), f32(1)], [Operand((1,), DType.bool)])
    body = single("ADD", [f32(1), constant([2], "f")], [f32(1)], "AddOptions")
    body.add_output(limit := body.add_operand(f32(1, name="limit")))
    body.add_input(limit)
    return [graph, condition, body], [np.float32([0]), np.float32([5])], [[6], [5]]


def custom(used):
    """LiteRT's own detection post-processing, which it has built in."""
    from flatbuffers import flexbuffers

    scales = {f"{axis}_scale": 1.0 for axis in "yxhw"}
    options = {"max_detections": 1, "max_classes_per_detection": 1, "num_classes": 2, **scales}
    options |= {"nms_score_threshold": 0.0, "nms_iou_threshold": 0.5}
    graph = single(
        "CUSTOM",
        [f32(1, 1, 4), f32(1, 1, 2), constant([[2, 2, 2, 2]], "f")],
        [f32(1, 1, 4), f32(1, 1), f32(1, 1), f32(1)],
        custom_code="TFLite_Detection_PostProcess",
        custom_options=bytes(flexbuffers.Dumps(options)),
        used=used,
    )
    inputs = [np.zeros((1, 1, 4), "f"), np.float32([[[0.25, 0.75]]])]
    return [graph], inputs, [[[[1, 1, 3, 3]]], [[1]], [[0.75]], [1]]


def bidirectional_lstm(used):
    def direction(weight):
        gates = [constant([[value]], "f") for value in [weight] * 4 + [0] * 4]
        return [*gates, None, None, None, *(constant([0], "f") for _ in range(4)), None, None]

    def step(weight):
        gate = 1 / (1 + np.exp(-weight))
        return [[[gate * np.tanh(gate * np.tanh(weight))]]]

    states = [f32(1, 1, is_variable=True) for _ in range(4)]
    inputs = [f32(1, 1, 1), *direction(1), *direction(-2), *states, *[None] * 9]
    table, options = "BidirectionalSequenceLSTMOptions", {"fused_activation_function": 4}
    graph = single("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, [f32(1, 1, 1), f32(1, 1, 1)], table, options, used=used)
    return [graph], [np.ones((1, 1, 1), "f")], [step(1), step(-2)]


ON_ONERT = [split, unstack, top_k, branch, loop]


@pytest.mark.parametrize(
    "build", [*ON_ONERT, split_v, unique, suppression_v4, suppression_v5, custom, bidirectional_lstm]
)
def test_each_result_in_its_place(build, tmp_path):
    circle, tflite = tmp_path / "m.circle", tmp_path / "m.tflite"
    _, inputs, results = build(None)
    for place, expected in enumerate(results):
        graphs, _, _ = build([place])
        write(Model(graphs), circle)
        write(read(circle), tflite)
        for path in (circle, tflite):
            main = unpack(path).subgraphs[0]
            assert len(set(main.operators[0].outputs)) == len(results)
            assert main.outputs.tolist() == [main.operators[0].outputs[place]]
        for path in (circle, tflite) if build in ON_ONERT else (tflite,):
            np.testing.assert_allclose(run_file(path, inputs).outputs[0], expected, rtol=1e-4)
