"""The base of all kernel generators, and the one for what no back end owns."""

from __future__ import annotations

import abc
import functools

from nom.onert.index import OperationIndex
from nom.onert.operations import Operation
from nom.onert.train.functions import GradientApplier, Layer, TrainableFnSequence
from nom.onert.train.graph import TrainableGraph
from nom.onert.train.kernels import movement
from nom.onert.train.operations import TrainableOperationVisitor


class KernelGeneratorBase(TrainableOperationVisitor, abc.ABC):
    """A back end. An executor asks it for the operations that it `supports`."""

    def __init__(self, tgraph: TrainableGraph) -> None:
        self.tgraph = tgraph

    @abc.abstractmethod
    def generate(self, operation_index: OperationIndex) -> TrainableFnSequence:
        """The functions of one operation, with its `appliers`."""

    def supports(self, operation: Operation) -> bool:
        """By default, whether there is a `visit_` method for its class. A generator without any takes them all."""
        visits = {name for name in dir(self) if name.startswith("visit_")} - {"visit_default"}
        return not visits or f"visit_{operation.name}" in visits

    def appliers(self, operation_index: OperationIndex) -> list[GradientApplier]:
        """For the weights whose gradient is complete after this operation, so that a tied weight is updated once."""
        return [GradientApplier(self.tgraph, index) for index in self.tgraph.updates.get(operation_index, ())]


class BuiltinKernelGenerator(KernelGeneratorBase):
    """onert's builtin back end: Permute."""

    def generate(self, operation_index: OperationIndex) -> TrainableFnSequence:
        return TrainableFnSequence([self.visit(self.tgraph.operations[operation_index])])

    def visit_Permute(self, operation: Operation) -> Layer:
        return Layer(self.tgraph, operation, functools.partial(movement.transpose, perm=operation.options["perm"]))
