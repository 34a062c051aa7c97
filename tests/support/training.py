"""Models and data to train on."""

import numpy as np

import nom
from support.onnx_models import build, saved

MLP = """(float[{batch}, 6] x) => (y) {{
    a = Gemm <transB = 1> (x, w1, b1)
    b = Relu(a)
    c = MatMul(b, w2)
    d = Add(c, b2)
    e = Clip(d, zero, six)
    logits = Gemm(e, w3)
    y = {last}(logits)
}}"""
CNN = """(float[{batch}, 2, 8, 8] x) => (y) {{
    a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
    b = Relu(a)
    c = Conv <pads = [1, 1, 1, 1], group = 4> (b, w2, b2)
    d = Conv(c, w3, b3)
    e = Add(b, d)
    f = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (e)
    g = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (f)
    h = Flatten(g)
    logits = Gemm <transB = 1> (h, w4, b4)
    y = {last}(logits)
}}"""
MODELS = {
    "mlp": (MLP, {"w1": (8, 6), "b1": (8,), "w2": (8, 5), "b2": (5,), "w3": (5, 3)}),
    "cnn": (
        CNN,
        {"w1": (4, 2, 3, 3), "w2": (4, 1, 3, 3), "w3": (4, 4, 1, 1), "w4": (3, 16), "b4": (3,)}
        | dict.fromkeys(("b1", "b2", "b3"), (4,)),
    ),
}


def random_weights(**shapes):
    random = np.random.default_rng(1)
    return {name: random.normal(0, 0.35, shape).astype(np.float32) for name, shape in shapes.items()}


def loaded(folder, text, **constants):
    return nom.load(saved(folder, build(text, zero=0.0, six=6.0, **constants)))


def model(folder, name, batch="N", last="Identity"):
    """It is also in `folder`, as model.onnx."""
    text, shapes = MODELS[name]
    return loaded(folder, text.format(batch=batch, last=last), **random_weights(**shapes))


def data_for(module, count, loss="mse"):
    random, graph = np.random.default_rng(2), module.main
    data = {tensor.name: random.normal(size=(count, *tensor.shape[1:])).astype(np.float32) for tensor in graph.inputs}
    for name, tensor in zip(graph.output_names, graph.outputs):
        indices = random.integers(tensor.shape[-1], size=(count, *tensor.shape[1:-1]))
        data[name] = indices if loss == "cce" else random.normal(size=(count, *tensor.shape[1:]))
    return data


def weights_of(training):
    return {each.name: each.value for each in training.model.main.constants if each.name in training.weights}


def assert_same_training(first, second, tolerance=1e-4):
    np.testing.assert_allclose(first.losses, second.losses, rtol=0, atol=tolerance)
    ours, theirs = weights_of(first), weights_of(second)
    assert sorted(ours) == sorted(theirs) == sorted(first.weights)
    for name, value in ours.items():
        np.testing.assert_allclose(value.ravel(), theirs[name].ravel(), rtol=0, atol=tolerance, err_msg=name)
