"""Diagrams of patterns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from nom.rewrite import pattern as p
from nom.view import style
from nom.view.diagram import Diagram, Edge, Node


def draw_patterns(title: str, patterns: Iterable[p.Pattern]) -> Diagram:
    diagram = Diagram(title)
    drawn: dict[object, int] = {}  # a variable, or a pattern object, is one node wherever it is repeated

    def add(pattern: p.Pattern, notes: Sequence[str] = ()) -> int:
        if isinstance(pattern, p.Bound):
            return add(pattern.inner, [*notes, f"as {pattern.variable.name}"])
        if isinstance(pattern, p.Wrapper):
            return add(pattern.inner, [*notes, *_conditions(pattern)])
        key = pattern.name if isinstance(pattern, p.Var) else id(pattern)
        if key not in drawn:
            node, operands = _node(pattern)
            tails = [(add(operand), role) for role, operand in operands]
            drawn[key] = diagram.add(node)
            diagram.edges += [Edge(tail, drawn[key], role) for tail, role in tails]
        node = diagram.nodes[drawn[key]]
        node.lines = [*node.lines, *(note for note in notes if note not in node.lines)]
        return drawn[key]

    for root in patterns:
        add(root)
    return diagram


def _conditions(wrapper: p.Wrapper) -> list[str]:
    if isinstance(wrapper, p.Guarded):
        return [text] if (text := repr(wrapper).removeprefix(repr(wrapper.inner)).lstrip(".")) else []
    if isinstance(wrapper, p.ResultOf):
        return [f"result {wrapper.index}"]
    if isinstance(wrapper, p.Each):
        return ["any number" if wrapper.count is None else f"{wrapper.count} of these"]
    return ["may be absent" if isinstance(wrapper, p.Maybe) else "may have other readers"]


def _node(pattern: p.Pattern) -> tuple[Node, list[tuple[str, p.Pattern]]]:
    if isinstance(pattern, p.Either):
        return Node(["one of"], is_port=True, is_stub=True), [("", option) for option in pattern.options]
    if isinstance(pattern, p.Var) and pattern.classes:
        return Node([pattern.name, " | ".join(cls.__name__ for cls in pattern.classes)], is_port=True), []
    if not isinstance(pattern, p.OperatorPattern):
        return Node([repr(pattern)], is_port=True), []
    slots = pattern.cls.schema.operands
    given = [*pattern.operands, *([] if pattern.rest is None else [pattern.rest])]
    operands = [(slots[min(at, len(slots) - 1)].name, operand) for at, operand in enumerate(given)]
    wires = [(role, operand) for role, operand in operands if not isinstance(operand, p.Literal)]
    text = [pattern.cls.__name__, *(f"{key}={value!r}" for key, value in pattern.attributes.items())]
    text += [f"{role}: {each!r}" for role, each in operands if isinstance(each, p.Literal) and each.value is not None]
    return Node(text, style.BLUE), wires if len(operands) > 1 else [("", operand) for _, operand in wires]
