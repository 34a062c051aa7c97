"""Removing what is unused or computed twice."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from nom import Array, Const, Graph, NeuralNetOperator, Origin, Trait, graph_pass

_SAMPLED = 64


@graph_pass
def dce(graph: Graph) -> int:
    """Remove operators whose results nothing reads."""
    return len(graph.prune())


@graph_pass
def cse(graph: Graph, constants: bool = True) -> int:
    """Merge equal constants, then operators with the same kind, operands and attributes."""
    merged = _merge_constants(graph) if constants else 0
    seen: dict[Hashable, NeuralNetOperator] = {}
    for op in graph.operators:
        if op.has(Trait.PURE) and not op.regions and (first := seen.setdefault(_identity(op), op)) is not op:
            first.origin = Origin.merge([first.origin, op.origin])
            graph.replace(op, first)
            merged += 1
    return merged


def _identity(op: NeuralNetOperator) -> Hashable:
    operands = frozenset(op.operands) if op.has(Trait.COMMUTATIVE) else op.operands
    attributes = tuple(value if isinstance(value, Hashable) else id(value) for value in op.attributes.values())
    return op.kind, operands, attributes, tuple(result.type for result in op.results)


def _merge_constants(graph: Graph) -> int:
    """A few sampled elements tell nearly all weights apart, so that few are read in full."""
    alike: dict[Hashable, list[Const]] = defaultdict(list)
    merged = 0
    for constant in graph.constants:
        if constant.annotation is None and constant.dtype != "string":
            value = constant.value
            sample = value.flat[:: max(value.size // _SAMPLED, 1) | 1] if value.size > 16 * _SAMPLED else value
            candidates = alike[constant.type, sample.tobytes()]
            first = next((each for each in candidates if _same_bits(each.value, value)), None)
            if first is None:
                candidates.append(constant)
            else:
                graph.replace_all_uses(constant, first)
                merged += 1
    return merged


def _same_bits(a: Array, b: Array) -> bool:
    bits = f"u{a.itemsize}" if a.itemsize <= 8 else a.dtype
    return a.__array_interface__ == b.__array_interface__ or np.array_equal(a.view(bits), b.view(bits))
