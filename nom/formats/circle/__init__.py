"""Circle files, TFLite files and nnpackage directories, to and from onert IR, with nothing lost."""

from __future__ import annotations

import os
from pathlib import Path

from nom.errors import ModelError
from nom.formats.circle.package import MANIFEST, read_package, write_package
from nom.formats.circle.reader import read_model
from nom.formats.circle.schema import BY_SUFFIX
from nom.formats.circle.writer import write_model
from nom.formats.files import atomic_write, open_input
from nom.onert.graph import Model

__all__ = ["read", "write"]


def read(path: Path) -> Model:
    """Read a .circle, a .tflite or an nnpackage. Weights are mapped. A damaged file raises ModelError."""
    path = Path(path)
    if os.path.isdir(path):
        return read_package(path)
    if schema := BY_SUFFIX.get(path.suffix.lower()):
        return read_model(path, schema)
    with open_input(path):
        raise ModelError(f"{path} is not a .circle file, a .tflite file or an nnpackage directory")


def write(model: Model, path: Path) -> None:
    """Write atomically, in the format that the suffix names. What that format cannot hold raises UnsupportedError."""
    path = Path(path)
    if path.suffix.lower() == ".nnpackage" or os.path.isfile(path / MANIFEST):
        write_package(model, path)
    elif schema := BY_SUFFIX.get(path.suffix.lower()):
        with atomic_write(path) as file:
            write_model(model, schema, file)
    else:
        raise ModelError(f"cannot write {path}: the name must end in .circle, .tflite or .nnpackage")
