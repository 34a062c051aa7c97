"""Opening the files that users name, and replacing them all at once or not at all."""

from __future__ import annotations

import contextlib
import mmap
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from nom.errors import ModelError

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_SMALLEST_MAPPED = 2**20  # a mapping holds a file descriptor, which a small file is not worth


@contextlib.contextmanager
def open_input(path: Path) -> Iterator[BinaryIO]:
    """Open a file that must have content. Raises ModelError, also for an OSError within the block."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ModelError(f"{path} is {'a directory, ' if stat.S_ISDIR(status.st_mode) else ''}not a file")
        if not status.st_size:
            raise ModelError(f"{path} is empty")
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise ModelError(f"{path} is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`")
            file.seek(0)
            yield file
    except FileNotFoundError:
        raise ModelError(f"{path} does not exist") from None
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror or error}") from None


def map_input(path: Path) -> memoryview:
    """The bytes of a file, read-only. They stay valid when `atomic_write` replaces the file."""
    with open_input(path) as file:
        if os.fstat(file.fileno()).st_size < _SMALLEST_MAPPED:
            return memoryview(file.read())
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def file_within(directory: Path, name: str) -> Path:
    """The path of a file that a model names. The name may not lead out of the model's directory."""
    relative = Path(name)
    if relative.anchor or ".." in relative.parts or not name.isprintable():
        raise ModelError(f"{name!r} is not the name of a file within {directory}")
    return directory / relative


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block ends without an error. OSError becomes ModelError."""
    with _staged(path) as (draft, target):
        if target.exists() and not target.is_file():
            raise ModelError(f"cannot write {path}: it is {'a directory' if target.is_dir() else 'not a file'}")
        if target.exists() and not os.access(target, os.W_OK):
            raise ModelError(f"cannot write {path}: it is read-only")
        with draft.open("x+b") as file:
            yield file
        if target.exists():
            shutil.copymode(target, draft)


@contextlib.contextmanager
def atomic_directory(path: Path) -> Iterator[Path]:
    """A directory that becomes `path`, which must be absent or empty, when the block ends without an error."""
    with _staged(path) as (draft, _):
        draft.mkdir()
        yield draft


@contextlib.contextmanager
def _staged(path: Path) -> Iterator[tuple[Path, Path]]:
    target = Path(os.path.realpath(path))  # a link keeps pointing at the result
    draft = target.parent / f".nom-{secrets.token_hex(8)}.tmp"
    try:
        if not target.parent.exists():
            raise ModelError(f"cannot write {path}: the directory {target.parent} does not exist")
        yield draft, target
        draft.replace(target)
    except OSError as error:
        raise ModelError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        with contextlib.suppress(OSError):
            draft.unlink()
