"""Origins, as the metadata entries ONE_source_table and ONE_op_table. Operators are numbered through all subgraphs."""

from __future__ import annotations

import io
import struct
from collections.abc import Sequence

_SOURCES, _OPERATORS = "ONE_source_table", "ONE_op_table"

Metadata = list[tuple[str, bytes]]


def read_origins(metadata: Metadata, count: int) -> list[tuple[str, ...]]:
    """The sources of each of `count` operators. Tables that do not parse say nothing, as no runtime needs them."""
    entries = dict(metadata)
    try:
        stream = io.BytesIO(entries[_SOURCES])
        names = {}
        for _ in range(*_words(stream, 1)):
            number, length = _words(stream, 2)
            names[number] = stream.read(length).removesuffix(b"\0").decode(errors="surrogateescape")
        stream = io.BytesIO(entries[_OPERATORS])
        sources = {}
        for _ in range(*_words(stream, 1)):
            number, length = _words(stream, 2)
            sources[number] = tuple(names[source] for source in _words(stream, length))
    except (KeyError, struct.error):
        return [()] * count
    return [sources.get(number, ()) for number in range(count)]


def with_origins(metadata: Metadata, sources: Sequence[tuple[str, ...]]) -> Metadata:
    """The metadata, with tables that give these sources."""
    if read_origins(metadata, len(sources)) == list(sources):
        return metadata
    others = [entry for entry in metadata if entry[0] not in (_SOURCES, _OPERATORS)]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(name for row in sources for name in row))}
    if not numbers:
        return others
    texts = [name.encode(errors="surrogateescape") + b"\0" for name in numbers]
    named = [_pack(number, len(text)) + text for number, text in enumerate(texts)]
    rows = [_pack(number, len(row), *(numbers[name] for name in row)) for number, row in enumerate(sources) if row]
    return [*others, (_SOURCES, _pack(len(named)) + b"".join(named)), (_OPERATORS, _pack(len(rows)) + b"".join(rows))]


def _words(stream: io.BytesIO, count: int) -> tuple[int, ...]:
    return struct.unpack(f"<{count}I", stream.read(4 * count))


def _pack(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}I", *words)
