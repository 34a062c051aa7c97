"""The interpreter is what every rule is judged by, so it is itself judged by onnxruntime."""

import numpy as np
import pytest
from onnx import helper

import nom
from nom import Const, ops

onnxruntime = pytest.importorskip("onnxruntime")

UNARY = """Abs Neg Sign Floor Ceil Round Reciprocal Sqrt Erf Exp Log Sin Cos Tan Sinh Cosh Tanh Asin Acos Atan Asinh
Acosh Atanh IsNaN IsInf Relu Sigmoid Gelu LeakyRelu Elu Celu Selu HardSigmoid HardSwish Softplus Softsign Mish
ThresholdedRelu Shrink Softmax LogSoftmax"""
BINARY = "Add Sub Mul Div Mod Equal Less LessOrEqual Greater GreaterOrEqual BitwiseAnd BitwiseOr BitwiseXor"


def by_onnxruntime(name, arrays, **attributes):
    feeds = {f"x{place}": array for place, array in enumerate(arrays)}
    inputs = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for k, v in feeds.items()
    ]
    node = helper.make_node(name, list(feeds), ["y"], **attributes)
    graph = helper.make_graph([node], "g", inputs, [helper.make_empty_tensor_value_info("y")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)[0]


def agree(op, expected):
    [actual] = nom.evaluate_operator(op)
    assert (actual.value.dtype, op.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(actual.value.astype(float), expected.astype(float), rtol=2e-5, atol=1e-5)


@pytest.mark.parametrize("name", UNARY.split())
def test_unary(name):
    x = np.float32([sign * size for size in (0, 1e-3, 0.3, 0.5, 1, 1.5, 2.5, 7, 30, 100) for sign in (1, -1)])
    agree(getattr(ops, name)(Const(x)), by_onnxruntime(name, [x]))


@pytest.mark.parametrize("name", BINARY.split())
def test_binary_on_integers_of_both_signs(name):
    a, b = np.int32([[-7], [-6], [0], [2], [7]]), np.int32([-3, -2, 2, 7])
    agree(getattr(ops, name)(Const(a), Const(b)), by_onnxruntime(name, [a, b]))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("name", ["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
def test_windows_in_both_layouts(name, seed):
    rng = np.random.default_rng(seed)
    kernel, strides, dilations = (rng.integers(1, top, 2).tolist() for top in (4, 4, 3))
    pads, groups = rng.integers(0, kernel, (2, 2)), int(rng.choice([1, 2, 4]))
    x = rng.standard_normal((2, 4, 7, 6), np.float32)
    shared = {"strides": strides, "dilations": dilations}
    theirs, arrays, operands = {"pads": pads.ravel().tolist(), "kernel_shape": kernel}, [x], [x]
    ours = {"pads": pads.T} | ({"kernel": kernel} if "Pool" in name else {"groups": groups})
    if "Conv" in name:
        weight, bias = rng.standard_normal((8, 4 // groups, *kernel), np.float32), rng.standard_normal(8, np.float32)
        operands += [weight, bias]
        if name == "ConvTranspose":
            weight = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2).reshape(4, -1, *kernel)
            shared["output_padding"] = rng.integers(0, strides).tolist()
        arrays += [weight, bias]
        theirs["group"] = groups
    expected = by_onnxruntime(name, arrays, **shared, **theirs)
    agree(getattr(ops, name)(*map(Const, operands), **shared, **ours), expected)
    moved = [Const(array.transpose(ops.TO_NHWC) if array.ndim == 4 else array) for array in operands]
    agree(getattr(ops, name)(*moved, **shared, **ours, layout="NHWC"), expected.transpose(ops.TO_NHWC))


@pytest.mark.parametrize(
    ("name", "make", "vectors", "attributes"),
    [
        ("BatchNormalization", lambda *xs: ops.BatchNorm(*xs, epsilon=0.1), 4, {"epsilon": 0.1}),
        ("InstanceNormalization", ops.InstanceNorm, 2, {}),
        ("LayerNormalization", ops.LayerNorm, 2, {}),
        ("DepthToSpace", lambda x: ops.DepthToSpace(x, 2), 0, {"blocksize": 2}),
        ("SpaceToDepth", lambda x: ops.SpaceToDepth(x, 2), 0, {"blocksize": 2}),
        ("ArgMin", lambda x: ops.ArgMin(x, 1), 0, {"axis": 1, "keepdims": 0}),
    ],
)
def test_layers(name, make, vectors, attributes):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal((2, 4, 6, 4), np.float32), *rng.random((vectors, 4), np.float32)]
    agree(make(*map(Const, arrays)), by_onnxruntime(name, arrays, **attributes))
