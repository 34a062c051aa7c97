"""Operators whose result shape depends on run-time values, and what can be known of those values beforehand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nom.ir import dims
from nom.ir.dims import Dim
from nom.ir.fields import Operand, operator
from nom.ir.kinds import Trait
from nom.ir.operator import NeuralNetOperator
from nom.ir.types import Array, DType, TensorType
from nom.ir.value import Const, Tensor
from nom.ops.base import common_dtype, ensure
from nom.ops.elementwise import Add, Cast, Div, Equal, FloorDiv, Identity, Mul, Sub, Where
from nom.ops.indexing import Gather
from nom.ops.shape import Rearrange

_MAX_TRACKED, _MAX_DEPTH = 16, 24


@operator
class Shape(NeuralNetOperator):
    x: Operand
    to: DType = DType.i64

    def infer(self) -> TensorType:
        self._set(to=DType.of(self.to))
        return TensorType(self.to, [None if self.x.type.shape is None else self.x.rank])

    def evaluate(self, x: Array) -> Array:
        return np.array(x.shape, np.int64)


@operator
class ShapedAtRunTime(Rearrange):
    def _literal_dtype(self, slot: int, values: Sequence[Any]) -> DType | None:
        return None


def _sizes(tensor: Tensor) -> list[Dim]:
    ensure(tensor.dtype.is_integer and tensor.rank == 1, "sizes must be a vector of integers")
    known = known_values(tensor)
    return [None] * tensor.dim(0) if known is None else list(known)


@operator
class DynamicReshape(ShapedAtRunTime):
    """Reshape with the sizes as an operand."""

    sizes: Operand

    def infer(self) -> TensorType:
        sizes, source = _sizes(self.sizes), self.x.type.shape
        for open_size in (-1, None):
            if sizes.count(open_size) == 1:
                others = [size for size in sizes if size != open_size]
                rest = None if source is None or -1 in others else dims.quotient(source, others)
                sizes[sizes.index(open_size)] = rest
        return self.x.type.with_shape(sizes)

    def evaluate(self, x: Array, sizes: Array) -> Array:
        return x.reshape(sizes.tolist())


@operator
class DynamicBroadcast(ShapedAtRunTime):
    """BroadcastTo with the sizes as an operand."""

    sizes: Operand

    def infer(self) -> TensorType:
        return self.x.type.with_shape(dims.broadcast(self.x.shape, tuple(_sizes(self.sizes))))

    def evaluate(self, x: Array, sizes: Array) -> Array:
        return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(sizes.tolist())))


@operator
class DynamicSlice(ShapedAtRunTime):
    """`sizes` elements from `starts` on each axis, within bounds. A size of -1 takes the rest."""

    starts: Operand
    sizes: Operand

    def infer(self) -> TensorType:
        starts, sizes = _sizes(self.starts), _sizes(self.sizes)
        ensure(len(starts) == len(sizes) == self.x.rank, "it needs a start and a size for each axis")
        return self.x.type.with_shape(
            _difference(whole, start) if size == -1 else size for whole, start, size in zip(self.x.shape, starts, sizes)
        )

    def evaluate(self, x: Array, starts: Array, sizes: Array) -> Array:
        stops = np.where(sizes == -1, x.shape, starts + sizes)
        if (starts < 0).any() or (stops > x.shape).any():
            raise IndexError("the slice is out of bounds")
        return x[tuple(map(slice, starts.tolist(), stops.tolist()))]


@operator
class Range(NeuralNetOperator):
    start: Operand
    limit: Operand
    delta: Operand

    def infer(self) -> TensorType:
        dtype = common_dtype(self.inputs)
        ensure(dtype.is_float or dtype.is_integer, "it takes numbers")
        ensure(all(operand.type.size in (1, None) for operand in self.inputs), "it takes scalars")
        if all(isinstance(operand, Const) for operand in self.inputs):
            return TensorType(dtype, [self._count(*(operand.value for operand in self.inputs))])  # type: ignore[attr-defined]
        start, limit, delta = (None if known is None else known.item() for known in map(known_values, self.inputs))
        return TensorType(dtype, [limit if (start, delta) == (0, 1) and isinstance(limit, str) else None])

    @staticmethod
    def _count(start: Array, limit: Array, delta: Array) -> int:
        ensure(delta.item() != 0, "the step is zero")
        steps = (limit - start).item() / delta.item()
        ensure(np.isfinite(steps), "it has no end")
        return max(int(np.ceil(steps)), 0)

    def evaluate(self, start: Array, limit: Array, delta: Array) -> Any:
        return start.item() + np.arange(self._count(start, limit, delta)) * delta.item()


def known_values(tensor: Tensor) -> Array | None:
    """The elements of a small integer or bool tensor as dimensions (ints, symbols, None), or None if none is known."""
    return _known(tensor, {}, _MAX_DEPTH)


def _known(tensor: Tensor, memo: dict[Tensor, Array | None], depth: int) -> Array | None:
    type, op = tensor.type, tensor.producer
    if type.size is None or type.size > _MAX_TRACKED or type.quantization or not depth:
        return None
    if type.dtype not in (DType.i32, DType.i64, DType.bool):
        return None
    if isinstance(tensor, Const):
        return tensor.value.astype(object)
    if isinstance(op, Shape):
        return None if op.x.type.shape is None else np.array(op.x.shape, object)
    if op is not None and tensor not in memo and (op.has(Trait.MOVES_DATA) or op.kind in _ON_DIMS):
        operands = [_known(operand, memo, depth - 1) for operand in op.inputs]
        memo[tensor] = None if all(known is None for known in operands) else _propagate(op, operands, tensor)
    return memo.get(tensor)


def _propagate(op: NeuralNetOperator, operands: list[Array | None], result: Tensor) -> Array | None:
    if any(operand.type.size is None or operand.type.size > _MAX_TRACKED for operand in op.inputs):
        return None
    arrays = [
        np.full(tensor.static_shape, None, object) if known is None else known
        for tensor, known in zip(op.inputs, operands)
    ]
    if op.kind in _ON_DIMS:
        if getattr(op, "activation", None) or (isinstance(op, Cast) and DType.bool in (op.to, op.x.dtype)):
            return None
        values = np.array(np.frompyfunc(_ON_DIMS[op.kind], len(arrays), 1)(*arrays), object)
        limit = 2**31 if result.dtype is DType.i32 else 2**63
        return None if any(isinstance(value, int) and not -limit <= value < limit for value in values.flat) else values
    if isinstance(op, Gather) and isinstance(op.indices, Const):
        arrays[1] = op.indices.value
    elif len(arrays) > 1 and op.schema.operands[0].name != "values":
        return None
    try:
        computed = op.evaluate(*arrays)
    except IndexError:
        return None
    return np.array(computed[op.results.index(result)] if isinstance(computed, list) else computed, object)


def _difference(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a - b
    return a if b == 0 else 0 if a == b and a is not None else None


def _equal(a: Dim, b: Dim) -> bool | None:
    if a is None or b is None:
        return None
    if a == b or (isinstance(a, int) and isinstance(b, int)):
        return a == b
    return False if any(isinstance(side, int) and side < 0 for side in (a, b)) else None  # a size is never negative


_ON_DIMS: dict[object, Any] = {
    Identity.kind: lambda a: a,
    Cast.kind: lambda a: a,
    Add.kind: lambda a, b: dims.total([a, b]),
    Sub.kind: _difference,
    Mul.kind: lambda a, b: dims.product([a, b]),
    Div.kind: lambda a, b: dims.quotient([a], [b]),
    FloorDiv.kind: lambda a, b: dims.quotient([a], [b]),
    Equal.kind: _equal,
    Where.kind: lambda condition, a, b: (a if a == b else None) if condition is None else a if condition else b,
}
