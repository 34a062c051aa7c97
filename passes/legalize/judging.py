"""What targets share in judging operators: the kinds of problem, and the refusal."""

from __future__ import annotations

import enum
import shlex
from collections import Counter
from collections.abc import Callable

import attrs

from nom import Graph, Module, NeuralNetOperator, Pass, Rule, UnsupportedError, graph_pass, ops


class Cause(enum.Enum):
    MISSING = enum.auto()  # no kernel, or none for these attributes
    DTYPE = enum.auto()
    RANK = enum.auto()
    FORM = enum.auto()  # a kernel that is wrong or crashes for operands like these
    QUANTIZED = enum.auto()


@attrs.frozen
class Problem:
    cause: Cause
    text: str

    def __str__(self) -> str:
        return self.text


Judge = Callable[[NeuralNetOperator], Problem | None]


def mending(judge: Judge, causes: Cause | tuple[Cause, ...], *rules: Rule) -> list[Rule]:
    """The rules, but only for operators that have such a problem."""
    wanted = causes if isinstance(causes, tuple) else (causes,)
    return [each.where(lambda op: (problem := judge(op)) and problem.cause in wanted) for each in rules]


def label(op: NeuralNetOperator) -> str:
    return op.name if isinstance(op, ops.GenericOperator) else op.kind.name


def _depends_on_open_sizes(op: NeuralNetOperator) -> bool:
    return not isinstance(op, ops.GenericOperator) and not all(x.type.is_static for x in (*op.inputs, *op.results))


def _pinning_hint(module: Module) -> list[str]:
    opened = [x for x in module.main.inputs if not x.type.is_static]
    sizes = [["N" if size is None else str(size) for size in x.type.shape or ["SIZES"]] for x in opened]
    flags = [shlex.quote(f"{x.name}={','.join(each)}") for x, each in zip(opened, sizes)]
    return [f"Fixed sizes may help; put your own in: --shape {' --shape '.join(flags)}"] if flags else []


def refusal(runtime: str, judge: Judge, port_problem: Callable[[Graph], str | None] = lambda _: None) -> Pass:
    """The first problem with an input or output is named too, as it is often the cause."""

    def check_legal(module: Module) -> int:
        """Refuse, naming them all, the operators that the runtime would reject or get wrong."""
        operators = [op for graph in module.walk() for op in graph.operators]
        problems = Counter((label(op), problem.text) for op in operators if (problem := judge(op)))
        if problems:
            lines = [f"  {name} ({count}): {text}" for (name, text), count in problems.most_common()]
            if cause := port_problem(module.main):
                lines.append(cause)
            if any(judge(op) for op in operators if _depends_on_open_sizes(op)):
                lines += _pinning_hint(module)
            raise UnsupportedError("\n".join([f"{runtime} cannot run these operators:", *lines]))
        return 0

    return graph_pass(keeps_values=False, scope="module")(check_legal)
