"""Seeded inputs on which a model computes something meaningful."""

from __future__ import annotations

from collections import deque

import numpy as np

from nom.ir.graph import Graph
from nom.ir.kinds import Trait
from nom.ir.types import Array, DType, TensorType
from nom.ir.value import Tensor

_OPEN_BATCH, _OPEN_SIZE = 2, 32


def sample_inputs(graph: Graph, seed: int = 0) -> dict[str, Array]:
    """Noise for floats, rows that exist for indices, and ones followed by padding for masks."""
    rng = np.random.default_rng(seed)
    sizes = dict(graph.default_sizes)
    arrays = {}
    for tensor in graph.inputs:
        shape = []
        for axis, dim in enumerate(tensor.type.shape or ()):
            guess = _OPEN_SIZE if axis else _OPEN_BATCH
            shape.append(dim if isinstance(dim, int) else guess if dim is None else sizes.setdefault(dim, guess))
        arrays[tensor.name] = _sample(tensor, tuple(shape), rng)
    return arrays


def _sample(tensor: Tensor, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    is_plain_integer = tensor.dtype.is_integer and not tensor.quantization
    if is_plain_integer and (rows := _smallest_table(tensor)):
        return rng.integers(0, min(rows, np.iinfo(tensor.dtype.numpy).max), shape).astype(tensor.dtype.numpy)
    if "mask" in tensor.name.lower() and shape and not tensor.quantization:
        mask = np.ones(shape, tensor.dtype.numpy)
        mask[..., shape[-1] - shape[-1] // 4 :] = 0
        return mask
    return noise(tensor.type, shape, rng)


def noise(type: TensorType, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    dtype = type.dtype.numpy
    if type.dtype.is_float:
        return rng.uniform(-1, 1, shape).astype(dtype)
    if type.dtype is DType.bool:
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu" and (type.quantization or dtype.itemsize == 1):
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    # Counts, lengths and indices of unknown range: one is valid for nearly all of them.
    return np.full(shape, b"a" if type.dtype is DType.string else 1, dtype)


def _smallest_table(source: Tensor) -> int | None:
    """The fewest rows of any table that this input, unchanged in value, indexes."""
    rows, pending, seen = [], deque([source]), {source}
    while pending:
        tensor = pending.popleft()
        for op in tensor.consumers:
            if op.kind.name == "Gather" and op.operands[1] is tensor:
                shape = op.inputs[0].type.shape
                rows.append(shape and shape[op.attributes["axis"]])
            elif (op.has(Trait.MOVES_DATA) and op.operands[0] is tensor) or op.kind.name == "Cast":
                pending.extend(result for result in op.results if result not in seen)
                seen.update(op.results)
    return min((count for count in rows if isinstance(count, int)), default=None)
