"""The places of buffers and operator codes. A model that still fits those of its file keeps them, gaps and all."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nom.errors import UnsupportedError
from nom.formats.circle.payload import stored_array
from nom.formats.circle.schema import CIRCLE, Schema, Table
from nom.ir.types import Array
from nom.onert.operand import Operand
from nom.onert.operations import Operation

_PLACEHOLDER_CODE = 127  # in the old one-byte field, for every code that does not fit it
_NO_BYTES = np.zeros(0, np.uint8)


def number_codes(
    operations: Sequence[Operation], recorded: dict[str, Any], schema: Schema
) -> tuple[list[Table], Sequence[int]]:
    """The table of operator codes, and each operation's index in it."""
    wanted = [(operation.code, operation.custom_code, operation.version) for operation in operations]
    codes, indices = recorded.get("codes", ()), recorded.get("code_indices", ())
    found = dict(enumerate(recorded["code_fields"])) if recorded.get("format") == schema.name else {}
    known = schema.numbers("BuiltinOperator")
    if [codes[index] for index in indices] != wanted or any(code[0] not in known for code in codes):
        places = {code: index for index, code in enumerate(dict.fromkeys(wanted))}
        codes, indices, found = list(places), [places[code] for code in wanted], {}
    if missing := sorted({name for name, _, _ in codes} - known.keys()):
        raise UnsupportedError(f"{schema.name} has no operator {', '.join(missing)}")
    tables = []
    for index, (name, custom_code, version) in enumerate(codes):
        usual = min(known[name], _PLACEHOLDER_CODE), known[name]
        short, full = found.get(index, usual)
        if schema is CIRCLE and short != usual[0]:  # a file may fill in only one field, but onert goes by the short one
            short, full = usual
        tables.append(
            {"deprecated_builtin_code": short, "builtin_code": full, "custom_code": custom_code, "version": version}
        )
    return tables, indices


def number_buffers(
    holders: Sequence[Operand | bytes], recorded: dict[str, Any], schema: Schema
) -> tuple[list[Array | None], Sequence[int]]:
    """The contents of the buffers, and the index of each tensor's or metadata entry's."""
    arrays: dict[int, Array] = {}
    contents: list[Array | None] = []
    for holder in holders:
        source = holder.data if isinstance(holder, Operand) else holder
        if source is not None and id(source) not in arrays:
            arrays[id(source)] = stored_array(holder) if isinstance(holder, Operand) else np.frombuffer(holder, "B")
        contents.append(None if source is None else arrays[id(source)])
    if (kept := _as_recorded(contents, recorded, schema)) is not None:
        return kept, recorded["buffer_indices"]
    places = {id(array): index for index, array in enumerate(arrays.values(), 1)}
    return [None, *arrays.values()], [0 if array is None else places[id(array)] for array in contents]


def _as_recorded(contents: list[Array | None], recorded: dict[str, Any], schema: Schema) -> list[Array | None] | None:
    if not recorded or len(recorded["buffer_indices"]) != len(contents):
        return None
    # onert takes any tensor whose buffer has a vector, even an empty one, for a constant. So only a TFLite file
    # keeps its own choice between an empty vector and none.
    keeps_empty_vectors = schema is not CIRCLE and recorded["format"] == schema.name
    buffers: dict[int, Array | None] = {}
    for index, array in zip(recorded["buffer_indices"], contents):
        content = None if keeps_empty_vectors and array is not None and not array.size else array
        if buffers.setdefault(index, content) is not content:
            return None
    if recorded["unused_buffers"].keys() & buffers.keys():
        return None
    buffers |= recorded["unused_buffers"]
    if buffers.get(0) is not None:
        return None
    if keeps_empty_vectors:
        buffers |= {index: _NO_BYTES for index in recorded["empty_buffers"] if buffers.get(index) is None}
    return [buffers.get(index) for index in range(max(recorded["buffer_count"], 1))]
