"""What must hold of a model that was read, or is about to be written."""

from __future__ import annotations

import math
from collections.abc import Iterator

import networkx as nx
import numpy as np

from nom.errors import GraphError
from nom.formats.circle.limits import MAX_NESTING, MAX_RANK, MAX_TENSOR_BYTES
from nom.formats.circle.payload import dense_size
from nom.formats.circle.tables import type_name
from nom.ir.types import Array, DType
from nom.onert.graph import Graph, Model
from nom.onert.operand import Operand
from nom.onert.operations import Operation

_SUBGRAPH_OPTIONS = ("subgraph", "subgraph_index", "subgraph_indices", "called_computations")


def check_model(model: Model) -> None:
    """Raise GraphError for an index out of range, a cycle, a buffer that is too short, or a size past a limit."""
    if not model.subgraphs:
        raise GraphError("the model has no graph")
    for graph in model.subgraphs:
        for operand in graph.operands.values():
            if fault := _shape_fault(operand) or _size_fault(operand) or _quantization_fault(graph, operand):
                raise GraphError(f"tensor {operand.name!r} {fault}")
        graph.verify()
    _check_calls(model)
    for signature in model.signatures:
        if not 0 <= signature.subgraph < len(model.subgraphs):
            count = len(model.subgraphs)
            raise GraphError(f"signature {signature.key!r} is for subgraph {signature.subgraph}, but there are {count}")
        operands = model.subgraphs[signature.subgraph].operands
        for _, index in (*signature.inputs, *signature.outputs):
            if index not in operands:
                raise GraphError(f"signature {signature.key!r} refers to tensor {index}, but there are {len(operands)}")


def _shape_fault(operand: Operand) -> str | None:
    shape, signature = operand.shape, operand.shape_signature
    if len(shape) > MAX_RANK:
        return f"has rank {len(shape):,}; the limit is {MAX_RANK}"
    if shape and min(shape) < 0:
        return f"has a negative size in its shape {list(shape)}"
    if signature and (len(signature) > MAX_RANK or min(signature) < -1):
        return f"has the invalid shape signature {list(signature[:MAX_RANK])}"
    if 0 in shape and math.prod(dim or 1 for dim in shape) > MAX_TENSOR_BYTES:
        return f"has the shape {list(shape)}, which is past the limit of 1 TB"
    return None


def _size_fault(operand: Operand) -> str | None:
    name, data = type_name(operand), operand.data
    needed = dense_size(operand, name)
    if (needed or math.prod(operand.shape)) > MAX_TENSOR_BYTES:
        return f"has the shape {list(operand.shape)}, which is past the limit of 1 TB"
    if data is None or data.dtype != np.uint8 or "sparsity" in operand.extras or "compression_type" in operand.extras:
        return None
    if data.size < needed:
        return f"is {name}{list(operand.shape)} and needs {needed:,} bytes, but its buffer is too short: {data.size:,}"
    if operand.dtype is DType.string and needed and not _holds_strings(data, math.prod(operand.shape)):
        return "has a corrupt table of strings"
    return None


def _holds_strings(data: Array, count: int) -> bool:
    header = np.frombuffer(data, "<i4", count + 2)
    bounds = np.concatenate([[header.nbytes], header[1:], [data.size]])
    return bool(header[0] == count and (np.diff(bounds) >= 0).all())


def _quantization_fault(graph: Graph, operand: Operand) -> str | None:
    if details := operand.extras.get("quantization_details"):
        for field in ("scales", "zero_points"):
            if (index := details[1].get(field, -1)) != -1 and index not in graph.operands:
                return f"has its {field} in tensor {index}, but there are {len(graph.operands)}"
    quantization, shape = operand.quantization, operand.shape
    if quantization is None:
        return None
    count = len(quantization.scale)
    if len(quantization.zero_point) not in (1, count):
        return f"has {count} scales and {len(quantization.zero_point)} zero points"
    axis = 0 if len(shape) == 1 else quantization.axis  # old converters give a bias the axis of its filter
    if count > 1 and shape and not (0 <= axis < len(shape) and shape[axis] == count):
        return f"has {count} scales along axis {quantization.axis}, but its shape is {list(shape)}"
    return None


def _callees(operation: Operation) -> Iterator[int]:
    for name, value in operation.options.items():
        if name.endswith(_SUBGRAPH_OPTIONS) and value is not None:
            yield from map(int, np.ravel(value))


def _check_calls(model: Model) -> None:
    calls: nx.DiGraph[int] = nx.DiGraph()
    for caller, graph in enumerate(model.subgraphs):
        for operation in graph.operations.values():
            for callee in _callees(operation):
                if not 0 <= callee < len(model.subgraphs):
                    raise GraphError(f"{operation.label} calls subgraph {callee}, but there are {len(model.subgraphs)}")
                calls.add_edge(caller, callee)
    if not calls:
        return
    if not nx.is_directed_acyclic_graph(calls):
        cycle = [caller for caller, _ in nx.find_cycle(calls)]
        raise GraphError(f"subgraphs call one another in a cycle: {' -> '.join(map(str, [*cycle[:8], cycle[0]]))}")
    if (depth := nx.dag_longest_path_length(calls)) > MAX_NESTING:
        raise GraphError(f"subgraphs are nested {depth} deep; the limit is {MAX_NESTING}")
