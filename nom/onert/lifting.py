"""From onert's IR to nom's."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nom import ops
from nom.errors import GraphError, ModelError, UnsupportedError
from nom.ir import graph as ir
from nom.ir.module import Module, Signature
from nom.ir.operator import NeuralNetOperator, Origin, as_tensors
from nom.ir.types import Array, DType, TensorType
from nom.ir.value import Annotation, Const, Tensor, Variable
from nom.onert import weights
from nom.onert.codecs import Call, NoFit
from nom.onert.graph import Graph, Model
from nom.onert.index import OperandIndex
from nom.onert.operand import Operand
from nom.onert.operations import Operation
from nom.onert.readers import READERS
from nom.onert.table import ROWS_BY_CODE

MAX_NESTING, MAX_BODIES = 32, 20_000
_RAW_DTYPES = (DType.string, DType.resource, DType.variant, DType.opaque)
_MISFITS = (NoFit, GraphError, LookupError, ValueError, ArithmeticError, TypeError)  # a file may hold anything


def lift(model: Model | Graph) -> Module:
    """nom's view of a model. What has no typed operator becomes a GenericOperator that lowers back unchanged."""
    model = model if isinstance(model, Model) else Model([model])
    model.verify()
    called = {index for graph in model.subgraphs for op in graph.operations.values() for _, index in _calls(op)}
    entries = sorted({0, *range(len(model.subgraphs))} - called | {0, *(int(s.subgraph) for s in model.signatures)})
    lifter = _Lifter(model)
    module = Module([lifter.graph(index) for index in entries], metadata=dict(model.metadata))
    module.extras = {key: value for key, value in model.extras.items() if key in _PORTABLE_EXTRAS}
    for signature in model.signatures:
        source = model.subgraphs[signature.subgraph]
        inputs, outputs = (
            tuple((name, ports.index(index)) for name, index in named if index in ports)
            for named, ports in ((signature.inputs, source.inputs), (signature.outputs, source.outputs))
        )
        module.signatures.append(Signature(signature.key, entries.index(signature.subgraph), inputs, outputs))
    return module


_PORTABLE_EXTRAS = ("appended", "package")  # the others refer to the numbering of the file


def _calls(operation: Operation) -> list[tuple[str, int]]:
    return [(key, index) for key, index in operation.options.items() if key.endswith(("subgraph_index", "subgraph"))]


def operand_type(operand: Operand) -> TensorType:
    type = operand.type
    meaningless = type.quantization and (not type.dtype.is_integer or not any(type.quantization.scale))
    return type.with_dtype(type.dtype) if meaningless else type


class _Lifter:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._depth = self._bodies = 0

    def graph(self, index: int, input_types: Sequence[TensorType] | None = None) -> ir.Graph:
        self._depth += 1
        self._bodies += 1
        if not 0 <= index < len(self.model.subgraphs):
            raise ModelError(f"an operator calls subgraph {index}, but there are {len(self.model.subgraphs)}")
        if self._depth > MAX_NESTING or self._bodies > MAX_BODIES:
            raise ModelError(f"subgraphs call themselves, nest over {MAX_NESTING} deep or number over {MAX_BODIES:,}")
        source = self.model.subgraphs[index]
        graph = ir.Graph(source.name)
        tensors: dict[OperandIndex, Tensor] = {}
        for place, port in enumerate(source.inputs):
            operand = source.operands[port]
            type = _input_type(operand, graph, place)
            if input_types and len(input_types) == len(source.inputs) and input_types[place].dtype == type.dtype:
                type = type.with_shape(input_types[place].shape)
            tensors.setdefault(port, graph._add_input(Tensor(type, operand.name)))

        def tensor(at: OperandIndex) -> Tensor:
            return tensors.get(at) or tensors.setdefault(at, source_tensor(source, source.operands[at]))

        for number in source.topological_order():
            operation = source.operations[number]
            results = [source.operands[at] for at in operation.outputs if at.valid]
            call = Call([tensor(at) if at.valid else None for at in operation.inputs], operation.options)
            call.results = [operand_type(result) for result in results]
            call.bodies = self._bodies_of(operation, call)
            made = lift_operation(operation, call) or _generic(operation, call, source)
            adopted = graph._plan(
                [made] if isinstance(made, NeuralNetOperator) else [t.producer for t in made if t.producer]
            )
            graph._attach_all(adopted)
            origin = Origin(operation.origin.sources or (results[0].name if results else operation.label,))
            for op in adopted:
                op.origin = origin
            for at, lifted, result in zip([at for at in operation.outputs if at.valid], as_tensors(made), results):
                tensors[at] = lifted
                lifted.name = lifted.name or result.name
        for port in source.outputs:
            graph._add_output(graph._adopt_source(tensor(port)), source.operands[port].name)
        self._depth -= 1
        return graph

    def _bodies_of(self, operation: Operation, call: Call) -> dict[str, ir.Graph]:
        """Bodies take their shapes from the caller, since a file's own may describe the first iteration only."""
        types = [value.type for value in call.inputs if isinstance(value, Tensor)]
        if operation.code == "WHILE":
            while True:
                bodies = {key: self.graph(index, types) for key, index in _calls(operation)}
                body = bodies.get("body_subgraph_index")
                if body is None or len(body.outputs) != len(types):
                    return bodies
                widened = [_widened(first, later.type) for first, later in zip(types, body.outputs)]
                if widened == types:
                    return bodies
                types = widened
        passed = {"IF": types[1:], "STABLEHLO_COMPOSITE": types}.get(operation.code)
        return {key: self.graph(index, passed) for key, index in _calls(operation)}


def _widened(first: TensorType, later: TensorType) -> TensorType:
    if first.shape is None or later.shape is None or len(first.shape) != len(later.shape):
        return first.with_shape(None)
    return first.with_shape([a if a == b else None for a, b in zip(first.shape, later.shape)], first.layout)


def _input_type(operand: Operand, graph: ir.Graph, place: int) -> TensorType:
    type = operand_type(operand)
    shape = [f"input{place}_{axis}" if size is None else size for axis, size in enumerate(type.shape or ())]
    graph.default_sizes |= {dim: size for dim, size in zip(shape, operand.shape) if isinstance(dim, str)}
    return type.with_shape(shape)


def source_tensor(graph: Graph, operand: Operand) -> Tensor:
    """The constant or variable for an operand that no operation writes."""
    type = operand_type(operand)
    if operand.is_variable:
        return Variable(type.with_shape(operand.shape), operand.name)
    if operand.data is None:
        if 0 not in operand.shape:
            raise GraphError(f"tensor {operand.name!r} is read, but it is no input, constant or result")
        return Const(functools.partial(np.zeros, operand.shape, type.dtype.numpy), operand.name, type=type)
    if "quantization_details" in operand.extras or str(operand.extras.get("type", "")).startswith("GGML"):
        real = TensorType(DType.f32, operand.shape)
        return Const(functools.partial(weights.dequantize_blocks, graph, operand), operand.name, type=real)
    if type.dtype in _RAW_DTYPES or operand.extras.get("compression_type"):
        constant = Const(functools.partial(_unreadable, operand.name, type), operand.name, type=type)
        constant.annotation = Annotation({"bytes": operand.data, "extras": operand.extras})
        return constant
    return Const(functools.partial(weights.densify, operand), operand.name, type=type)


def _unreadable(name: str, type: TensorType) -> Array:
    raise UnsupportedError(f"nom cannot compute with the {type} constant {name!r}")


def lift_operation(operation: Operation, call: Call) -> NeuralNetOperator | list[Tensor] | None:
    """Detached typed operators for an operation, or None. Shapes are inferred, as the runtimes do."""
    if any(isinstance(value, Variable) or (isinstance(value, Const) and value.annotation) for value in call.inputs):
        return None
    for attempt in _attempts(operation, call):
        with suppress(*_MISFITS):
            made = attempt()
            elements = [(each.dtype, each.quantization) for each in as_tensors(made)]
            if elements == [(wanted.dtype, wanted.quantization) for wanted in call.results]:
                return made if isinstance(made, NeuralNetOperator) else as_tensors(made)
    return None


def _attempts(operation: Operation, call: Call) -> Iterator[Any]:
    code = "Erf" if operation.label == "Erf" else operation.code
    # Options that nom has no attribute for, and the version, go back out if the operator keeps its code.
    annotation = Annotation({"code": code, "version": operation.version, "options": operation.options})
    for row in ROWS_BY_CODE.get(code, ()):

        def by_row(row: Any = row) -> NeuralNetOperator:
            arguments = row.lift(call)
            types = [wanted.with_shape(None) for wanted in call.results]
            if row.cls is ops.Quantize:
                types = [call.results[0].with_shape(call.tensor(0).type.shape)]
            if row.cls is ops.FullyConnected and not call.options.get("keep_num_dims") and arguments["x"].rank != 2:
                arguments["x"] = ops.Reshape(arguments["x"], (-1, arguments["weight"].dim(1)))
            return row.cls(**arguments, type=types, annotation=annotation)  # type: ignore[no-any-return]

        yield by_row
    if code in READERS:
        yield functools.partial(READERS[code], call)


def _generic(operation: Operation, call: Call, source: Graph) -> NeuralNetOperator:
    data = {
        "code": operation.code,
        "version": operation.version,
        "options_table": operation.options_table,
        "options": operation.options,
        "custom_code": operation.custom_code,
        "custom_options": operation.custom_options,
        "intermediates": [source.operands[index].type for index in operation.intermediates],
        "body_options": list(call.bodies),
        "extras": {key: value for key, value in operation.extras.items() if key == "custom_options_format"},
    }
    bodies = tuple(call.bodies.values())
    return ops.GenericOperator(
        call.inputs, bodies, name=operation.label, type=call.results, annotation=Annotation(data)
    )
