"""The order in which operators run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from nom.ir.kinds import Trait
from nom.ir.operator import NeuralNetOperator
from nom.ir.value import Tensor, Variable


def operands_first(
    roots: Iterable[NeuralNetOperator], skip: Callable[[NeuralNetOperator], bool] = lambda op: False
) -> list[NeuralNetOperator]:
    """Depth-first post-order. networkx's sorts cannot see detached operators, and they scatter the source order."""
    done: dict[NeuralNetOperator, None] = {}
    entered: set[NeuralNetOperator] = set()
    for root in roots:
        stack = [root]
        while stack:
            op = stack[-1]
            if op in entered:
                done[stack.pop()] = None
            elif skip(op):
                stack.pop()
            else:
                entered.add(op)
                for operand in reversed(op.operands):
                    if operand is not None and operand.producer is not None and operand.producer not in entered:
                        stack.append(operand.producer)
    return list(done)


def detached_operators(tensors: Iterable[Tensor], stop_at: Mapping[Tensor, object]) -> list[NeuralNetOperator]:
    """The operators between the tensors in `stop_at` and these, operands first."""
    boundary = {tensor.producer for tensor in stop_at}
    return operands_first([tensor.producer for tensor in tensors if tensor.producer], boundary.__contains__)


def has_effects(op: NeuralNetOperator) -> bool:
    """Whether it, or anything in its bodies, may do more than compute results."""
    if Trait.PURE not in op.traits:
        return True
    bodies = (graph for region in op.regions for graph in region.walk())
    return bool(op.regions) and any(Trait.PURE not in inner.traits for graph in bodies for inner in graph._members)


def is_ordered(op: NeuralNetOperator) -> bool:
    """Whether it must keep its place among its like: it has effects, or reads what they change."""
    return has_effects(op) or Variable in map(type, op.operands)
