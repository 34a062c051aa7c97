"""Checking the user's arrays against the model, and dealing them out in batches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np
import numpy.typing as npt

from nom.errors import ModelError, UnsupportedError
from nom.ir.graph import Graph
from nom.ir.types import Array
from nom.ir.value import Tensor


def read_samples(graph: Graph, data: Mapping[str, npt.ArrayLike]) -> tuple[list[Array], list[Array]]:
    """The inputs, in the model's dtypes, and the targets as they came."""
    if not isinstance(data, Mapping):
        raise ModelError("the data must map the model's input and output names to arrays, as numpy.load's result does")
    firsts = {tensor.type.shape[0] for tensor in graph.inputs if tensor.type.shape}
    if sum(isinstance(size, int) for size in firsts) > 1 or () in (tensor.type.shape for tensor in graph.inputs):
        types = ", ".join(f"{tensor.name!r}: {tensor.type}" for tensor in graph.inputs)
        raise UnsupportedError(f"the first axis of every input must count the samples, but the model takes {types}")
    inputs, outputs = [tensor.name for tensor in graph.inputs], list(graph.output_names)
    if missing := [name for name in (*inputs, *outputs) if name not in data]:
        raise ModelError(
            f"the data has no array {missing[0]!r}: it has {list(data)}, but the model's inputs are {inputs} and its "
            f"outputs {outputs}"
        )
    arrays = {name: _numbers(name, data[name]) for name in (*inputs, *outputs)}
    counts = {name: len(array) for name, array in arrays.items()}
    if len(set(counts.values())) > 1:
        raise ModelError(f"samples lie along the first axis, but the arrays differ in its length: {counts}")
    if 0 in counts.values():
        raise ModelError("the data has no samples")
    return [_as_input(tensor, arrays[tensor.name]) for tensor in graph.inputs], [arrays[name] for name in outputs]


def _numbers(name: str, given: npt.ArrayLike) -> Array:
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise ModelError(f"{name!r} is not an array: {error}") from None
    if array.dtype.kind not in "fiub" or not array.ndim:
        raise ModelError(f"{name!r} must be numbers with the samples first, not {array.dtype}{list(array.shape)}")
    return array


def as_finite(name: str, array: Array) -> Array:
    with np.errstate(over="ignore"):
        converted = array.astype(np.float32, copy=False)
    if not (finite := np.isfinite(converted)).all():
        raise ModelError(
            f"{name!r} holds NaN or a number too large for f32, first in sample {np.argwhere(~finite)[0, 0]}"
        )
    return converted


def _as_input(tensor: Tensor, array: Array) -> Array:
    shape = tensor.type.shape
    if shape is not None:
        sample = tensor.type.with_shape((None, *shape[1:]))
        if not sample.admits(array.shape):
            moves = [(0, 3, 1, 2), (0, 2, 3, 1)] if array.ndim == 4 else []
            fitting = [f"; transpose{perm} would fit" for perm in moves if sample.admits(array.transpose(perm).shape)]
            raise ModelError(
                f"input {tensor.name!r} is {tensor.type}, so its array needs the shape "
                f"[{', '.join(map(str, ['samples', *shape[1:]]))}], not {list(array.shape)}{''.join(fitting[:1])}"
            )
    if tensor.dtype.is_float:
        return as_finite(tensor.name, array).astype(tensor.dtype.numpy, copy=False)
    with np.errstate(invalid="ignore"):
        converted = array.astype(tensor.dtype.numpy, copy=False)
    if not np.array_equal(converted, array):
        raise ModelError(f"input {tensor.name!r} is {tensor.type}, which cannot hold the values of its array")
    return converted


@attrs.frozen
class Schedule:
    """Which samples each step takes. An epoch's last batch is as small as what is left."""

    samples: int
    batch_size: int
    epochs: int
    seed: int | None  # None keeps the order

    @property
    def sizes(self) -> list[int]:
        """The batch sizes that occur."""
        return [size for size in (self.batch_size, self.samples % self.batch_size) if size]

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.samples // self.batch_size)

    def __iter__(self) -> Iterator[Array]:
        generator = np.random.default_rng(self.seed)
        for _ in range(self.epochs):
            order = np.arange(self.samples) if self.seed is None else generator.permutation(self.samples)
            for start in range(0, self.samples, self.batch_size):
                yield order[start : start + self.batch_size]


@attrs.frozen
class Dataset:
    """Arrays as the trained graph takes them. A target of integers holds class indices, and is spread out by batch."""

    inputs: Sequence[Array]
    targets: Sequence[Array]
    classes: Sequence[int | None]

    def batch(self, rows: Array) -> tuple[list[Array], list[Array]]:
        return [array[rows] for array in self.inputs], [
            _rows(array[rows], classes) for array, classes in zip(self.targets, self.classes)
        ]


def _rows(target: Array, classes: int | None) -> Array:
    if classes is None:
        return target
    if target.dtype.kind == "f":
        return target.reshape(-1, classes)
    return np.asarray(target.reshape(-1, 1) == np.arange(classes), np.float32)
