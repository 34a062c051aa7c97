"""Keeping inexact rules away from where the last bit decides: floor(49 / 49) is 1, but floor(49 * (1 / 49)) is 0."""

from __future__ import annotations

from collections import deque

from nom import NeuralNetOperator, Rule, Trait, ops

_FARTHEST = 24
_STEPS = (ops.Floor, ops.Ceil, ops.Round, ops.Sign, ops.FloorDiv, ops.Mod, ops.Comparison, ops.Range)


def _is_step(op: NeuralNetOperator) -> bool:
    return isinstance(op, _STEPS) or (isinstance(op, ops.Cast) and not op.to.is_float)


def tolerates_rounding(root: NeuralNetOperator) -> bool:
    pending = deque([root])
    for _ in range(_FARTHEST):
        if not pending:
            break
        for reader in (reader for result in pending.popleft().results for reader in result.consumers):
            if _is_step(reader):
                return False
            if reader.has(Trait.ELEMENTWISE) or reader.has(Trait.MOVES_DATA) or isinstance(reader, ops.Reduce):
                pending.append(reader)
    return True


def away_from_steps(*rules: Rule) -> list[Rule]:
    """The rules, with the inexact ones kept from values that are about to be rounded or compared."""
    return [each if each.exact else each.where(tolerates_rounding) for each in rules]
