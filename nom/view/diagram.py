"""Boxes and arrows, and the same as DOT."""

from __future__ import annotations

import attrs

from nom.view.markup import shorten, visible
from nom.view.style import GREY

_LONGEST_LINE = 44


@attrs.frozen
class Mark:
    """A highlight. The badge says in text what the colour says."""

    colour: str
    badge: str = ""


def _fit(text: str) -> str:
    return shorten(text, _LONGEST_LINE)


def _fit_all(texts: list[str]) -> list[str]:
    return list(map(_fit, texts))


@attrs.define
class Node:
    """`lines` starts with the title. A port is a value and not an operator; a stub leads out of the picture."""

    lines: list[str] = attrs.field(converter=_fit_all)
    colour: str = GREY
    is_port: bool = False
    is_stub: bool = False
    mark: Mark | None = None
    tooltip: list[str] = attrs.Factory(list)
    link: str | None = None


@attrs.frozen
class Edge:
    tail: int
    head: int
    label: str = attrs.field(default="", converter=_fit)


@attrs.define
class Diagram:
    title: str
    nodes: list[Node] = attrs.Factory(list)
    edges: list[Edge] = attrs.Factory(list)

    def add(self, node: Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def colours(self) -> list[str]:
        """Once anything is highlighted, the rest is grey."""
        highlighted = any(node.mark for node in self.nodes)
        return [node.mark.colour if node.mark else GREY if highlighted else node.colour for node in self.nodes]

    def to_dot(self) -> str:
        statements = [
            f"graph [tooltip={_quoted(self.title)}]",
            'node [shape=box, style="rounded,filled", fontname=monospace, fontsize=11]',
            f'edge [color="{GREY}", fontname=monospace, fontsize=9]',
        ]
        for number, (node, colour) in enumerate(zip(self.nodes, self.colours())):
            badge = [node.mark.badge] if node.mark and node.mark.badge else []
            style = ', style="rounded,dashed"' if node.is_stub else ", shape=ellipse" if node.is_port else ""
            label = _quoted(*node.lines, *badge)
            statements.append(f'n{number} [label={label}, color="{colour}", fillcolor="{colour}22"{style}]')
        statements += [f"n{edge.tail} -> n{edge.head} [label={_quoted(' ' + edge.label)}]" for edge in self.edges]
        return "digraph {\n" + "".join(f"  {statement};\n" for statement in statements) + "}\n"


def _quoted(*texts: str) -> str:
    """Graphviz reads both backslash escapes and HTML entities in a label."""
    escaped = [visible(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for text in texts]
    return '"' + "\\n".join(escaped) + '"'
