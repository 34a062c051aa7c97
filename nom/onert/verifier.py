"""onert's InputOutputChecker, EdgeChecker and DAGChecker."""

from __future__ import annotations

from collections import defaultdict

from nom.errors import GraphError
from nom.onert.graph import Graph
from nom.onert.index import OperandIndex, OperationIndex


def verify_graph(graph: Graph) -> None:
    for side, ports in (("input", graph.inputs), ("output", graph.outputs)):
        for index in ports:
            if index not in graph.operands:
                raise GraphError(f"an {side} is tensor {index}, but there are {len(graph.operands)}")
    _check_edges(graph)
    graph.topological_order()


def _check_edges(graph: Graph) -> None:
    uses: dict[OperandIndex, set[OperationIndex]] = defaultdict(set)
    definitions: dict[OperandIndex, OperationIndex] = {}
    for index, operation in graph.operations.items():
        for operand in (*operation.inputs, *operation.outputs):
            if operand != -1 and operand not in graph.operands:
                raise GraphError(f"{operation.label} refers to tensor {operand}, but there are {len(graph.operands)}")
        for operand in operation.inputs:
            uses[operand].add(index)
        for operand in operation.outputs:
            if operand.valid and definitions.setdefault(operand, index) != index:
                raise GraphError(f"two operators write tensor {graph.operands[operand].name!r}")
    for place, tensor in graph.operands.items():
        if tensor.uses != uses[place] or tensor.definition != definitions.get(place, -1):
            raise GraphError(f"the def and uses of tensor {tensor.name!r} disagree with the operators")
