"""Checking a rule against graphs built from its own pattern."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import attrs
import numpy as np

from nom.errors import ModelError, NomError
from nom.ir.graph import Graph
from nom.ir.module import Module, as_module
from nom.ir.text import parse
from nom.ir.types import DType
from nom.ops.broadcasting import NUMBERS
from nom.rewrite.rule import Rule
from nom.testing.builder import Scope
from nom.testing.cases import OTHER_SIZES, build_case
from nom.testing.data import Case
from nom.testing.dice import Choices, Dice, Unbuildable
from nom.testing.hints import Hints
from nom.testing.search import explore, shrink
from nom.testing.trial import NO_MATCH, Failure, Outcome, Trial

try:
    import hypothesis
    from hypothesis import strategies
except ImportError as error:
    raise NomError("nom.testing needs hypothesis: pip install hypothesis") from error

_USUAL_DTYPES = ("f32", "i32", "i64", "bool", "i8", "u8")
_TRIES_PER_EXAMPLE, _PATIENCE, _SHRINKS_FOR_A_WARNING = 12, 6000, 60
GUARD_ADVICE = (
    "To keep infinity and NaN where a model makes or tests them: require(nom.analysis.range_to_keep(x).is_finite)"
)


def check_rule(
    rule: Rule,
    *,
    max_examples: int = 200,
    seed: int = 0,
    dtypes: Iterable[DType | str] | None = None,
    non_finite: bool = False,
) -> None:
    """Raise AssertionError, with the smallest graph found, if the rule changes a value, raises or never settles.

    A rule that never fires fails too; one that rewrites only GenericOperators is checked for all but its values, with a
    warning. The graphs come from its pattern and from its `examples`.

    max_examples: how many graphs on which the rule fires to compare, each on about ten sets of inputs.
    dtypes: those of the inputs and constants. By default f32, i32, i64, bool, i8, u8 and any that the rule names.
    non_finite: fail, and not only warn, if it is right only for finite values and has no guard against the others.
    """
    __tracebackhide__ = True
    if not isinstance(rule, Rule):
        raise ModelError(f"check_rule takes one rule, not {rule!r}")
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        check = _Check(rule, max_examples, seed, dtypes, non_finite)
        failure = check.examples() or check.drawn_graphs() or check.guided_graphs()
    if failure:
        advice = f"\n\n{GUARD_ADVICE}" * failure.is_non_finite
        raise AssertionError(f"rule {rule.name} is wrong: {failure}{advice}")
    if check.doubt:
        warnings.warn(
            f"rule {rule.name} is right only for finite values. {GUARD_ADVICE}\n\n{check.doubt}", stacklevel=2
        )
    if rule.base and not check.fired:
        check_rule(
            widened(rule), max_examples=max_examples, seed=seed, dtypes=check.scope.dtypes, non_finite=non_finite
        )
    elif check.opaque and not check.compared:
        what = "a lossy rule" if rule.lossy else "a GenericOperator"
        warnings.warn(f"rule {rule.name} leaves valid graphs, but {what} has no values to compare", stacklevel=2)
    elif not check.compared:
        raise AssertionError(check.why_unchecked())


def widened(rule: Rule) -> Rule:
    """A rule without what `Rule.where` added, such as a size that no small graph has. If it is right, so is the rule.

    It fires once at each site, since it may rely on that condition to stop.
    """
    return attrs.evolve(rule.base, once=True) if rule.base else rule


def allowed_dtypes(dtypes: Iterable[DType | str] | None, hints: Hints) -> frozenset[DType]:
    named = [dtype for dtype in NUMBERS if dtype.value in hints.words]
    allowed = [*_USUAL_DTYPES, *named] if dtypes is None else [dtypes] if isinstance(dtypes, str) else dtypes
    return frozenset(map(DType.of, allowed))


def example_graphs(example: Any, owner: str) -> list[Graph]:
    made = example() if callable(example) else example
    made = parse(made) if isinstance(made, str) else made
    if not isinstance(made, Graph | Module):
        raise ModelError(f"an example of {owner} is {made!r}, not a graph or its text")
    return as_module(made).graphs


class _Found(Exception):
    """Tells hypothesis that an example failed."""


class _Check:
    def __init__(
        self, rule: Rule, budget: int, seed: int, dtypes: Iterable[DType | str] | None, non_finite: bool
    ) -> None:
        self.rule, self.budget, self.seed, self.non_finite = rule, budget, seed, non_finite
        hints = Hints.of(rule)
        self.scope = Scope(allowed_dtypes(dtypes, hints), hints, rule.fused, rule.quantized, extremes=True)
        self._trial = Trial(rule, [number for number in hints.numbers if math.isfinite(number)])
        self.doubt: Failure | None = None
        self.tried = self.fired = self.compared = self.opaque = 0
        self._notes: dict[int, Counter[str]] = {}

    def examples(self) -> Failure | None:
        for example in self.rule.examples:
            if isinstance(example, strategies.SearchStrategy):
                failure = self._search(example, self._try_example, self.budget // 2, shrinks=True)
            else:
                failure = self._try_example(example, repeats=3)
            if failure:
                return failure
        return None

    def drawn_graphs(self) -> Failure | None:
        """Graphs whose every choice is made by hypothesis, which is good at extremes and coincidences."""
        choices: Choices = {}

        def attempt(source: strategies.DataObject) -> Failure | None:
            nonlocal choices
            # Into wider ranges hypothesis mixes numbers from all imported modules, and a seed would not repeat.
            dice = Dice(lambda limit: source.draw(strategies.integers(0, min(limit, 64) - 1)))
            choices = dice.made
            return self._attempt(dice).failure

        failure = self._search(strategies.data(), attempt, self.budget // 8, shrinks=False)
        return failure and shrink(self._attempt, choices, failure)

    def guided_graphs(self) -> Failure | None:
        idle, patience = 0, _PATIENCE // 6 if self.rule.base else _PATIENCE
        for choices, outcome in explore(self._attempt, self.seed, OTHER_SIZES):
            if outcome.failure:
                return shrink(self._attempt, choices, outcome.failure)
            # Patience is counted from the first hit, so that a rule which is hard to hit still gets its share.
            hits = self.compared + self.opaque
            idle = idle if hits else self.tried
            if hits >= self.budget or self.tried - idle >= _TRIES_PER_EXAMPLE * self.budget or idle >= patience:
                break
        return None

    def why_unchecked(self) -> str:
        what = "fires, but no values could be compared" if self.fired else "never fires"
        nearest = self._notes[max(self._notes)].most_common(3)
        return "\n".join(
            [
                f"rule {self.rule.name} {what} on {self.tried} graphs built from its pattern:",
                *(f"  {count} times: {note}" for note, count in nearest),
                "If its guards are too narrow to meet by chance, give it a graph: @rule(..., examples=[...])",
            ]
        )

    def _search(
        self,
        strategy: strategies.SearchStrategy[Any],
        attempt: Callable[[Any], Failure | None],
        count: int,
        shrinks: bool,
    ) -> Failure | None:
        found: list[Failure] = []

        @hypothesis.seed(self.seed)
        @hypothesis.settings(
            max_examples=max(count, 1),
            phases=[hypothesis.Phase.generate] + [hypothesis.Phase.shrink] * shrinks,
            database=None,
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
        )
        @hypothesis.given(strategy)
        def search(drawn: Any) -> None:
            if failure := attempt(drawn):
                found.append(failure)
                raise _Found

        with contextlib.suppress(_Found):
            search()
        return found[-1] if found else None

    def _try_example(self, example: Any, repeats: int = 1) -> Failure | None:
        graphs = example_graphs(example, f"rule {self.rule.name}")
        cases = [Case(graph, seed=self.seed + n) for graph in graphs for n in range(repeats)]
        return next(filter(None, (self._try(case).failure for case in cases)), None)

    def _attempt(self, dice: Dice) -> Outcome:
        try:
            case = build_case(self.rule.patterns, self.scope, dice)
        except Unbuildable as error:
            self.tried += 1
            self._notes.setdefault(0, Counter())[f"no valid graph: {error}"] += 1
            return Outcome()
        return self._try(case, dice.made)

    def _try(self, case: Case, choices: Choices | None = None) -> Outcome:
        outcome = self._trial(case)
        if outcome.non_finite and self.non_finite:
            outcome = attrs.evolve(outcome, failure=outcome.non_finite)
        elif found := outcome.non_finite:
            self.doubt = shrink(self._doubted, choices, found, _SHRINKS_FOR_A_WARNING) if choices else found
            self._trial.feeds_non_finite = False
        self.tried, self.fired = self.tried + 1, self.fired + outcome.fired
        self.compared, self.opaque = self.compared + outcome.compared, self.opaque + outcome.opaque
        self._notes.setdefault(1 + (outcome.note != NO_MATCH) + outcome.fired, Counter())[outcome.note] += 1
        return outcome

    def _doubted(self, dice: Dice) -> Outcome:
        try:
            return Outcome(failure=self._trial(build_case(self.rule.patterns, self.scope, dice)).non_finite)
        except Unbuildable:
            return Outcome()
