"""onert IR to a Circle or TFLite file."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator
from typing import BinaryIO

from nom.errors import UnsupportedError
from nom.formats.circle import limits
from nom.formats.circle.appended import write_appended
from nom.formats.circle.checks import check_model
from nom.formats.circle.encoder import ALIGNMENT, Encoder, Hole
from nom.formats.circle.numbering import number_buffers, number_codes
from nom.formats.circle.origins import with_origins
from nom.formats.circle.payload import chunks
from nom.formats.circle.schema import CIRCLE, Schema, Table
from nom.formats.circle.tables import as_read, operator_table, tensor_table
from nom.ir.types import Array
from nom.onert.graph import Graph, Model, SignatureDef
from nom.onert.operand import Operand


def write_model(model: Model, schema: Schema, file: BinaryIO) -> None:
    check_model(model)
    table, buffers = _model_table(model, schema)
    head, places = _lay_out(table, buffers, schema, outside=False) or _lay_out_large(table, buffers, schema)
    file.write(head)
    for start, array, prefix in places:
        file.write(prefix.rjust(start - file.tell(), b"\0"))
        file.writelines(chunks(array))
    write_appended(file, model.extras.get("appended", bytes(-file.tell() % ALIGNMENT)))


def _model_table(model: Model, schema: Schema) -> tuple[Table, list[Array | None]]:
    recorded = model.extras.get("numbering", {})
    operations = [operation for graph in model.subgraphs for operation in graph.operations.values()]
    codes, code_indices = number_codes(operations, recorded, schema)
    metadata = with_origins(model.metadata, [operation.origin.sources for operation in operations])
    holders: list[Operand | bytes] = [operand for graph in model.subgraphs for operand in graph.operands.values()]
    holders += [content for _, content in metadata] + model.extras.get("unnamed_metadata", [])
    buffers, buffer_indices = number_buffers(holders, recorded, schema)
    next_buffers, next_codes = iter(buffer_indices), iter(code_indices)
    table = {
        "version": recorded["version"] if recorded.get("format") == schema.name else schema.version,
        "operator_codes": codes,
        "subgraphs": [_subgraph_table(graph, next_buffers, next_codes, schema) for graph in model.subgraphs],
        "description": model.description,
        "metadata": [{"name": name, "buffer": next(next_buffers)} for name, _ in metadata] or None,
        "metadata_buffer": list(next_buffers) or None,
        "signature_defs": [_signature_table(signature) for signature in model.signatures] or None,
    }
    return table | {name: [] for name in model.extras.get("empty_lists", ()) if not table[name]}, buffers


def _subgraph_table(graph: Graph, buffers: Iterator[int], codes: Iterator[int], schema: Schema) -> Table:
    return as_read(graph.extras, {"name": graph.name, "debug_metadata_index": -1}) | {
        "tensors": [tensor_table(operand, next(buffers), schema) for operand in graph.operands.values()],
        "inputs": graph.inputs,
        "outputs": graph.outputs,
        "operators": [operator_table(operation, next(codes), schema) for operation in graph.operations.values()],
    }


def _signature_table(signature: SignatureDef) -> Table:
    inputs, outputs = (
        [{"name": name, "tensor_index": int(index)} for name, index in side]
        for side in (signature.inputs, signature.outputs)
    )
    key, subgraph = signature.key, int(signature.subgraph)
    return {"inputs": inputs, "outputs": outputs, "signature_key": key, "subgraph_index": subgraph}


# The tables, and for each buffer its place in the file, its content and the bytes that come just before.
_Layout = tuple[bytearray, list[tuple[int, Array, bytes]]]


def _lay_out(table: Table, buffers: list[Array | None], schema: Schema, *, outside: bool) -> _Layout | None:
    """Put the buffers after the tables, as vectors or `outside` the flatbuffer. None if the flatbuffer is too large."""
    holes = {index: Hole() for index, array in enumerate(buffers) if array is not None and array.size}
    entries: list[Table] = []
    for index, array in enumerate(buffers):
        if array is None or not array.size:
            entries.append({"data": None if array is None else b""})
        else:
            entries.append({"offset": holes[index], "size": array.nbytes} if outside else {"data": holes[index]})
    encoder = Encoder(schema)
    encoder.root(table | {"buffers": entries})
    arrays = {id(array): array for array in buffers if array is not None and array.size}
    sizes = [len(encoder.data), *(array.nbytes for array in arrays.values())]
    ends = list(itertools.accumulate(size + 4 + -(size + 4) % ALIGNMENT for size in sizes))  # 4 for the next length
    if ends[0 if outside else -1] > limits.MAX_FLATBUFFER_BYTES:
        return None
    starts = dict(zip(arrays, ends))
    for index, hole in holes.items():
        if outside:
            struct.pack_into("<Q", encoder.data, hole.place, starts[id(buffers[index])])
        else:
            encoder.point(hole.place, starts[id(buffers[index])] - 4)
    return encoder.data, [
        (starts[key], array, b"" if outside else array.nbytes.to_bytes(4, "little")) for key, array in arrays.items()
    ]


def _lay_out_large(table: Table, buffers: list[Array | None], schema: Schema) -> _Layout:
    if schema is CIRCLE:  # its schema allows buffers outside too, but onert crashes on them
        size = sum(array.nbytes for array in buffers if array is not None)
        raise UnsupportedError(
            f"the model has {size / 2**30:.2f} GB of weights, and onert reads Circle files of up to 2 GB; "
            "quantise it, split it or write a .tflite"
        )
    if layout := _lay_out(table, buffers, schema, outside=True):
        return layout
    raise UnsupportedError("the model takes more than 2 GB without its weights, which TFLite cannot hold")
