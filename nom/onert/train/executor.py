"""Running a training graph."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import numpy.typing as npt

from nom.errors import ModelError, UnsupportedError
from nom.ir.types import Array
from nom.onert.index import OperandIndex, OperationIndex
from nom.onert.lifting import source_tensor
from nom.onert.train.backend import KernelGenerator
from nom.onert.train.functions import TrainableFnSequence
from nom.onert.train.generator import BuiltinKernelGenerator, KernelGeneratorBase
from nom.onert.train.graph import TrainableGraph
from nom.onert.train.operations import Loss

_WORTH_THREADS = (
    2**28
)  # multiplications in one product; threads that wait for each other slow smaller ones many times over


@functools.cache
def _blas() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def _largest_product(tgraph: TrainableGraph) -> int:
    return max(
        (
            math.prod(tgraph.operands[operation.outputs[0]].shape)
            * math.prod(tgraph.operands[operation.inputs[1]].shape[1:])
            for operation in tgraph.operations.values()
            if operation.code in ("CONV_2D", "FULLY_CONNECTED")
        ),
        default=0,
    )


class TrainableExecutor:
    """Each operation goes to the first generator that supports it: those given, then nom's own two.

    Inputs and targets are arrays in the order of the graph's inputs and outputs.
    """

    def __init__(self, tgraph: TrainableGraph, generators: Sequence[KernelGeneratorBase] = ()) -> None:
        self.tgraph = tgraph
        backends = [*generators, KernelGenerator(tgraph), BuiltinKernelGenerator(tgraph)]
        self.sequences: dict[OperationIndex, TrainableFnSequence] = {}
        problems: dict[str, None] = {}
        for index in tgraph.forward_order:
            try:
                backend = next(each for each in backends if each.supports(tgraph.operations[index]))
                self.sequences[index] = backend.generate(index)
            except UnsupportedError as error:
                problems[str(error)] = None
        if problems:
            raise UnsupportedError("\n".join(list(problems)[:10]))
        self._constants: dict[OperandIndex, Array] = {
            index: source_tensor(tgraph.graph, operand).value  # type: ignore[attr-defined]
            for index, operand in tgraph.operands.items()
            if operand.is_constant
        }
        self._is_small = _largest_product(tgraph) < _WORTH_THREADS
        last_readers = {operand: index for index in self.sequences for operand in tgraph.operations[index].inputs}
        self._released: dict[OperationIndex, list[OperandIndex]] = {index: [] for index in self.sequences}
        for operand, index in last_readers.items():
            if operand.valid and operand not in tgraph.outputs:
                self._released[index].append(operand)

    def predict(self, inputs: Sequence[npt.ArrayLike]) -> list[Array]:
        tgraph = self.tgraph
        values = self._bind(tgraph.inputs[: len(tgraph.graph.inputs)], inputs)
        with np.errstate(all="ignore"), self._threads():
            for index, sequence in self.sequences.items():
                if not isinstance(tgraph.operations[index], Loss):
                    sequence.forward(False)
                    for operand in self._released[index]:
                        del values[operand]
        return [np.array(values[index]) for index in tgraph.outputs]

    def step(
        self, inputs: Sequence[npt.ArrayLike], targets: Sequence[npt.ArrayLike], update_weights: bool = True
    ) -> float:
        """Forward and backward. Returns the sum of the losses before the update."""
        tgraph = self.tgraph
        values, gradients = self._bind(tgraph.inputs, [*inputs, *targets]), tgraph.tensors.gradients
        with np.errstate(all="ignore"), self._threads():
            for sequence in self.sequences.values():
                sequence.forward(True)
            gradients.update({index: np.ones_like(values[index]) for index in tgraph.losses.values()})
            for index in tgraph.backward_order:
                self.sequences[index].backward(update_weights)
                for result in tgraph.operations[index].outputs:
                    gradients.pop(result, None)
        return sum(float(values[index][0]) for index in tgraph.losses.values())

    @property
    def weights(self) -> dict[str, Array]:
        """The trained weights by name. They are the live arrays."""
        return {self.tgraph.operands[index].name: each.value for index, each in self.tgraph.tensors.weights.items()}

    @property
    def gradients(self) -> dict[str, Array]:
        """The weights' gradients in the last step, by name."""
        found = self.tgraph.tensors.gradients
        return {self.tgraph.operands[index].name: found[index] for index in self.tgraph.weights if index in found}

    def _threads(self) -> AbstractContextManager[Any]:
        return _blas().limit(limits=1) if self._is_small else nullcontext()

    def _bind(self, ports: Sequence[OperandIndex], arrays: Sequence[npt.ArrayLike]) -> dict[OperandIndex, Array]:
        if len(ports) != len(arrays):
            raise ModelError(f"the graph takes {len(ports)} arrays, not {len(arrays)}")
        tensors = self.tgraph.tensors
        tensors.gradients.clear()
        # The last step's values go one by one as they are replaced. Freed together, their pages would go back to the
        # system, and fetching them again takes as long as the arithmetic.
        tensors.values.update(self._constants)
        tensors.values.update({index: weight.value for index, weight in tensors.weights.items()})
        for index, given in zip(ports, arrays):
            operand = self.tgraph.operands[index]
            tensors.values[index] = array = np.asarray(given, operand.dtype.numpy)
            if array.shape != operand.shape:
                raise ModelError(f"{operand.name!r} has shape {list(operand.shape)}, not {list(array.shape)}")
        return tensors.values
