"""nnpackage: a directory with a model and metadata/MANIFEST."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from nom.errors import ModelError, UnsupportedError
from nom.formats.circle.reader import read_model
from nom.formats.circle.schema import BY_SUFFIX, CIRCLE, Schema
from nom.formats.circle.writer import write_model
from nom.formats.files import atomic_directory, atomic_write, file_within, open_input
from nom.onert.graph import Model

MANIFEST = "metadata/MANIFEST"
_VERSION = {"major-version": "1", "minor-version": "2", "patch-version": "0"}
_MODEL = "model.circle"


def read_package(directory: Path) -> Model:
    """The package's model. `extras["package"]` keeps the rest of its manifest and its configuration files."""
    manifest, path, schema = _open_package(directory)
    model = read_model(path, schema)
    configs = {}
    for name in _names(manifest, "configs", directory):
        if (config := file_within(directory / "metadata", name)).is_file() and config.stat().st_size:
            with open_input(config) as file:
                configs[name] = file.read()
    model.extras["package"] = {"manifest": manifest, "configs": configs}
    return model


def write_package(model: Model, directory: Path) -> None:
    """In a package that exists, only the model is replaced."""
    if (directory / MANIFEST).exists():
        _, path, schema = _open_package(directory)
        with atomic_write(path) as file:
            write_model(model, schema, file)
        return
    kept = model.extras.get("package", {"manifest": _VERSION, "configs": {}})
    manifest = kept["manifest"] | {"models": [_MODEL], "model-types": ["circle"]}
    with atomic_directory(directory) as draft:
        with (draft / _MODEL).open("wb") as file:
            write_model(model, CIRCLE, file)
        for name, content in (kept["configs"] | {"MANIFEST": json.dumps(manifest, indent=2).encode() + b"\n"}).items():
            path = file_within(draft / "metadata", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def _open_package(directory: Path) -> tuple[dict[str, Any], Path, Schema]:
    if not (directory / MANIFEST).exists():
        raise ModelError(f"{directory} is a directory, but not an nnpackage: it has no {MANIFEST}")
    with open_input(directory / MANIFEST) as file:
        try:
            manifest = json.load(file)
        except (ValueError, RecursionError) as error:
            raise ModelError(f"{directory / MANIFEST} is not valid JSON: {error}") from None
    if not isinstance(manifest, dict) or not (models := _names(manifest, "models", directory)):
        raise ModelError(f"{directory / MANIFEST} lists no models")
    if len(models) > 1:
        raise UnsupportedError(f"{directory} holds {len(models)} models; name one, such as {models[0]!r} within it")
    path = file_within(directory, models[0])
    kind = next(iter(_names(manifest, "model-types", directory)), path.suffix[1:])
    if (schema := BY_SUFFIX.get(f".{kind.lower()}")) is None:
        raise UnsupportedError(f"{directory} holds a model of type {kind!r}; nom knows circle and tflite")
    return manifest, path, schema


def _names(manifest: dict[str, Any], key: str, directory: Path) -> list[str]:
    names = manifest.get(key, [])
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ModelError(f"{directory / MANIFEST}: {key!r} must be a list of names")
    return names
