"""Which quantised operators onert's cpu backend runs, and runs right."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nom import Const, DType, NeuralNetOperator, Quantization, Tensor, onert, ops

from ...legalize.judging import Cause, Problem

_STORED = (DType.u8, DType.i8, DType.i16, DType.i32, DType.i64)


def _kernels(codes: str, dtypes: str, max_rank: int = 4) -> dict[str, tuple[frozenset[DType], int]]:
    return dict.fromkeys(codes.split(), (frozenset(map(DType.of, dtypes.split())), max_rank))


# By code: the stored types of the data, and the highest rank.
KERNELS = {
    **_kernels("CONV_2D DEPTHWISE_CONV_2D AVERAGE_POOL_2D PAD PADV2 RESIZE_BILINEAR", "u8 i8"),
    **_kernels("ADD SUB MUL SOFTMAX", "u8 i8"),
    **_kernels("FULLY_CONNECTED MAX_POOL_2D MAXIMUM MINIMUM SLICE", "u8"),
    **_kernels("LOGISTIC TANH ARG_MAX ARG_MIN TRANSPOSE SPLIT GATHER", "u8", 6),
    **_kernels("CONCATENATION DEQUANTIZE", "u8 i8 i16", 6),
    **_kernels("QUANTIZE", "f32 u8 i8", 6),
    **_kernels("STRIDED_SLICE", "i16", 5),
    **_kernels("RESHAPE SQUEEZE EXPAND_DIMS SHAPE", "u8 i8 i16 i32 i64", 6),
}
_FOR_SCALARS = ("ADD", "SUB", "MUL", "QUANTIZE", "DEQUANTIZE", "RESHAPE", "EXPAND_DIMS", "SHAPE")
_CONVERSIONS = {(DType.f32, DType.u8), (DType.f32, DType.i16), (DType.u8, DType.i8), (DType.i8, DType.u8)}
_PROBABILITIES = {DType.u8: Quantization(1 / 256, 0), DType.i8: Quantization(1 / 256, -128)}


def can_store(tensor: Tensor | NeuralNetOperator) -> bool:
    """Whether onert loads a file with a tensor of this type."""
    if tensor.quantization is None:
        return tensor.dtype is not DType.i16
    return tensor.dtype in _STORED and not (tensor.dtype is DType.i16 and any(tensor.quantization.zero_point))


def _data(op: NeuralNetOperator) -> list[Tensor]:
    has_one = isinstance(op, ops.Rearrange | ops.Indexing | ops.Convolution | ops.FullyConnected)
    return op.inputs[:1] if has_one else op.inputs


def keeps_quantization(op: Any) -> bool:
    return len({tensor.quantization for tensor in (*_data(op), *op.results)}) == 1


def _has_plain_weights(op: Any) -> bool:
    weight, quantization = op.weight, op.weight.quantization
    if not isinstance(weight, Const) or not quantization or weight.dtype is not op.x.dtype:
        return False
    if weight.dtype is DType.u8:
        return not quantization.per_channel
    along_outputs = not quantization.per_channel or quantization.axis == op.weight_channel_axis
    return along_outputs and not any(quantization.zero_point)


def _has_integer_bias(op: Any) -> bool:
    return op.bias is None or (isinstance(op.bias, Const) and op.bias.dtype is DType.i32)


_LAYER = [(_has_plain_weights, "it cannot use such weights"), (_has_integer_bias, "it needs an i32 bias")]
_BIAS = (lambda op: op.bias, "it needs a bias")
_ALIKE: list[tuple[Callable[[Any], object], str]] = [(keeps_quantization, "it does not rescale")]

FORMS: dict[str, list[tuple[Callable[[Any], object], str]]] = {
    "CONV_2D": [(lambda op: op.groups == 1, "it gets groups wrong"), _BIAS, *_LAYER],
    "DEPTHWISE_CONV_2D": [_BIAS, *_LAYER],
    "FULLY_CONNECTED": [(lambda op: op.x.rank > 1, "it rejects vectors"), *_LAYER],
    "SOFTMAX": [(lambda op: op.quantization == _PROBABILITIES[op.x.dtype], "it needs the scale 1/256")],
    "QUANTIZE": [(lambda op: (op.x.dtype, op.dtype) in _CONVERSIONS, "it has no kernel for this pair of types")],
    "CONCATENATION": [(lambda op: op.dtype is DType.u8 or keeps_quantization(op), "it rescales only u8")],
    "RESIZE_BILINEAR": [
        (lambda op: op.dtype is DType.u8 or op.coordinates != "half_pixel", "it gets half-pixel centres wrong for i8"),
        *_ALIKE,
    ],
    "RESHAPE": [
        (lambda op: isinstance(op, ops.Reinterpret) or keeps_quantization(op), "it does not rescale"),
        (lambda op: all(sizes.dtype is DType.i32 for sizes in op.inputs[1:]), "it needs i32 sizes"),
    ],
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "MAXIMUM", "MINIMUM", "PAD", "PADV2", "TRANSPOSE"), _ALIKE),
    **dict.fromkeys(("SLICE", "STRIDED_SLICE", "SPLIT", "GATHER", "SQUEEZE", "EXPAND_DIMS"), _ALIKE),
}


def is_hybrid(op: NeuralNetOperator) -> bool:
    """Real activations with quantised weights."""
    return isinstance(op, ops.Convolution | ops.FullyConnected | ops.MatMul) and op.is_quantized and not op.quantization


def _hybrid_problem(op: Any) -> str | None:
    """onert rounds the activations symmetrically, which is twice as coarse as a file may ask for."""
    if not isinstance(op, ops.FullyConnected) or not isinstance(op.weight, Const) or op.weight.dtype is not DType.i8:
        return "it has no good kernel for real activations with such weights"
    quantization, options = op.weight.quantization, op.annotation.data.get("options", {}) if op.annotation else {}
    if not quantization or quantization.per_channel or any(quantization.zero_point):
        return "it gets per-channel and asymmetric weights wrong"
    is_plain = op.x.dtype is DType.f32 and 2 <= op.x.rank <= 4 and (op.bias is None or op.bias.dtype is DType.f32)
    return None if is_plain and not options.get("asymmetric_quantize_inputs") else "it has no kernel for this form"


def _problem(op: NeuralNetOperator) -> str | None:
    code, tensors = onert.code_for(op), [*op.inputs, *op.results]
    if odd := next((tensor for tensor in tensors if not can_store(tensor)), None):
        return f"onert cannot hold {odd.type.with_shape(())}".replace("[]", "")
    if code in ("IF", "WHILE"):
        return None
    if any(tensor.type.shape is None for tensor in tensors):
        return "the rank of a tensor is not known"
    if any(0 in tensor.shape for tensor in tensors):
        return "kernels overrun tensors without elements"
    if isinstance(op, ops.Windowed) and op.pads == "same":
        return f"{code} keeps the padding of the first image size"
    if is_hybrid(op):
        return (problem := _hybrid_problem(op)) and f"{code}: {problem}"
    if code is None or code not in KERNELS:
        return f"onert has no quantised {code}" if code else "Circle has no operator of this form"
    dtypes, max_rank = KERNELS[code]
    data = _data(op)
    if odd := next((tensor for tensor in data if tensor.dtype not in dtypes), None):
        return f"{code} has no kernel for quantised {odd.dtype}"
    if not isinstance(op, ops.Quantize | ops.Dequantize | ops.Reinterpret | ops.ArgReduce | ops.Shape):
        data = [*data, *op.results]
        if len({tensor.dtype for tensor in data}) > 1 or not all(tensor.quantization for tensor in data):
            return f"{code} needs one quantised type throughout"
    is_per_channel = any(each.quantization and each.quantization.per_channel for each in (*data, *op.results))
    if is_per_channel and not isinstance(op, ops.Reinterpret | ops.Shape):
        return f"{code} gets per-channel data wrong"
    if max(tensor.rank for tensor in tensors) > max_rank or (not data[0].rank and code not in _FOR_SCALARS):
        return f"quantised {code} has no kernel for this rank"
    return next((f"{code}: {otherwise}" for holds, otherwise in FORMS.get(code, ()) if not holds(op)), None)


def judge_quantized(op: NeuralNetOperator) -> Problem | None:
    """For an operator that has a quantised tensor."""
    problem = _problem(op)
    return Problem(Cause.QUANTIZED, problem) if problem else None
