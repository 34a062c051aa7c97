"""Shape inference on onert's IR, borrowed from the operators that its operations lift to."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from nom.errors import GraphError
from nom.ir.operator import as_tensors
from nom.ir.types import DType
from nom.ir.value import Tensor
from nom.onert.codecs import Call
from nom.onert.graph import Graph
from nom.onert.index import OperandIndex
from nom.onert.lifting import lift_operation, operand_type, source_tensor
from nom.onert.operand import Operand
from nom.onert.operations import Operation


def change_shapes(graph: Graph, shapes: Mapping[OperandIndex, tuple[int, ...]]) -> None:
    """A Reshape that kept the first axis goes on keeping it, as in onert's trainer, so a batch size can change."""
    tensors: dict[OperandIndex, Tensor] = {}
    for index, shape in shapes.items():
        if index not in graph.operands or graph.operands[index].is_constant:
            raise GraphError(f"operand {index} is a constant or does not exist")
        tensors[index] = Tensor(operand_type(graph.operands[index]).with_shape(shape))
    changed = set(shapes)
    reshapes: list[tuple[Operation, tuple[int, ...]]] = []

    def tensor(index: OperandIndex) -> Tensor:
        operand = graph.operands[index]
        known = tensors.get(index) or (source_tensor(graph, operand) if operand.is_constant else None)
        return known or Tensor(operand_type(operand))

    for operation in (graph.operations[number] for number in graph.topological_order()):
        call = Call([tensor(index) if index.valid else None for index in operation.inputs], operation.options)
        call.results = [operand_type(graph.operands[index]) for index in operation.outputs]
        is_affected = bool(changed.intersection(operation.inputs))
        made = lift_operation(operation, call)
        if made is None and is_affected and (sizes := _rebatched(graph, operation, call)):
            reshapes.append((operation, sizes))
            made = [Tensor(call.results[0].with_shape(sizes))]
        if made is not None:
            tensors.update(zip(operation.outputs, as_tensors(made)))
        elif is_affected:
            given = ", ".join(str(value.type) for value in call.inputs if isinstance(value, Tensor))
            raise GraphError(f"the shape of {operation.label}({given}) is invalid or cannot be inferred")
        if is_affected:
            changed.update(operation.outputs)

    for index in changed:
        dims, operand = tensors[index].type.shape or (), graph.operands[index]
        operand.shape = tuple(dim if isinstance(dim, int) else 1 for dim in dims)
        operand.shape_signature = (
            None if operand.shape == dims else tuple(d if isinstance(d, int) else -1 for d in dims)
        )
    for operation, sizes in reshapes:
        _set_sizes(graph, operation, sizes)


def _rebatched(graph: Graph, operation: Operation, call: Call) -> tuple[int, ...] | None:
    if operation.code != "RESHAPE" or not call.tensor(0).type.is_static:
        return None
    before, after = (graph.operands[index].shape for index in (operation.inputs[0], operation.outputs[0]))
    now = call.tensor(0).static_shape
    return (now[0], *after[1:]) if now and before[:1] == after[:1] and before[1:] == now[1:] else None


def _set_sizes(graph: Graph, operation: Operation, sizes: tuple[int, ...]) -> None:
    number = graph.operands[operation.outputs[0]].definition
    for old in operation.inputs[1:]:
        graph.operands[old].uses.discard(number)
    operand = Operand((len(sizes),), DType.i32, data=np.array(sizes, np.int32))
    operand.name = f"sizes_{len(graph.operands)}"
    operand.uses.add(number)
    operation.inputs[1:] = [graph.add_operand(operand)]
    if "new_shape" in operation.options:
        operation.options = {**operation.options, "new_shape": sizes}
