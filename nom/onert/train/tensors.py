"""The arrays behind a training graph's operands."""

from __future__ import annotations

import attrs

from nom.ir.types import Array
from nom.onert.index import OperandIndex


@attrs.define(eq=False)
class TrainableTensor:
    """A weight, which is updated in place, and what the optimiser remembers about it."""

    value: Array
    moments: list[Array] = attrs.Factory(list)
    steps: int = 0


@attrs.define(eq=False)
class TensorRegistry:
    """`values` and `gradients` go by the index of the forward operand. Only weights may be written in place."""

    values: dict[OperandIndex, Array] = attrs.Factory(dict)
    gradients: dict[OperandIndex, Array] = attrs.Factory(dict)
    weights: dict[OperandIndex, TrainableTensor] = attrs.Factory(dict)

    def accumulate(self, index: OperandIndex, gradient: Array) -> None:
        """Add one reader's share of an operand's gradient."""
        earlier = self.gradients.get(index)
        self.gradients[index] = gradient if earlier is None else earlier + gradient
