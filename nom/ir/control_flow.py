"""Structured control flow. Bodies capture nothing: all that they read comes in through operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nom.errors import GraphError, ModelError
from nom.ir.fields import Operand, Operands, operator
from nom.ir.graph import Graph
from nom.ir.interpreter import run_graph
from nom.ir.kinds import Opcode
from nom.ir.operator import NeuralNetOperator
from nom.ir.types import Array, DType, TensorType
from nom.ir.value import Tensor

MAX_ITERATIONS = 1_000_000


def _join(a: TensorType, b: TensorType) -> TensorType:
    """The type of a value that may be either."""
    if a.dtype != b.dtype:
        raise GraphError(f"one path gives {a} and another {b}")
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return a.with_shape(None)
    return a.with_shape([x if x == y else None for x, y in zip(a.shape, b.shape)])


def _check_passed(values: Sequence[Tensor], parameters: Sequence[Tensor], what: str) -> None:
    if len(values) != len(parameters):
        raise GraphError(f"{what}: expected {len(parameters)} values, got {len(values)}")
    for value, parameter in zip(values, parameters):
        if value.dtype != parameter.dtype:
            raise GraphError(f"{what}: expected {parameter.type}, got {value.type}")


def _check_condition(condition: Tensor) -> None:
    if condition.dtype is not DType.bool or condition.type.size not in (1, None):
        raise GraphError(f"a condition is one bool, not {condition.type}")


@operator
class If(NeuralNetOperator):
    """Runs one of two graphs on the values."""

    condition: Operand
    values: Operands
    then_branch: Graph
    else_branch: Graph

    def infer(self) -> list[TensorType]:
        _check_condition(self.condition)
        for branch in self.regions:
            _check_passed(self.values, branch.inputs, f"the inputs of {branch.name!r}")
        _check_passed(self.else_branch.outputs, self.then_branch.outputs, "the outputs of the else branch")
        return [_join(a.type, b.type) for a, b in zip(self.then_branch.outputs, self.else_branch.outputs)]

    def evaluate(self, condition: Array, *values: Any) -> list[Array]:
        return run_graph(self.then_branch if condition.item() else self.else_branch, values)

    @property
    def regions(self) -> tuple[Graph, ...]:
        return self.then_branch, self.else_branch

    def _copy_regions(self) -> None:
        self._set(then_branch=self.then_branch.copy(), else_branch=self.else_branch.copy())


@operator
class While(NeuralNetOperator):
    """Replaces the values by the body's outputs for as long as the condition holds of them."""

    values: Operands
    condition: Graph
    body: Graph

    def infer(self) -> list[TensorType]:
        _check_passed(self.values, self.condition.inputs, "the inputs of the condition")
        _check_passed(self.values, self.body.inputs, "the inputs of the body")
        _check_passed(self.body.outputs, self.values, "the outputs of the body")
        if len(self.condition.outputs) != 1:
            raise GraphError("the condition must have one output")
        _check_condition(self.condition.outputs[0])
        return [_join(first.type, later.type) for first, later in zip(self.values, self.body.outputs)]

    def evaluate(self, *values: Any) -> list[Array]:
        state = list(values)
        for _ in range(MAX_ITERATIONS):
            if not run_graph(self.condition, state)[0].item():
                return state
            state = run_graph(self.body, state)
        raise ModelError(f"a loop is still running after {MAX_ITERATIONS:,} iterations")

    @property
    def regions(self) -> tuple[Graph, ...]:
        return self.condition, self.body

    def _copy_regions(self) -> None:
        self._set(condition=self.condition.copy(), body=self.body.copy())


@operator
class NNPhi(NeuralNetOperator):
    """In the basic-block view, the value that came from whichever block ran before."""

    opcode = Opcode.Phi
    values: Operands

    def infer(self) -> TensorType:
        if not self.values:
            raise GraphError("it needs at least one value")
        type = self.values[0].type
        for value in self.values[1:]:
            type = _join(type, value.type)
        return type
