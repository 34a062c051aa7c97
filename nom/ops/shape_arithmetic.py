"""Shape, and what can be known beforehand of the small tensors that are computed from it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nom.ir import sizes
from nom.ir.facts import Forward
from nom.ir.fields import Operand, operator
from nom.ir.operator import NeuralNetOperator
from nom.ir.sizes import Dim, Size
from nom.ir.types import Array, DType, TensorType
from nom.ir.value import Const, Tensor
from nom.ops import elementwise as e
from nom.ops.activation import Clip, Relu
from nom.ops.broadcasting import Elementwise
from nom.ops.elementwise import Mod, Where
from nom.ops.indexing import Gather
from nom.ops.reduction import ReduceProd, ReduceSum
from nom.ops.shape import (
    BroadcastTo,
    Concat,
    Reshape,
    Slice,
    Split,
    Squeeze,
    Stack,
    Tile,
    Transpose,
    Unsqueeze,
    Unstack,
)

_MAX_TRACKED = 16


@operator
class Shape(NeuralNetOperator):
    x: Operand
    to: DType = DType.i64

    def infer(self) -> TensorType:
        self._set(to=DType.of(self.to))
        return TensorType(self.to, [None if self.x.type.shape is None else self.x.rank])

    def evaluate(self, x: Array) -> Array:
        return np.array(x.shape, np.int64)


def known_values(tensor: Tensor) -> Array | None:
    """The elements of a small integer or bool tensor as ints, Sizes and None, or None if none is known."""
    return _known(tensor) if _is_tracked(tensor.type) else None


def _is_tracked(type: TensorType) -> bool:
    is_small = (size := type.size) is not None and size <= _MAX_TRACKED
    return is_small and type.dtype in (DType.i32, DType.i64, DType.bool) and not type.quantization


_known = Forward[Array | None](
    worst=lambda tensor: None,
    source=lambda tensor: tensor.value.astype(object) if isinstance(tensor, Const) else None,
    expands=False,
)


def _operand_values(op: NeuralNetOperator) -> list[Array] | None:
    if any(operand.type.size is None or operand.type.size > _MAX_TRACKED for operand in op.inputs):
        return None
    found = [known_values(operand) for operand in op.inputs]
    if all(known is None for known in found):
        return None
    return [np.full(x.static_shape, None, object) if known is None else known for x, known in zip(op.inputs, found)]


@_known.transfer(Shape)
def _of_shape(op: Shape, of: object) -> Array | None:
    shape = op.x.type.shape
    return None if shape is None else np.array([n if isinstance(n, int) else n.as_size() for n in shape], object)


@_known.transfer(Reshape, Squeeze, Unsqueeze, Transpose, Slice, Split, Tile, BroadcastTo, Concat, Gather)
def _of_move(op: NeuralNetOperator, of: object) -> Any:
    if (arrays := _operand_values(op)) is None:
        return None
    if isinstance(op, Gather):
        if not all(isinstance(index, int) for index in arrays[1].flat):
            return None
        arrays[1] = arrays[1].astype(np.int64)
    try:
        computed = op.evaluate(*arrays)
    except IndexError:
        return None
    return [np.array(each, object) for each in (computed if isinstance(computed, list) else [computed])]


@_known.transfer(Stack, Unstack)
def _of_stacking(op: NeuralNetOperator, of: Forward[Array | None]) -> Any:
    return of.of_expansion(op)


@_known.transfer(ReduceSum, ReduceProd)
def _of_total(op: ReduceSum | ReduceProd, of: object) -> Array | None:
    known = known_values(op.x)
    if known is None or any(value is None for value in known.flat):
        return None
    return _fitting(type(op).function(known, axis=op.axes, keepdims=op.keepdims), op.dtype)


@_known.transfer(Elementwise)
def _of_arithmetic(op: Elementwise, of: object) -> Array | None:
    function = _ON_SIZES.get(type(op))
    if function is None or getattr(op, "activation", None) or (arrays := _operand_values(op)) is None:
        return None

    def element(*values: Any) -> Any:
        is_unknown = any(value is None for value in values) and not isinstance(op, Where)
        return None if is_unknown else function(op, *values)

    return _fitting(np.frompyfunc(element, len(arrays), 1)(*arrays), op.dtype)


def _fitting(values: Any, dtype: DType) -> Array | None:
    """A size counts elements, so arithmetic on sizes is taken not to overflow unless its own numbers do."""
    array, limit = np.array(values, object), 2**31 if dtype is DType.i32 else 2**63
    numbers = [n for each in array.flat for n in (each.terms.values() if isinstance(each, Size) else [each or 0])]
    return array if all(-limit <= number < limit for number in numbers) else None


def _less(a: Dim, b: Dim) -> bool | None:
    (least_a, most_a), (least_b, most_b), (low, high) = map(sizes.bounds, (a, b, b - a))
    return True if low > 0 or most_a < least_b else False if high <= 0 or least_a >= most_b else None


def _equal(a: Dim, b: Dim) -> bool | None:
    return True if a == b else False if _less(a, b) or _less(b, a) else None


def _negated(truth: bool | None) -> bool | None:
    return None if truth is None else not truth


def _truncated(a: Dim, b: Dim) -> Dim | None:
    if b == 0:
        return None
    if (exact := sizes.divide_exactly(a, b)) is not None:
        return exact
    if isinstance(a, int) and isinstance(b, int):
        return a // b + ((a < 0) != (b < 0))
    if sizes.bounds(b)[0] < 0:
        return None
    return sizes.maximum(a, 0) // b - sizes.maximum(-a, 0) // b


def _remainder(op: Mod, a: Dim, b: Dim) -> Dim | None:
    quotient = _truncated(a, b) if op.fmod or b == 0 else a // b
    return None if quotient is None else a - quotient * b


def _clipped(op: Clip, x: Dim) -> Dim:
    raised = sizes.maximum(x, int(op.min)) if math.isfinite(op.min) else x
    return sizes.minimum(raised, int(op.max)) if math.isfinite(op.max) else raised


_ON_SIZES: dict[type, Callable[..., Any]] = {
    e.Identity: lambda op, x: x,
    e.Cast: lambda op, x: _negated(_equal(x, 0)) if op.to is DType.bool else x + 0,
    e.Neg: lambda op, x: -x,
    e.Abs: lambda op, x: sizes.maximum(x, -x),
    e.Not: lambda op, x: not x,
    Clip: _clipped,
    Relu: lambda op, x: sizes.maximum(x, 0),
    e.Add: lambda op, a, b: a + b,
    e.Sub: lambda op, a, b: a - b,
    e.Mul: lambda op, a, b: a * b,
    e.Div: lambda op, a, b: _truncated(a, b),
    e.FloorDiv: lambda op, a, b: None if b == 0 else a // b,
    Mod: _remainder,
    e.Minimum: lambda op, a, b: sizes.minimum(a, b),
    e.Maximum: lambda op, a, b: sizes.maximum(a, b),
    e.And: lambda op, a, b: a and b,
    e.Or: lambda op, a, b: a or b,
    e.Equal: lambda op, a, b: _equal(a, b),
    e.NotEqual: lambda op, a, b: _negated(_equal(a, b)),
    e.Less: lambda op, a, b: _less(a, b),
    e.Greater: lambda op, a, b: _less(b, a),
    e.LessOrEqual: lambda op, a, b: _negated(_less(b, a)),
    e.GreaterOrEqual: lambda op, a, b: _negated(_less(a, b)),
    Where: lambda op, condition, a, b: (a if a == b else None) if condition is None else a if condition else b,
}
