""".nom files: the text form, with all weights and origins."""

from __future__ import annotations

from pathlib import Path

from nom import ops  # noqa: F401  (their kinds must be known by name)
from nom.errors import ModelError
from nom.formats.files import atomic_write, open_input
from nom.ir.module import Module, as_module
from nom.ir.text import module_lines, parse


def load(path: Path) -> Module:
    with open_input(path) as file:
        try:
            text = file.read().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise ModelError(f"{path} is not UTF-8 text (at byte {error.start}); save it as UTF-8") from None
    try:
        return as_module(parse(text))
    except ModelError as error:
        raise ModelError(f"{path}, {error}") from error


def save(module: Module, path: Path) -> None:
    with atomic_write(path) as file:
        file.writelines(f"{line}\n".encode() for line in module_lines(module, whole=True))
