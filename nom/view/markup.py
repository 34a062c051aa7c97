"""Building HTML and SVG so that a model's names can only ever be text."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence


class Markup(str):
    """Finished markup. Any other string is escaped on its way into a tag."""


def visible(text: object) -> str:
    """One line, with control characters spelled out. XML forbids most of them, and a terminal would obey them."""
    line = str(text)
    return line if line.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def shorten(text: object, length: int) -> str:
    """Cut in the middle, since exporters' names differ at the end."""
    line, head = visible(text), length // 3
    return line if len(line) <= length else f"{line[:head]}\N{HORIZONTAL ELLIPSIS}{line[head + 1 - length :]}"


def plural(count: int, noun: str, many: str = "") -> str:
    return f"{count:,} {noun if count == 1 else many or noun + 's'}"


def join(*children: object) -> Markup:
    """Lists are flattened, and None and False left out."""
    return Markup("".join(map(_markup, children)))


def _markup(child: object) -> str:
    if isinstance(child, Markup):
        return child
    if isinstance(child, list | tuple):
        return join(*child)
    return "" if child is None or child is False else html.escape(visible(child))


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """`name` may end in classes, as in "td.number". An underscore in an attribute's name stands for a hyphen."""
    name, *classes = name.split(".")
    attributes["class"] = " ".join(classes) or None
    spelled = [f' {key.replace("_", "-")}="{_markup(value)}"' for key, value in attributes.items() if value is not None]
    return Markup(f"<{name}{''.join(spelled)}>{join(*children)}</{name}>")


def lines(texts: Iterable[object]) -> Markup:
    return Markup("\n".join(map(_markup, texts)))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], numbers: Sequence[int] = ()) -> Markup:
    """`numbers` lists the columns to align to the right."""

    def row(kind: str, cells: Sequence[object]) -> Markup:
        return tag("tr", [tag(f"{kind}.number" if at in numbers else kind, cell) for at, cell in enumerate(cells)])

    return tag("table", tag("thead", row("th", header)), tag("tbody", [row("td", cells) for cells in rows]))


def details(title: object, *children: object, open: bool = False) -> Markup:
    return tag("details", tag("summary", title), *children, open="" if open else None)


def tiles(*facts: tuple[str, object]) -> Markup:
    return tag("div.nom-tiles", [tag("div", tag("b", value), tag("span", label)) for label, value in facts])


def note(*children: object) -> Markup:
    return tag("p.nom-note", *children)


def bar(share: float, colour: str) -> Markup:
    return tag("div.nom-bar", style=f"width:{share * 8:.2f}em;background:{colour}")
