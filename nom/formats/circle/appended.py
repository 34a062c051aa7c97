"""What follows a model in its file: as a rule a zip archive of labels and vocabularies."""

from __future__ import annotations

import io
import struct
import zipfile
from typing import BinaryIO


def read_appended(tail: memoryview) -> bytes:
    """The bytes after the model, if they are more than padding. An archive becomes one that stands alone."""
    content = bytes(tail)
    if not content.strip(b"\0"):
        return b""
    alone = io.BytesIO()
    write_appended(alone, content)
    return alone.getvalue()


def write_appended(file: BinaryIO, content: bytes) -> None:
    """An archive's offsets count from the start of the whole file, so its directory is written anew."""
    try:
        source = zipfile.ZipFile(io.BytesIO(content))
        first = min((member.header_offset for member in source.filelist), default=source.start_dir)
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OverflowError, struct.error):
        first = -1
    if first < 0 or any(member.header_offset > source.start_dir for member in source.filelist):
        file.write(content)
        return
    skipped = 0 if content[:first].strip(b"\0") else first
    shift = file.tell() - skipped
    file.write(content[skipped : source.start_dir])
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = source.comment
        for member in source.filelist:
            member.header_offset += shift
            archive.filelist.append(member)
