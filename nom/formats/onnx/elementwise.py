"""Element-wise operators and activations."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from nom import ops
from nom.errors import UnsupportedError
from nom.formats.onnx.build import cast, filled
from nom.formats.onnx.node import Node, Result, converts
from nom.formats.onnx.tensors import dtype_of
from nom.ir.types import DType
from nom.ir.value import Const, Tensor

_NAMESAKES = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Celu Cos Cosh Div Elu
    Equal Erf Exp Floor Greater GreaterOrEqual HardSigmoid HardSwish IsInf IsNaN LeakyRelu Less LessOrEqual Log Mish
    Mod Mul Neg Not Or PRelu Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Swish
    Tan Tanh ThresholdedRelu Where Xor
"""


@converts(*_NAMESAKES.split())
def namesake(node: Node) -> Result:
    """nom's operator has ONNX's name, attributes and defaults."""
    cls: Any = getattr(ops, node.op_type)
    defaults = cls.schema.defaults
    attributes = {name: type(defaults[name])(node.get(name)) for name in node.attributes if name in defaults}
    return cls(*node.tensors, **attributes)  # type: ignore[no-any-return]


@converts("Identity")
def identity(node: Node) -> Result:
    if isinstance(x := node.inputs[0], Const) and x.dtype.is_float:
        return Const(x.value, copy=False)  # PyTorch's way to store equal parameters once; they train apart
    return node.inputs[0]


@converts("Dropout")
def dropout(node: Node) -> list[Result]:
    node.ignore("ratio", "seed")
    if node.number(2, "training_mode", False) and node.number(1, "ratio", 0.5):
        raise UnsupportedError("it is in training mode; export the model in evaluation mode")
    mask_type = DType.bool if node.opset >= 10 else node[0].dtype
    return [node[0], filled(1, mask_type, ops.sizes_of(node[0])) if node.wants(1) else None]


@converts("Cast", "CastLike")
def cast_to(node: Node) -> Result:
    node.ignore("saturate", "round_mode")  # they concern 8-bit floats only
    dtype = dtype_of(node.get("to")) if node.op_type == "Cast" else node[1].dtype
    if DType.string in (dtype, node[0].dtype):
        raise UnsupportedError("it converts strings")
    return cast(node[0], dtype)


@converts("Sum", "Mean", "Max", "Min")
def variadic(node: Node) -> Result:
    cls = {"Max": ops.Maximum, "Min": ops.Minimum}.get(node.op_type, ops.Add)
    combined: Tensor = functools.reduce(lambda a, b: cls(a, b).result, node.tensors)
    return combined / len(node.inputs) if node.op_type == "Mean" else combined


@converts("Pow")
def power(node: Node) -> Result:
    base, exponent = node[0], node[1]
    if base.dtype.is_integer and exponent.dtype.is_float:
        return cast(ops.Pow(cast(base, exponent.dtype), exponent), base.dtype)
    return ops.Pow(base, cast(exponent, base.dtype))


@converts("Clip")
def clip(node: Node) -> Result:
    x, low, high = node[0], node.optional(1), node.optional(2)
    if all(bound is None or isinstance(bound, Const) for bound in (low, high)):
        largest = float(np.finfo(np.float32).max) if node.opset < 11 else math.inf
        return ops.Clip(x, node.number(1, "min", -largest), node.number(2, "max", largest))
    raised = x if low is None else ops.Maximum(x, low)
    return raised if high is None else ops.Minimum(raised, high)


@converts("Gelu")
def gelu(node: Node) -> Result:
    return ops.Gelu(node[0], node.choice("approximate", "none", "tanh") == "tanh")


@converts("BitShift")
def bit_shift(node: Node) -> Result:
    return ops.BitShift(node[0], node[1], node.choice("direction", "LEFT", "RIGHT").lower())


@converts("Expm1")
def exp_minus_one(node: Node) -> Result:
    """tanh(x/2) * (exp(x) + 1), which keeps its precision near zero."""
    return ops.Tanh(node[0] * 0.5) * (ops.Exp(node[0]) + 1)


@converts("Log1p")
def log_of_one_plus(node: Node) -> Result:
    """The quotient undoes the rounding of 1 + x."""
    x, rounded = node[0], node[0] + 1
    is_own_logarithm = ops.Or(ops.Equal(rounded, 1), ops.Equal(x, math.inf))
    return ops.Where(is_own_logarithm, x, ops.Log(rounded) * (x / (rounded - 1)))
