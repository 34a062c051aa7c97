"""onert's operations. Several Circle operators may share one class; `code` says which it is."""

from __future__ import annotations

from typing import Any, ClassVar

import attrs

from nom.ir.operator import NO_ORIGIN, Origin
from nom.onert.index import OperandIndex

_CLASS_BY_CODE: dict[str, type[Operation]] = {}


@attrs.define(eq=False, repr=False)
class Operation:
    """One Circle operator.

    `code` is the schema's name for it, such as "CONV_2D". `options` holds the fields of the options table called
    `options_table`, under the schema's snake_case names, with enums as numbers and vectors as tuples. `extras` keeps
    the other fields of a file as plain Python data.
    """

    code: str
    inputs: list[OperandIndex]
    outputs: list[OperandIndex]
    options_table: str | None = None
    options: dict[str, Any] = attrs.Factory(dict)
    version: int = 1
    custom_code: str | None = None
    custom_options: bytes | None = None
    intermediates: list[OperandIndex] = attrs.Factory(list)
    origin: Origin = NO_ORIGIN
    extras: dict[str, Any] = attrs.Factory(dict)

    codes: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, codes: str = "") -> None:
        if codes:
            cls.codes = tuple(codes.split())
            _CLASS_BY_CODE.update(dict.fromkeys(cls.codes, cls))

    @staticmethod
    def create(code: str, inputs: list[OperandIndex], outputs: list[OperandIndex], **fields: Any) -> Operation:
        """An operation of the class that onert has for the code, or a Builtin."""
        key = "Erf" if code == "CUSTOM" and fields.get("custom_code") == "Erf" else code
        return _CLASS_BY_CODE.get(key, Builtin)(code, inputs, outputs, **fields)

    @property
    def name(self) -> str:
        """onert's name for the operation."""
        return type(self).__name__

    @property
    def label(self) -> str:
        """The name that a message gives it: Circle's code, or a custom operator's own."""
        return self.custom_code or self.code if self.code == "CUSTOM" else self.code

    def accept(self, visitor: OperationVisitor) -> Any:
        return getattr(visitor, f"visit_{self.name}", visitor.visit_default)(self)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(f"%{index}" for index in side) for side in (self.inputs, self.outputs))
        return f"<{self.name} {self.label} ({inputs}) -> ({outputs})>"


class OperationVisitor:
    """Define `visit_Conv2D(self, operation)` and the like; the other operations go to `visit_default`."""

    def visit(self, operation: Operation) -> Any:
        return operation.accept(self)

    def visit_default(self, operation: Operation) -> Any:
        return None


class Builtin(Operation):
    """A Circle operator that onert has no operation for."""


class AddN(Operation, codes="ADD_N"): ...


class ArgMinMax(Operation, codes="ARG_MAX ARG_MIN"): ...


class BatchMatMul(Operation, codes="BATCH_MATMUL"): ...


class BatchToSpaceND(Operation, codes="BATCH_TO_SPACE_ND"): ...


class BinaryArithmetic(Operation, codes="ADD SUB MUL DIV"): ...


class BroadcastTo(Operation, codes="BROADCAST_TO"): ...


class Comparison(Operation, codes="EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"): ...


class Concat(Operation, codes="CONCATENATION"): ...


class Conv2D(Operation, codes="CONV_2D"): ...


class Custom(Operation, codes="CUSTOM"): ...


class DepthToSpace(Operation, codes="DEPTH_TO_SPACE"): ...


class DepthwiseConv2D(Operation, codes="DEPTHWISE_CONV_2D"): ...


class DynamicUpdateSlice(Operation, codes="DYNAMIC_UPDATE_SLICE"): ...


class ElementwiseActivation(Operation, codes="RELU RELU6 RELU_N1_TO_1 ELU LEAKY_RELU LOGISTIC TANH GELU"): ...


class ElementwiseBinary(Operation, codes="MAXIMUM MINIMUM FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR"): ...


class ElementwiseUnary(
    Operation,
    codes="ABS CAST COS SIN EXP LOG FLOOR ROUND NEG SQRT RSQRT SQUARE LOGICAL_NOT ZEROS_LIKE QUANTIZE DEQUANTIZE Erf",
): ...


class EmbeddingLookup(Operation, codes="EMBEDDING_LOOKUP"): ...


class ExpandDims(Operation, codes="EXPAND_DIMS"): ...


class Fill(Operation, codes="FILL"): ...


class FullyConnected(Operation, codes="FULLY_CONNECTED"): ...


class Gather(Operation, codes="GATHER"): ...


class If(Operation, codes="IF"): ...


class InstanceNorm(Operation, codes="INSTANCE_NORM"): ...


class L2Normalization(Operation, codes="L2_NORMALIZATION"): ...


class LSTM(Operation, codes="UNIDIRECTIONAL_SEQUENCE_LSTM"): ...


class LogSoftmax(Operation, codes="LOG_SOFTMAX"): ...


class OneHot(Operation, codes="ONE_HOT"): ...


class PReLU(Operation, codes="PRELU"): ...


class Pack(Operation, codes="PACK"): ...


class Pad(Operation, codes="PAD PADV2"): ...


class Pool2D(Operation, codes="AVERAGE_POOL_2D MAX_POOL_2D"): ...


class Pow(Operation, codes="POW"): ...


class Range(Operation, codes="RANGE"): ...


class Rank(Operation, codes="RANK"): ...


class Reduce(Operation, codes="MEAN SUM REDUCE_MAX REDUCE_PROD REDUCE_ANY REDUCE_ALL"): ...


class Reshape(Operation, codes="RESHAPE"): ...


class ResizeBilinear(Operation, codes="RESIZE_BILINEAR"): ...


class ResizeNearestNeighbor(Operation, codes="RESIZE_NEAREST_NEIGHBOR"): ...


class Reverse(Operation, codes="REVERSE_V2"): ...


class RmsNorm(Operation, codes="RMS_NORM"): ...


class RoPE(Operation, codes="ROPE"): ...


class Select(Operation, codes="SELECT SELECT_V2"): ...


class Shape(Operation, codes="SHAPE"): ...


class Slice(Operation, codes="SLICE"): ...


class Softmax(Operation, codes="SOFTMAX"): ...


class SpaceToBatchND(Operation, codes="SPACE_TO_BATCH_ND"): ...


class SpaceToDepth(Operation, codes="SPACE_TO_DEPTH"): ...


class Split(Operation, codes="SPLIT"): ...


class SplitV(Operation, codes="SPLIT_V"): ...


class SquaredDifference(Operation, codes="SQUARED_DIFFERENCE"): ...


class Squeeze(Operation, codes="SQUEEZE"): ...


class StridedSlice(Operation, codes="STRIDED_SLICE"): ...


class Tile(Operation, codes="TILE"): ...


class TopKV2(Operation, codes="TOPK_V2"): ...


class Transpose(Operation, codes="TRANSPOSE"): ...


class TransposeConv(Operation, codes="TRANSPOSE_CONV"): ...


class Unpack(Operation, codes="UNPACK"): ...


class While(Operation, codes="WHILE"): ...
