"""A tensor of onert's IR."""

from __future__ import annotations

import itertools
from typing import Any

import attrs
import numpy as np

from nom.errors import ModelError
from nom.ir.types import Array, DType, Quantization, TensorType
from nom.onert.index import OperationIndex


@attrs.define(eq=False, repr=False)
class Operand:
    """`shape` always holds numbers; `shape_signature`, where present, has -1 for those that may change.

    `data` is either an array of the operand's own dtype and shape, with any strides, or a file's bytes as a flat uint8
    array. Operands that hold the same `data` object share one buffer. `extras` keeps the fields of a file that nom has
    no model of, such as sparsity, as plain Python data.
    """

    shape: tuple[int, ...]
    dtype: DType = DType.f32
    name: str = ""
    quantization: Quantization | None = None
    shape_signature: tuple[int, ...] | None = None
    data: Array | None = None
    is_variable: bool = False
    extras: dict[str, Any] = attrs.Factory(dict)
    definition: OperationIndex = attrs.field(init=False, default=OperationIndex.undefined())
    uses: set[OperationIndex] = attrs.field(init=False, factory=set)

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def is_dynamic(self) -> bool:
        return -1 in (self.shape_signature or ())

    @property
    def type(self) -> TensorType:
        dims = [None if dim < 0 else dim for dim in self.shape_signature or self.shape]
        return TensorType(self.dtype, self.shape if self.is_constant else dims, quantization=self.quantization)

    @property
    def value(self) -> Array:
        """A dense constant's elements, without a copy unless they are packed two to a byte."""
        data = self.data
        if data is None:
            raise ModelError(f"operand {self.name!r} is not a constant")
        if data.dtype == self.dtype.numpy and data.shape == self.shape:
            return data
        count = int(np.prod(self.shape))
        if self.dtype in (DType.i4, DType.u4):
            nibbles = np.stack([data << 4, data], axis=-1).reshape(-1)[:count]
            widened = (nibbles.view(np.int8) if self.dtype is DType.i4 else nibbles) >> 4
            return widened.astype(self.dtype.numpy).reshape(self.shape)
        if self.dtype is DType.string:  # a count, the offsets, then the bytes
            bounds = np.frombuffer(data, "<i4", count + 2)[1:].tolist() if count else []
            strings = [data[start:end].tobytes() for start, end in itertools.pairwise(bounds)]
            return np.array(strings, object).reshape(self.shape)
        return np.frombuffer(data, self.dtype.numpy, count).reshape(self.shape)

    def __repr__(self) -> str:
        return f"<{'constant ' if self.is_constant else ''}Operand {self.name!r}: {self.type}>"
