"""What LiteRT runs right, with its builtin kernels and with the XNNPACK delegate that it applies by default."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nom import Const, DType, NeuralNetOperator, Quantization, onert, ops

from ...legalize.judging import Cause, Problem
from ...tflite.custom import judge_custom
from ...tflite.operators import facts
from ..onert.legality import FORMS as ONERT_FORMS
from ..onert.legality import Kernel, data_operands
from ..onert.quantized import is_hybrid, keeps_quantization

CIRCLE_ONLY = {
    "INSTANCE_NORM",
    "RMS_NORM",
    "ROPE",
    "GRU",
    "ATTENTION",
    "RUN_MODEL",
    "BCQ_FULLY_CONNECTED",
    "BCQ_GATHER",
}
KNOWN_CUSTOM = {"TFLite_Detection_PostProcess", "AudioSpectrogram", "Mfcc", "NumericVerify"}
_ANY = " ".join(dtype.value for dtype in DType)


def _kernels(codes: str, dtypes: str, max_rank: int = 6, min_rank: int = 0) -> dict[str, Kernel]:
    return dict.fromkeys(codes.split(), Kernel(frozenset(map(DType.of, dtypes.split())), max_rank, min_rank))


KERNELS = {
    **_kernels("ADD SUB MUL NEG", "f32 i32 i64"),
    **_kernels("ABS SIGN", "f32 i32"),
    **_kernels("SQUARE EXP LOG SQRT RSQRT SIN COS FLOOR CEIL ROUND LOGISTIC TANH ELU GELU HARD_SWISH", "f32"),
    **_kernels("RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LEAKY_RELU", "f32"),
    **_kernels("DIV", "f32 i32", 5),
    **_kernels("POW PRELU SQUARED_DIFFERENCE", "f32", 4),
    **_kernels("MAXIMUM MINIMUM SELECT_V2", "f32 i32 i64", 5),
    **_kernels("FLOOR_DIV BITWISE_XOR", "f32 i32", 4),
    **_kernels("FLOOR_MOD LESS LESS_EQUAL GREATER GREATER_EQUAL", "f32 i32 i64", 4),
    **_kernels("EQUAL NOT_EQUAL", "f32 i32 i64 bool string", 4),
    **_kernels("LOGICAL_AND LOGICAL_OR", "bool", 4),
    **_kernels("LOGICAL_NOT REDUCE_ANY REDUCE_ALL", "bool"),
    **_kernels("CAST", "f16 f32 f64 i8 i16 i32 i64 u8 u16 u32 bool c64"),
    **_kernels("DEQUANTIZE", "f16"),
    **_kernels("SOFTMAX LOG_SOFTMAX", "f32", min_rank=1),
    **_kernels("L2_NORMALIZATION", "f32", 4, 1),
    **_kernels("MEAN", "f32"),
    **_kernels("SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN CUMSUM", "f32 i32 i64"),
    **_kernels("ARG_MAX ARG_MIN", "f32 i32 u8 i8"),
    **_kernels("TOPK_V2", "f32 i32 i64 u8 i8", min_rank=1),
    **_kernels("CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV AVERAGE_POOL_2D MAX_POOL_2D", "f32"),
    **_kernels("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", "f32"),
    **_kernels("SPACE_TO_DEPTH DEPTH_TO_SPACE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", "f32 i32 i64 u8 i8"),
    **_kernels("FULLY_CONNECTED", "f32", min_rank=2),
    **_kernels("BATCH_MATMUL", "f32", 5, 2),
    **_kernels("RESHAPE SQUEEZE EXPAND_DIMS SHAPE IF WHILE", _ANY, 8),
    **_kernels("TRANSPOSE CONCATENATION", "f32 i32 i64 bool u8 i8 i16", min_rank=1),
    **_kernels("BROADCAST_TO", "f32 i32 i64 bool u8 i8 i16"),
    **_kernels("GATHER GATHER_ND TILE", "f32 i32 i64 bool u8 i8 string", min_rank=1),
    **_kernels("SLICE STRIDED_SLICE", "f32 i32 i64 bool u8 i8 i16 string", 5, 1),
    **_kernels("SPLIT SPLIT_V PACK", "f32 i32 i64 u8 i8 i16"),
    **_kernels("UNPACK", "f32 i32 bool u8 i8 i16"),
    **_kernels("PAD PADV2 MIRROR_PAD", "f32 i32 i64", 5, 1),
    **_kernels("RANGE", "f32 i32 i64"),
}
QUANTIZED_KERNELS = {
    **_kernels("CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED AVERAGE_POOL_2D MAX_POOL_2D", "u8 i8 i16"),
    **_kernels("ADD SUB MUL RELU RELU6 LEAKY_RELU GELU LOGISTIC TANH SOFTMAX MEAN SUM REDUCE_MAX", "u8 i8 i16"),
    **_kernels("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND TOPK_V2", "u8 i8 i16"),
    **_kernels("TRANSPOSE CONCATENATION BROADCAST_TO GATHER GATHER_ND TILE SPLIT SPLIT_V PACK UNPACK", "u8 i8 i16"),
    **_kernels("SLICE STRIDED_SLICE PAD PADV2 MIRROR_PAD MAXIMUM MINIMUM", "u8 i8 i16", 5),
    **_kernels("LESS LESS_EQUAL GREATER GREATER_EQUAL EQUAL NOT_EQUAL PRELU L2_NORMALIZATION", "u8 i8", 4),
    **_kernels("HARD_SWISH ARG_MAX ARG_MIN DEPTH_TO_SPACE SPACE_TO_DEPTH", "u8 i8"),
    **_kernels("ABS EXP RSQRT BATCH_MATMUL", "i8 i16", 5),
    **_kernels("SQUARED_DIFFERENCE", "i8", 4),
    **_kernels("QUANTIZE", "f32 u8 i8 i16"),
    **_kernels("DEQUANTIZE", "u8 i8 i16"),
    **_kernels("RESHAPE SQUEEZE EXPAND_DIMS SHAPE IF WHILE", _ANY, 8),
}

Form = tuple[Callable[[Any], object], str]
_BIAS: Form = (lambda op: op.bias, "it needs a bias")
_INDICES: Form = (lambda op: op.indices.dtype in (DType.i32, DType.i64), "it needs i32 or i64 indices")
FORMS: dict[str, list[Form]] = {
    "CONV_2D": [_BIAS],
    "DEPTHWISE_CONV_2D": [_BIAS],
    "PRELU": [(lambda op: op.a.type.shape == op.type.shape, "it broadcasts only the slope")],
    "GATHER": [_INDICES],
    "GATHER_ND": [(lambda op: _never_negative(op.indices), "it rejects negative indices"), _INDICES],
    **{code: ONERT_FORMS[code] for code in ("RESHAPE", "BROADCAST_TO", "SLICE")},
}


def _never_negative(indices: Any) -> bool:
    return isinstance(indices, Const) and bool((indices.value >= 0).all())


def _has_usable_weights(op: Any) -> bool:
    weight = op.b if isinstance(op, ops.MatMul) else op.weight
    if not (quantization := weight.quantization):
        return False
    if op.inputs[0].dtype is DType.u8:
        return weight.dtype is DType.u8 and not quantization.per_channel
    if isinstance(op, ops.MatMul):
        return not quantization.per_channel and not (is_hybrid(op) and any(quantization.zero_point))
    is_partly_read = is_hybrid(op) and (isinstance(op, ops.DepthwiseConv) or getattr(op, "groups", 1) > 1)
    is_signed = weight.dtype in (DType.i8, DType.i4) and not any(quantization.zero_point)
    return is_signed and (quantization.per_channel or not is_partly_read)


def _has_fixed_range(op: Any) -> bool:
    """Whether the result has the quantisation that the kernel assumes."""
    is_signed = isinstance(op, ops.Tanh | ops.L2Norm)
    if op.dtype is DType.i16:
        is_wide_softmax = isinstance(op, ops.Softmax) and op.x.dtype is not DType.i16
        return bool(op.quantization == (Quantization(2**-16, -32768) if is_wide_softmax else Quantization(2**-15)))
    zero = (128 if op.dtype is DType.u8 else 0) - (0 if is_signed else 128)
    return op.dtype is op.x.dtype and op.quantization == Quantization(2**-7 if is_signed else 2**-8, zero)


def _converts(op: Any) -> bool:
    results = {DType.i16: (DType.i8, DType.i16, DType.i32)}.get(op.x.dtype, (DType.u8, DType.i8, DType.i16))
    return op.dtype in results and not (op.x.quantization and op.quantization.per_channel)


_WEIGHTS: Form = (_has_usable_weights, "it cannot use such weights")
QUANTIZED_FORMS: dict[str, list[Form]] = {
    **{code: [_WEIGHTS, _BIAS] for code in ("CONV_2D", "DEPTHWISE_CONV_2D")},
    **{code: [_WEIGHTS] for code in ("TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")},
    **{
        code: [(_has_fixed_range, "it needs its own scale")]
        for code in ("SOFTMAX", "LOGISTIC", "TANH", "L2_NORMALIZATION")
    },
    **{
        code: [(keeps_quantization, "it does not rescale")]
        for code in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "MAXIMUM", "MINIMUM", "PACK", "REDUCE_MAX")
    },
    "CONCATENATION": [(lambda op: op.dtype is DType.u8 or keeps_quantization(op), "it rescales only u8")],
    "QUANTIZE": [(_converts, "it has no kernel for this pair of types")],
    "DEQUANTIZE": [(lambda op: op.x.dtype != "i16" or not op.x.quantization.per_channel, "i16 has one scale")],
    **{code: FORMS[code] for code in ("GATHER", "GATHER_ND", "RESHAPE", "BROADCAST_TO")},
}


def _judge_generic(op: ops.GenericOperator) -> Problem | None:
    code = facts(op).get("code", "CUSTOM")
    if code == "CUSTOM":
        return None if facts(op).get("custom_code") in KNOWN_CUSTOM else judge_custom(op)
    return Problem(Cause.MISSING, "only Circle has it") if code in CIRCLE_ONLY else None


def _judge_typed(op: NeuralNetOperator, kernels: dict[str, Kernel], forms: dict[str, list[Form]]) -> Problem | None:
    code, tensors = onert.code_for(op), [*op.inputs, *op.results]
    if code not in kernels:
        return Problem(Cause.MISSING, f"LiteRT has no such {code}" if code else "TFLite has no operator of this form")
    kernel = kernels[code]
    is_layer = op.is_quantized and isinstance(op, ops.Convolution | ops.FullyConnected | ops.MatMul)
    for tensor in tensors if isinstance(op, ops.Cast) else op.inputs[:1] if is_layer else data_operands(op):
        if tensor.dtype not in kernel.dtypes and not (is_hybrid(op) and tensor.dtype is DType.f32):
            return Problem(Cause.DTYPE, f"{code} has no kernel for {tensor.dtype}")
    if any(tensor.type.shape is None and tensor.producer is None for tensor in tensors):
        return Problem(Cause.FORM, "the rank of an input is not known")
    ranks = [tensor.rank for tensor in tensors if tensor.type.shape is not None]
    if ranks and (max(ranks) > kernel.max_rank or ranks[0] < kernel.min_rank):
        return Problem(Cause.RANK, f"{code} works at ranks {kernel.min_rank} to {kernel.max_rank}")
    problems = (otherwise for holds, otherwise in forms.get(code, ()) if not holds(op))
    return next((Problem(Cause.FORM, f"{code}: {otherwise}") for otherwise in problems), None)


def judge(op: NeuralNetOperator) -> Problem | None:
    """Why LiteRT cannot be trusted with the operator, or None if it can."""
    if isinstance(op, ops.GenericOperator):
        return _judge_generic(op)
    if not op.is_quantized:
        return _judge_typed(op, KERNELS, FORMS)
    problem = _judge_typed(op, QUANTIZED_KERNELS, QUANTIZED_FORMS)
    return problem and Problem(Cause.QUANTIZED, f"quantised, {problem}")
