"""ONNX's own node tests, as models whose axes, shapes, pads and scales are constants."""

import warnings
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

_PLAIN = (TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL)
_STATIC = {
    *("axes", "axis", "shape", "pads", "scales", "sizes", "roi", "starts", "ends", "steps", "repeats", "split"),
    *("K", "depth", "size", "output_shape", "image_shape", "block_shape", "dft_length", "frame_step", "frame_length"),
    *("ratio", "training_mode"),
}
_ALL_STATIC = {"ConstantOfShape", "Range", "MelWeightMatrix"}


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: dict
    expected: list

    def mismatch(self, outputs):
        """What is wrong with these outputs, or None."""
        for got, want in zip(outputs, self.expected, strict=True):
            if (got.dtype, got.shape) != (want.dtype, want.shape):
                return f"{got.dtype}{got.shape}, not {want.dtype}{want.shape}"
            floor = 1e-5 * np.abs(want[np.isfinite(want)]).max(initial=0) + 1e-6 if want.dtype.kind == "f" else 0
            if not (np.allclose(got, want, 1e-3, floor, equal_nan=True) if floor else np.array_equal(got, want)):
                return f"{got.ravel()[:8]}, not {want.ravel()[:8]}"
        return None


def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collected = collect_testcases(None)
    return [_with_constants(case) for case in collected if "expanded" not in case.name and _is_plain(case.model.graph)]


def _is_plain(graph):
    return all(port.type.tensor_type.elem_type in _PLAIN for port in (*graph.input, *graph.output))


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def _with_constants(case):
    model, (arrays, expected) = case.model, case.data_sets[0]
    inputs = {port.name: _array(array) for port, array in zip(model.graph.input, arrays)}
    for node in model.graph.node:
        if not node.domain:
            formals = onnx.defs.get_schema(node.op_type, model.opset_import[0].version).inputs
            for formal, name in zip(formals, node.input):
                static = formal.name in _STATIC and (node.op_type, formal.name) != ("Attention", "K")
                if name in inputs and (static or node.op_type in _ALL_STATIC):
                    model.graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
    return Case(case.name, model, inputs, [_array(array) for array in expected])
