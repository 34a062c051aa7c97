"""ONNX import. Each operator family has a file of converters, which `node.converts` enters in one table."""

from nom.formats.onnx import (  # noqa: F401
    elementwise,
    indexing,
    linear,
    normalization,
    reduction,
    sequence,
    shape,
    window,
)
from nom.formats.onnx.model import load

__all__ = ["load"]
