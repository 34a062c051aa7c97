"""Why a rule fires, or does not."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from nom.ir.graph import Graph
from nom.ir.module import Module, as_module
from nom.ir.operator import NeuralNetOperator
from nom.ir.shown import Shown
from nom.rewrite.index import root_classes
from nom.rewrite.matcher import Match
from nom.rewrite.rule import Declined, Rule

_SHOWN = 5
_WHOLE_PATTERN = 10**6


@attrs.frozen
class Miss:
    """A root at which the pattern failed: the operator, tensor or attribute in the way, and the reason."""

    root: NeuralNetOperator
    culprit: object
    reason: str
    progress: int


@attrs.frozen(repr=False)
class Explanation(Shown):
    """`misses` has the nearest first."""

    rule: Rule
    matches: tuple[Match, ...]
    misses: tuple[Miss, ...]

    def __repr__(self) -> str:
        count = len(self.matches)
        lines = [
            f"{self.rule.name}: {count or 'no'} match{'es' * (count > 1)} of {', '.join(map(repr, self.rule.patterns))}"
        ]
        lines += [f"  matches at {_site(match.root)}" for match in self.matches[:_SHOWN]]
        lines += [f"  misses at {_site(miss.root)}: {miss.reason}" for miss in self.misses[:_SHOWN]]
        if hidden := max(count - _SHOWN, 0) + max(len(self.misses) - _SHOWN, 0):
            lines.append(f"  and {hidden} more")
        if not self.matches and not self.misses:
            wanted = " or ".join(cls.__name__ for cls in root_classes(self.rule.patterns[0]))
            lines.append(f"  the graph has no {wanted}")
        return "\n".join(lines)


def _site(op: NeuralNetOperator) -> str:
    name = op.results[0].name if op.results and not op.name else ""
    return f"{op!r}{f' ({name!r})' if name else ''}"


def explain(rule: Rule, model: Graph | Module) -> Explanation:
    matches = rule.matches(model)
    matched = {root for match in matches for root in match.roots}
    classes = root_classes(rule.patterns[0])
    candidates = [op for graph in as_module(model).walk() for op in graph.operators if op not in matched]
    misses = [_nearest_miss(rule, op) for op in candidates if any(cls.classof(op) for cls in classes)]
    return Explanation(rule, tuple(matches), tuple(sorted(misses, key=lambda miss: -miss.progress)))


def _nearest_miss(rule: Rule, root: NeuralNetOperator) -> Miss:
    nearest = Miss(root, root, "it does not match", -1)

    def listen(progress: int, culprit: object, reason: Callable[[], str]) -> None:
        nonlocal nearest
        if progress >= nearest.progress:
            nearest = Miss(root, culprit, reason(), progress)

    matcher = rule.matcher()
    matcher.listener = listen
    for match in matcher.matches(root):
        if match.is_dead:
            return Miss(root, root, "nothing reads its result", _WHOLE_PATTERN)
        try:
            rule.propose(match)
        except Declined as declined:
            return Miss(root, root, str(declined), _WHOLE_PATTERN)
    return nearest
