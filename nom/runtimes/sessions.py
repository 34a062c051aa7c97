"""A model that is loaded and has its inputs, on LiteRT or onnxruntime. This code runs only in the child process."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nom.errors import ModelError
from nom.ir.types import Array

Inputs = list[Array] | dict[str, Array]


class Session(NamedTuple):
    run: Callable[[], object]
    outputs: Callable[[], list[Array]]


def in_order(inputs: Inputs, names: Sequence[str]) -> list[Array]:
    if isinstance(inputs, dict):
        if inputs.keys() != set(names):
            raise ModelError(f"the model's inputs are {list(names)}, not {list(inputs)}")
        return [inputs[name] for name in names]
    if len(inputs) != len(names):
        raise ModelError(f"the model has {len(names)} inputs, not {len(inputs)}")
    return inputs


def check_input(name: str, array: Array, dtype: str | None, dims: Sequence[int]) -> None:
    """`dims` has -1 where any size will do; `dtype` is None where NumPy has no name for it."""
    fits = len(dims) == array.ndim and all(dim in (-1, size) for dim, size in zip(dims, array.shape))
    if not fits or dtype not in (None, array.dtype.name):
        wanted = f"{dtype or ''}[{', '.join('?' if dim < 0 else str(dim) for dim in dims)}]"
        raise ModelError(f"input {name!r} must be {wanted}, not {array.dtype.name}{list(array.shape)}")


@contextlib.contextmanager
def open_litert(path: Path, inputs: Inputs, threads: int | None) -> Iterator[Session]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    lite = Interpreter(str(path), experimental_op_resolver_type=kernels, num_threads=threads)
    ports = lite.get_input_details()
    arrays = in_order(inputs, [port["name"] for port in ports])
    for port, array in zip(ports, arrays):
        dtype, shape = np.dtype(port["dtype"]), tuple(port["shape"].tolist())
        dims = shape if array.shape == shape else port["shape_signature"].tolist()
        check_input(port["name"], array, None if dtype.kind in "SUO" else dtype.name, dims)
        if array.shape != shape:
            lite.resize_tensor_input(port["index"], array.shape)
    lite.allocate_tensors()

    def run() -> None:
        for port, array in zip(ports, arrays):  # each time, because LiteRT reuses the inputs' memory
            if array.size:
                lite.set_tensor(port["index"], array)
        lite.invoke()

    def output(port: dict[str, Any]) -> Array:
        is_empty = 0 in port["shape"]  # it has no memory then, which get_tensor takes for an error
        return np.zeros(port["shape"], port["dtype"]) if is_empty else np.asarray(lite.get_tensor(port["index"]))

    yield Session(run, lambda: [output(port) for port in lite.get_output_details()])


@contextlib.contextmanager
def open_onnxruntime(path: Path, inputs: Inputs, threads: int | None) -> Iterator[Session]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = threads or 0
    options.log_severity_level = 4  # errors come as exceptions anyway
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    feed = inputs if isinstance(inputs, dict) else dict(zip(names, in_order(inputs, names)))
    results: list[Any] = []

    def run() -> None:
        results[:] = session.run(None, feed)

    yield Session(run, lambda: [np.asarray(result) for result in results])
