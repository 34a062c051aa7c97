"""Reading and writing models. A file's suffix picks the format."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from nom import plugins
from nom.errors import GraphError, ModelError, UnsupportedError
from nom.ir.graph import Graph
from nom.ir.module import Module, as_module
from nom.ir.pinning import pin_shapes

PathLike = str | os.PathLike[str]
FLATBUFFER_SUFFIXES = (".circle", ".tflite", ".nnpackage")


@attrs.frozen
class Format:
    """An importer, an exporter or both, for files with a suffix such as ".dot". Plug-ins can offer their own."""

    suffix: str
    load: Callable[[Path], Module | Graph] | None = None
    save: Callable[[Module, Path], None] | None = None

    @property
    def name(self) -> str:
        return self.suffix


def suffix_of(path: Path) -> str:
    return ".nnpackage" if (path / "metadata" / "MANIFEST").is_file() else path.suffix.lower()


def load(
    path: PathLike, *, shapes: Mapping[str, Sequence[int]] | None = None, keep_inputs: Sequence[str] = ()
) -> Module:
    """Read an .onnx, .circle, .tflite or .nom file, or an nnpackage directory.

    `shapes` pins inputs. `keep_inputs` names ONNX inputs that stay inputs although they have a default value.
    """
    path = Path(path)
    try:
        if suffix_of(path) == ".onnx":
            from nom.formats.onnx import load as load_onnx

            return load_onnx(path, shapes=shapes or {}, keep_inputs=keep_inputs)
        module = as_module(_handler(path, "load")(path))
    except GraphError as error:
        raise ModelError(f"{path} is not a valid model: {error}") from error
    if unknown := set(keep_inputs) - {tensor.name for tensor in module.main.inputs}:
        raise ModelError(f"{path} has no input {min(unknown)!r} to keep")
    pin_shapes(module, shapes or {})
    return module


def save(model: Graph | Module, path: PathLike) -> None:
    """Write a .circle, .tflite or .nom file, or an .nnpackage directory, atomically.

    Saving does not make a model legal for a runtime; `optimize` does.
    """
    _handler(Path(path), "save")(as_module(model), Path(path))


def convert(source: PathLike, destination: PathLike) -> None:
    """Between .circle, .tflite and nnpackage, with no passes and nothing lost."""
    from nom.formats import circle

    for path in map(Path, (source, destination)):
        if suffix_of(path) not in FLATBUFFER_SUFFIXES:
            raise UnsupportedError(f"convert takes .circle, .tflite and nnpackage, not {path.name}; use optimize")
    circle.write(circle.read(Path(source)), Path(destination))


def check_writable_format(path: Path) -> None:
    _handler(path, "save")


def _handler(path: Path, verb: str) -> Callable[..., Any]:
    suffix = suffix_of(path)
    formats = (
        _BUILT_IN if any(format.suffix == suffix for format in _BUILT_IN) else [*plugins.offered(Format), *_BUILT_IN]
    )
    able = {format.suffix: getattr(format, verb) for format in formats if getattr(format, verb)}
    if suffix not in able:
        known = ", ".join(sorted([*able, ".onnx"] if verb == "load" else able))
        raise ModelError(f"nom cannot {verb} {path.name}: the name must end in one of {known}")
    return able[suffix]  # type: ignore[no-any-return]


def _load_flatbuffer(path: Path) -> Module:
    from nom.formats import circle
    from nom.onert import lift

    return lift(circle.read(path))


def _save_flatbuffer(module: Module, path: Path) -> None:
    from nom.formats import circle
    from nom.onert import lower_module

    circle.write(lower_module(module, for_onert=suffix_of(path) != ".tflite"), path)


def _load_text(path: Path) -> Module:
    from nom.formats import text

    return text.load(path)


def _save_text(module: Module, path: Path) -> None:
    from nom.formats import text

    text.save(module, path)


_BUILT_IN = [
    *(Format(suffix, _load_flatbuffer, _save_flatbuffer) for suffix in FLATBUFFER_SUFFIXES),
    Format(".nom", _load_text, _save_text),
]
