"""Computing in f32 what a model computes in other floats."""

from __future__ import annotations

from typing import Any

import numpy as np

from nom import Const, DType, Graph, NeuralNetOperator, Replacement, Tensor, graph_pass, notice, ops, rebuild

from .building import Value, cast

_OTHER_FLOATS = (DType.f16, DType.bf16, DType.f64)
# Bits of precision, the smallest normal number, and the smallest that rounds to infinity.
_HALVES = {DType.f16: (11, 2.0**-14, 65520.0), DType.bf16: (8, 0.0, np.inf)}


def _rounded(x: Value, dtype: DType) -> Value:
    """An f32 rounded as if it had been stored in 16 bits, by Veltkamp's splitting."""
    if dtype not in _HALVES:
        return x
    bits, normal, overflow = _HALVES[dtype]
    size, spread = ops.Abs(x), x * (2.0 ** (24 - bits) + 1)
    result = ops.Where(ops.Less(size, 1e33), spread - (spread - x), x)
    if dtype is DType.f16:
        step = normal * 2.0 ** (1 - bits)
        result = ops.Where(ops.Less(size, normal), ops.Round(x * (1 / step)) * step, result)
        result = ops.Where(ops.GreaterOrEqual(size, overflow), x * np.inf, result)
    return result


def _widened(graph: Graph, *, keeps_ports: bool) -> Graph:
    constants: dict[Tensor, Const] = {}

    def operand(tensor: Tensor | None) -> Tensor | None:
        if not isinstance(tensor, Const) or tensor.dtype not in _OTHER_FLOATS:
            return tensor
        lazy = Const(lambda: tensor.value.astype(np.float32), tensor.name, type=tensor.type.with_dtype(DType.f32))
        return constants.setdefault(tensor, lazy)

    def build(op: NeuralNetOperator, given: list[Tensor | None]) -> Replacement | None:
        if isinstance(op, ops.GenericOperator):
            return op.with_operands(new and old and cast(new, old.dtype) for new, old in zip(given, op.operands))
        operands = [
            each and cast(each, DType.f32) if each and each.dtype in _OTHER_FLOATS else each
            for each in map(operand, given)
        ]
        if isinstance(op, ops.Cast) and op.to in _OTHER_FLOATS and operands[0]:
            is_exact = op.x.dtype in (op.to, DType.bool, DType.i8, DType.u8)
            return cast(operands[0], DType.f32) if is_exact else _rounded(cast(operands[0], DType.f32), op.to)
        if isinstance(op, ops.Dequantize) and op.x.dtype in _OTHER_FLOATS:
            return operands[0]
        bodies: dict[str, Any] = {
            name: _widened(body, keeps_ports=False) for name, body in op.attributes.items() if isinstance(body, Graph)
        }
        return op.with_operands(operands, **bodies)

    def leave(old: Tensor, new: Tensor) -> Tensor:
        return cast(new, old.dtype if keeps_ports or old.dtype not in _OTHER_FLOATS else DType.f32)

    inputs = [] if keeps_ports else [tensor for tensor in graph.inputs if tensor.dtype in _OTHER_FLOATS]
    types = {tensor.name: tensor.type.with_dtype(DType.f32) for tensor in inputs}
    return rebuild(graph, input_types=types, build=build, leave=leave)


@graph_pass(keeps_values=False, scope="entries")
def compute_in_f32(graph: Graph) -> int:
    """Compute f16, bf16 and f64 in f32. A Cast to 16 bits still rounds; inputs and outputs keep their types."""
    results = [result for inner in graph.walk() for op in inner.operators for result in op.results]
    found = sorted({result.dtype.value for result in results if result.dtype in _OTHER_FLOATS})
    if found:
        notice(f"{' and '.join(found)} values are computed as f32")
        graph.become(_widened(graph, keeps_ports=True))
    return len(found)
