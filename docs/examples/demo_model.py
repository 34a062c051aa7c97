"""Write a small image classifier with convolutions and self-attention, spelled as exporters leave one.

python demo_model.py demo.onnx
"""

import sys

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH, HEADS, TOKENS, CLASSES = 64, 4, 8 * 8, 10
rng = np.random.default_rng(0)
nodes, initializers = [], []


def node(op_type, *inputs, **attributes):
    name = f"{op_type.lower()}_{len(nodes)}"
    names = [each if isinstance(each, str) else constant(each) for each in inputs]
    nodes.append(helper.make_node(op_type, names, [name], name, **attributes))
    return name


def constant(value):
    array = np.asarray(value)
    array = array.astype(np.float32) if array.dtype.kind == "f" else array
    initializers.append(numpy_helper.from_array(array, f"constant_{len(initializers)}"))
    return initializers[-1].name


def weight(*shape, fan_in=100):
    return rng.standard_normal(shape) / np.sqrt(fan_in)


def conv_block(x, inputs, outputs):
    x = node("Conv", x, weight(outputs, inputs, 3, 3, fan_in=9 * inputs), pads=[1] * 4, strides=[2, 2])
    x = node("BatchNormalization", x, 1 + weight(outputs), weight(outputs), weight(outputs), 1 + weight(outputs))
    return node("Relu", x)


def linear(x, inputs, outputs):
    return node("Add", node("MatMul", x, weight(inputs, outputs, fan_in=inputs)), weight(outputs))


def layer_norm(x):
    centred = node("Sub", x, node("ReduceMean", x, axes=[-1]))
    variance = node("ReduceMean", node("Pow", centred, 2.0), axes=[-1])
    standard = node("Div", centred, node("Sqrt", node("Add", variance, 1e-5)))
    return node("Add", node("Mul", standard, 1 + weight(WIDTH)), weight(WIDTH))


def attention(x):
    query, key, value = (
        node("Transpose", node("Reshape", linear(x, WIDTH, WIDTH), [1, TOKENS, HEADS, -1]), perm=perm)
        for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    weights = node("Softmax", node("Div", node("MatMul", query, key), np.sqrt(WIDTH / HEADS)), axis=-1)
    merged = node("Reshape", node("Transpose", node("MatMul", weights, value), perm=[0, 2, 1, 3]), [1, TOKENS, WIDTH])
    return linear(merged, WIDTH, WIDTH)


image = conv_block(conv_block("image", 3, 32), 32, WIDTH)
tokens = node("Transpose", node("Reshape", image, [1, WIDTH, TOKENS]), perm=[0, 2, 1])
tokens = node("Add", tokens, attention(layer_norm(tokens)))
logits = linear(node("ReduceMean", tokens, axes=[1], keepdims=0), WIDTH, CLASSES)
nodes.append(helper.make_node("Softmax", [logits], ["probabilities"], axis=-1))

graph = helper.make_graph(
    nodes,
    "demo",
    [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 32, 32])],
    [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [1, CLASSES])],
    initializers,
)
onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), sys.argv[1])
