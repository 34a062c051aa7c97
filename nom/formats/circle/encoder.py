"""Plain tables to flatbuffer bytes, front to back, so that weights can follow the tables straight into the file."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from nom.errors import UnsupportedError
from nom.formats.circle.schema import Field, Schema, Table

ALIGNMENT = 16
_put_offset = struct.Struct("<I").pack_into


class Hole:
    """Stands for a field that is filled in once the tables are laid out; `place` is where the encoder put it."""

    place = 0


# A table's layout, its vtable, and each field's name and place, widest first.
_Plan = tuple[struct.Struct, int, list[tuple[Field, int]]]


class Encoder:
    """Fields that are None, absent or at their default are left out. What the schema lacks is refused by name."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._plans: dict[tuple[str, ...], _Plan] = {}
        self.data = bytearray(4) + schema.identifier

    def root(self, model: Table) -> None:
        self.point(0, self._table("Model", model))

    def point(self, place: int, target: int) -> None:
        _put_offset(self.data, place, target - place)

    def _align(self, alignment: int, ahead: int = 0) -> int:
        """Pad so that what lies `ahead` bytes on is aligned."""
        self.data += bytes(-(len(self.data) + ahead) % alignment)
        return len(self.data)

    def _table(self, name: str, table: Table) -> int:
        fields, key = self._schema.fields(name), [name]
        for field_name, value in table.items():
            if field_name in fields:
                if value is not None and (fields[field_name].kind != "scalar" or value != fields[field_name].default):
                    key.append(field_name)
            elif value:
                raise UnsupportedError(f"{self._schema.name} cannot hold {name}.{field_name}")
        layout, vtable, present = self._plans.get(tuple(key)) or self._plan(*key)
        start = self._align(8, ahead=4) if layout.format[2:3] in ("q", "Q") else self._align(4)
        values, children = [start - vtable], []
        for field, place in present:
            value = table[field.name]
            if isinstance(value, Hole):
                value.place, value = start + place, 0
            elif field.kind == "union" and field.target:
                value = self._tag(field, value[0])
            elif field.kind != "scalar":
                children.append((field, start + place, value))
                value = 0
            values.append(value)
        try:
            self.data += layout.pack(*values)
            for field, place, value in children:
                _put_offset(self.data, place, self._object(field, value) - place)
        except (struct.error, OverflowError) as error:
            raise UnsupportedError(f"a value does not fit {self._schema.name}'s {name} table: {error}") from None
        return start

    def _tag(self, union: Field, member: str) -> int:
        if member not in (tags := self._schema.numbers(union.target)):
            raise UnsupportedError(f"{self._schema.name} cannot hold {member}")
        return tags[member]

    def _plan(self, name: str, *field_names: str) -> _Plan:
        """Lay out a table with these fields, and write the vtable that all such tables share."""
        parts = []
        for field in map(self._schema.fields(name).__getitem__, field_names):
            if field.kind == "union":  # the tag names the union; the value needs no target
                parts += [("B", Field(field.name, field.slot - 1, "union", field.target))]
                parts += [("I", Field(field.name, field.slot, "union"))]
            else:
                parts += [(field.target if field.kind == "scalar" else "I", field)]
        parts.sort(key=lambda part: (-struct.calcsize(part[0]), part[1].slot))
        places = [0] * (max((field.slot for _, field in parts), default=-1) + 1)
        size = 4
        for code, field in parts:
            places[field.slot], size = size, size + struct.calcsize(code)
        vtable = self._align(2)
        self.data += struct.pack(f"<{len(places) + 2}H", 2 * len(places) + 4, size, *places)
        layout = struct.Struct("<i" + "".join(code for code, _ in parts))
        key = (name, *field_names)
        plan = self._plans[key] = layout, vtable, [(field, places[field.slot]) for _, field in parts]
        return plan

    def _object(self, field: Field, value: Any) -> int:
        if field.kind == "table":
            return self._table(field.target, value)
        if field.kind == "union":
            return self._table(*value)
        if field.kind == "string":
            text = value.encode(errors="surrogateescape")
            return self._vector(len(text), text + b"\0", 4)
        if field.kind == "tables":
            start = self._vector(len(value), bytes(4 * len(value)), 4)
            for index, item in enumerate(value):
                self.point(start + 4 + 4 * index, self._table(field.target, item))
            return start
        if isinstance(value, np.ndarray) and value.dtype == field.target:
            value = value.tobytes()
            return self._vector(len(value) // struct.calcsize(field.target), value, ALIGNMENT)
        if field.target == "B":
            return self._vector(len(value), bytes(value), ALIGNMENT)
        packed = struct.pack(f"<{len(value)}{field.target}", *value)
        return self._vector(len(value), packed, 8 if field.target in "qQ" else 4)

    def _vector(self, count: int, content: bytes, alignment: int) -> int:
        start = self._align(alignment, ahead=4)
        self.data += count.to_bytes(4, "little")
        self.data += content
        return start
