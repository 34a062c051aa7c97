"""The operations that only a training graph has, and its visitor."""

from __future__ import annotations

from typing import Any

from nom.errors import UnsupportedError
from nom.onert.operations import Operation, OperationVisitor


class Loss(Operation):
    """From a prediction and its target to one number. Its options are `loss`, `reduction` and `from_logits`."""


class Permute(Operation):
    """Carries a tensor between the caller and a back end, with its axes in the order of the option `perm`."""


class TrainableOperationVisitor(OperationVisitor):
    """Also has `visit_Loss` and `visit_Permute` called. An operation without a method of its own is refused."""

    def visit_default(self, operation: Operation) -> Any:
        raise UnsupportedError(f"{type(self).__name__} cannot train {operation.label}")
