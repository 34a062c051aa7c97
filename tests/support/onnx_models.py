"""ONNX models written as text, and held against onnxruntime."""

import re

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

import nom
from nom.ir.interpreter import same_values
from nom.runtimes import run_file
from support.onert_runs import run_on_onert


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def build(text, opset=18, **constants):
    """A model from `(float[2] x) => (y) { ... }`, followed by any functions. Outputs need no types."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} main {text}")
    for name, value in constants.items():
        array = np.asarray(value)
        is_literal = not isinstance(value, np.ndarray | np.generic) and array.dtype == np.float64
        model.graph.initializer.append(numpy_helper.from_array(array.astype(np.float32) if is_literal else array, name))
    return model


def single(call, inputs, outputs="y", opset=18, **constants):
    """A model of one node, such as `single("Relu(x)", "float[2] x")`."""
    return build(f"({inputs}) => ({outputs}) {{ {outputs} = {call} }}", opset, **constants)


def saved(folder, model):
    onnx.save(model, path := folder / "model.onnx")
    return path


def samples(model, sizes=None, seed=0, /, **given):
    """Inputs by name: noise, or small integers. `sizes` has a size for each symbol."""
    stored, rng, arrays = {tensor.name for tensor in model.graph.initializer}, np.random.default_rng(seed), {}
    for port in model.graph.input:
        type = port.type.tensor_type
        shape = [sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in type.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(type.elem_type)
        if port.name in given:
            arrays[port.name] = np.asarray(given[port.name], dtype)
        elif port.name not in stored:
            values = (
                rng.standard_normal(shape)
                if dtype.kind == "f"
                else rng.integers(0, 2 if dtype.kind == "b" else 5, shape)
            )
            arrays[port.name] = np.asarray(values, dtype)
    return arrays


def assert_same(actual, expected, tolerance=1e-4):
    assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected]
    for place, (got, want) in enumerate(zip(actual, expected)):
        assert same_values(got, want, tolerance), f"output {place} is\n{got}\nand not\n{want}"


def check(folder, model, *sizes, tolerance=1e-4, keep_inputs=(), **given):
    """The model must give onnxruntime's values as imported, and optimised on onert, at each set of sizes in turn."""
    path = saved(folder, model)
    module = nom.load(path, keep_inputs=keep_inputs)
    nom.verify(module)
    feeds = [samples(model, each, seed, **given) for seed, each in enumerate(sizes or [{}, {}])]
    expected = [run_file(path, feed).outputs for feed in feeds]
    result = nom.optimize(module).result
    assert result.main.output_names == tuple(port.name for port in model.graph.output)
    nom.save(result, folder / "model.circle")
    for feed, outputs in zip(feeds, expected):
        assert_same(list(nom.evaluate(module, feed).values()), outputs, tolerance)
    for actual, outputs in zip(run_on_onert(folder / "model.circle", [list(f.values()) for f in feeds]), expected):
        assert_same(actual, outputs, tolerance)
    return result.main


def short(value):
    """A test id."""
    return re.sub(r"\s+", "", value)[:70] if isinstance(value, str) else ""


def kinds(graph):
    return [op.kind.name for op in graph.operators]
