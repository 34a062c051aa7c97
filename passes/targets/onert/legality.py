"""What onert's cpu backend runs, and runs right."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs

from nom import Const, DType, NeuralNetOperator, Tensor, onert, ops

from ...legalize.judging import Cause, Problem
from .generic import judge_generic
from .quantized import judge_quantized

MAX_RANK = 6


@attrs.frozen
class Kernel:
    dtypes: frozenset[DType]
    max_rank: int
    min_rank: int = 0


def _kernels(codes: str, dtypes: str, max_rank: int = MAX_RANK, min_rank: int = 0) -> dict[str, Kernel]:
    return dict.fromkeys(codes.split(), Kernel(frozenset(map(DType.of, dtypes.split())), max_rank, min_rank))


KERNELS = {
    **_kernels("ADD SUB MUL NEG", "f32 i32 i64"),
    **_kernels("DIV POW ABS SQUARE EXP LOG SQRT RSQRT SIN COS FLOOR ROUND Erf", "f32"),
    **_kernels("RELU RELU6 LOGISTIC TANH ELU LEAKY_RELU GELU", "f32"),
    **_kernels("MAXIMUM SQUARED_DIFFERENCE SELECT_V2", "f32", 4),
    **_kernels("MINIMUM FLOOR_DIV", "f32 i32", 4),
    **_kernels("FLOOR_MOD", "f32 i64", 4),
    **_kernels("NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", "f32 i32 i64", 4),
    **_kernels("EQUAL", "f32 i32 i64 bool", 4),
    **_kernels("LOGICAL_AND LOGICAL_OR", "bool", 4),
    **_kernels("LOGICAL_NOT", "bool"),
    **_kernels("CAST", "f32 i32 i64 bool u8"),
    **_kernels("SOFTMAX LOG_SOFTMAX L2_NORMALIZATION", "f32", min_rank=1),
    **_kernels("RMS_NORM", "f32", 4, 3),
    **_kernels("MEAN", "f32", 4),
    **_kernels("SUM REDUCE_MAX REDUCE_PROD", "f32 i32", 4),
    **_kernels("REDUCE_ANY REDUCE_ALL", "bool", 3),
    **_kernels("ARG_MAX ARG_MIN", "f32 i32 u8"),
    **_kernels("TOPK_V2", "f32"),
    **_kernels("CONV_2D DEPTHWISE_CONV_2D AVERAGE_POOL_2D MAX_POOL_2D RESIZE_BILINEAR", "f32", 4),
    **_kernels("SPACE_TO_DEPTH DEPTH_TO_SPACE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", "f32", 4),
    **_kernels("FULLY_CONNECTED", "f32", 5, 2),
    **_kernels("BATCH_MATMUL", "f32", 4, 2),
    **_kernels("RESHAPE SQUEEZE EXPAND_DIMS SHAPE", "f32 i32 i64 bool u8 i8"),
    **_kernels("TRANSPOSE", "f32 i32 u8"),
    **_kernels("CONCATENATION", "f32 i32 i64 u8 i8"),
    **_kernels("SPLIT", "f32 i32 i64 u8"),
    **_kernels("SLICE", "f32 u8", 4),
    **_kernels("STRIDED_SLICE", "f32 i32 i64", 5),
    **_kernels("GATHER", "f32 i32 u8 bool"),
    **_kernels("PAD PADV2", "f32 u8 i8", 4, 1),
    **_kernels("PACK UNPACK RANGE", "f32 i32"),
    **_kernels("BROADCAST_TO", "f32 i32", 5),
    **_kernels("TILE", "f32", min_rank=1),
    **_kernels("IF WHILE", "f32 i32 i64 bool u8 i8"),
}
# These never infer their result's shape at run time.
NEEDS_FIXED_SHAPES = {"LOG_SOFTMAX", "RMS_NORM", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "BATCH_TO_SPACE_ND", "TOPK_V2"}


def is_sized_at_run_time(*tensors: Tensor) -> bool:
    """onert counts a tensor as dynamic, even one of fixed shape, if anything that it is computed from is."""
    pending, seen = list(tensors), set(tensors)
    while pending:
        op = (tensor := pending.pop()).producer
        if not tensor.type.is_static or isinstance(op, ops.DynamicReshape | ops.DynamicBroadcast | ops.DynamicSlice):
            return True
        if op is not None:
            if op.regions and any(is_sized_at_run_time(*region.outputs) for region in op.regions):
                return True
            pending += [operand for operand in op.inputs if operand not in seen]
            seen.update(op.inputs)
    return False


def is_cast_byte(tensor: Tensor) -> bool:
    """onert's loader gives the u8 tensors around a CAST a type of their own, which other operators reject."""
    return tensor.dtype is DType.u8 and any(isinstance(op, ops.Cast) for op in (tensor.producer, *tensor.consumers))


def _bodies_suit_operands(op: NeuralNetOperator) -> bool:
    inside = (inner for region in op.regions for graph in region.walk() for inner in graph.operators)
    fragile = any(not inner.regions and onert.code_for(inner) in NEEDS_FIXED_SHAPES for inner in inside)
    return not (fragile and is_sized_at_run_time(*op.inputs, *op.results))


def _gives_whole_shape(op: ops.BroadcastTo | ops.DynamicBroadcast) -> bool:
    """Whether the sizes are the result's shape, as opposed to broadcasting against that of x."""
    if isinstance(op, ops.BroadcastTo):
        return True
    known = ops.known_values(op.sizes)
    sizes = [None] * op.sizes.dim(0) if known is None else known.tolist()
    pairs = zip(reversed(op.x.shape), reversed(sizes))
    covers = (
        had == 1 or (size is not None and size == had) or (isinstance(size, int) and size > 1) for had, size in pairs
    )
    return len(sizes) == op.rank and all(covers)


def _sizes_are_i32(op: Any) -> bool:
    return all(operand.dtype is DType.i32 for operand in op.inputs[1:])


_FIXED_PADDING = (lambda op: op.pads != "same", "it keeps the padding of the first image size")
# For each code, what must hold, and what to say if it does not.
FORMS: dict[str, list[tuple[Callable[[Any], object], str]]] = {
    "CONV_2D": [(lambda op: op.groups == 1, "it gets groups wrong"), (lambda op: op.bias, "it needs a bias")],
    "DEPTHWISE_CONV_2D": [(lambda op: op.bias, "it needs a bias"), _FIXED_PADDING],
    "MAX_POOL_2D": [_FIXED_PADDING],
    "AVERAGE_POOL_2D": [_FIXED_PADDING],
    "GATHER": [(lambda op: op.indices.dtype in (DType.i32, DType.i64), "it needs i32 or i64 indices")],
    "SLICE": [(_sizes_are_i32, "it needs i32 bounds")],
    **{code: [(_bodies_suit_operands, "an operator inside it needs fixed shapes")] for code in ("IF", "WHILE")},
    "BATCH_MATMUL": [(lambda op: not isinstance(op.a, Const), "it rejects a constant on the left")],
    "SQUARED_DIFFERENCE": [(lambda op: op.rank, "it rejects scalars")],
    "RESHAPE": [(_sizes_are_i32, "it needs i32 sizes")],
    "BROADCAST_TO": [(_sizes_are_i32, "it needs i32 sizes"), (_gives_whole_shape, "it broadcasts one way only")],
    **{
        code: [(lambda op: op.keepdims or op.x.rank < 4, "it needs keepdims at rank 4")]
        for code in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_PROD")
    },
}


def data_operands(op: NeuralNetOperator) -> list[Tensor]:
    """The operands that hold the data, as opposed to indices, sizes and conditions."""
    if isinstance(op, ops.Where):
        return [op.a, op.b]
    return [op.x] if isinstance(op, ops.Rearrange | ops.Indexing) else op.inputs


def judge(op: NeuralNetOperator) -> Problem | None:
    """Why onert cannot be trusted with the operator, or None if it can."""
    code = onert.code_for(op)
    if isinstance(op, ops.GenericOperator):
        return judge_generic(op)
    if op.is_quantized:
        return judge_quantized(op)
    if code not in KERNELS:
        return Problem(Cause.MISSING, f"onert has no working {code}" if code else "Circle has no operator of this form")
    kernel, tensors = KERNELS[code], [*op.inputs, *op.results]
    for tensor in tensors if isinstance(op, ops.Cast) else data_operands(op):
        if tensor.dtype not in kernel.dtypes:
            return Problem(Cause.DTYPE, f"{code} has no kernel for {tensor.dtype}")
    if code not in ("CAST", "SHAPE") and any(map(is_cast_byte, tensors)):
        return Problem(Cause.DTYPE, f"{code} rejects a u8 tensor that a CAST also touches")
    if any(tensor.type.shape is None for tensor in tensors):
        return Problem(Cause.FORM, "the rank of a tensor is not known")
    if any(0 in tensor.shape for tensor in tensors):
        return Problem(Cause.FORM, "kernels overrun tensors without elements")
    if max(tensor.rank for tensor in tensors) > kernel.max_rank or op.inputs[0].rank < kernel.min_rank:
        return Problem(Cause.RANK, f"{code} works at ranks {kernel.min_rank} to {kernel.max_rank}")
    if code in NEEDS_FIXED_SHAPES and is_sized_at_run_time(*op.inputs):
        return Problem(Cause.FORM, f"{code} needs a fixed shape")
    for holds, otherwise in FORMS.get(code, ()):
        if not holds(op):
            return Problem(Cause.FORM, f"{code}: {otherwise}")
    return None
