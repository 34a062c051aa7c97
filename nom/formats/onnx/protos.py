"""ONNX's protobuf messages, without the rest of its package.

`import onnx` loads ml_dtypes, which takes longer than optimising a small network. Most models need neither, so the
other files import onnx only inside the functions that use it.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
from typing import TYPE_CHECKING, Any

__all__ = [
    "AttributeProto",
    "FunctionProto",
    "GraphProto",
    "ModelProto",
    "NodeProto",
    "OperatorSetIdProto",
    "SparseTensorProto",
    "TensorProto",
    "TypeProto",
    "ValueInfoProto",
    "attribute_value",
]

if TYPE_CHECKING:
    from onnx import (
        AttributeProto,
        FunctionProto,
        GraphProto,
        ModelProto,
        NodeProto,
        OperatorSetIdProto,
        SparseTensorProto,
        TensorProto,
        TypeProto,
        ValueInfoProto,
    )
else:
    _package = importlib.util.find_spec("onnx")
    _spec = importlib.machinery.PathFinder.find_spec("onnx.onnx_ml_pb2", _package.submodule_search_locations)
    _messages = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(_messages)
    globals().update({name: getattr(_messages, name) for name in __all__ if name.endswith("Proto")})

_SINGULAR = {"FLOAT": "f", "INT": "i", "STRING": "s", "TENSOR": "t", "GRAPH": "g", "TYPE_PROTO": "tp"}


def attribute_value(attribute: AttributeProto) -> Any:
    """A number, bytes, a message or a list of such; None if the attribute has no type."""
    kind = AttributeProto.AttributeType.Name(attribute.type)
    value = getattr(attribute, _SINGULAR.get(kind, kind.lower()), None)
    return list(value or ()) if kind.endswith("S") else value
