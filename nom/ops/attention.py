"""The blocks of a transformer, as single operators so that each target can choose its own form."""

from __future__ import annotations

from nom.ir.fields import ABSENT, Operand, OptionalOperand, operator
from nom.ir.operator import NeuralNetOperator, Replacement
from nom.ops.base import ensure
from nom.ops.linear import MatMul
from nom.ops.reduction import Softmax
from nom.ops.shape import Concat, slice_axis


@operator
class Attention(NeuralNetOperator):
    """`softmax(scale * query @ key.T + mask) @ value`, with positions and features on the last two axes."""

    query: Operand
    key: Operand
    value: Operand
    mask: OptionalOperand = ABSENT
    scale: float = 1.0

    def expand(self) -> Replacement:
        query = self.query if self.scale == 1 else self.query * self.scale
        scores = MatMul(query, self.key, transpose_b=True)
        return MatMul(Softmax(scores if self.mask is None else scores + self.mask), self.value)


@operator
class RoPE(NeuralNetOperator):
    """Rotary position embedding over the halves of the last axis: `x * cos + concat(-second, first) * sin`."""

    x: Operand
    cos: Operand
    sin: Operand

    def expand(self) -> Replacement:
        half, odd = divmod(self.x.dim(-1), 2)
        ensure(not odd, "the last axis has no halves")
        rotated = Concat([-slice_axis(self.x, -1, half, None), slice_axis(self.x, -1, 0, half)], -1)
        return self.x * self.cos + rotated * self.sin
