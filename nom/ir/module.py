"""A whole model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import attrs

from nom.ir.graph import Graph
from nom.ir.shown import Drawing, Shown, viewer


@attrs.frozen
class Signature:
    """A named entry point, with its own names for the inputs and outputs of a graph, given by their place."""

    key: str
    graph: int
    inputs: tuple[tuple[str, int], ...]
    outputs: tuple[tuple[str, int], ...]


def _listed(graphs: Graph | Iterable[Graph]) -> list[Graph]:
    return [graphs] if isinstance(graphs, Graph) else list(graphs)


@attrs.define(eq=False, repr=False)
class Module(Shown):
    """The graphs that can be called from outside, first the main one, and what the file held besides."""

    graphs: list[Graph] = attrs.field(converter=_listed)
    signatures: list[Signature] = attrs.Factory(list)
    metadata: dict[str, bytes] = attrs.Factory(dict)
    extras: dict[str, Any] = attrs.Factory(dict)  # a format's own fields, which go back out with it
    notices: list[str] = attrs.Factory(list)  # what the importer wants the user to know

    @property
    def main(self) -> Graph:
        return self.graphs[0]

    def walk(self) -> Iterator[Graph]:
        """All graphs, bodies of control flow included."""
        for graph in self.graphs:
            yield from graph.walk()

    def view(self) -> Drawing:
        """A `nom.Picture` of all its graphs."""
        return viewer().picture(self)

    def copy(self) -> Module:
        graphs = [graph.copy() for graph in self.graphs]
        return Module(graphs, list(self.signatures), dict(self.metadata), dict(self.extras), list(self.notices))

    def __str__(self) -> str:
        from nom.ir.text import format_module

        return format_module(self)

    def __repr__(self) -> str:
        return f"<Module of {', '.join(map(repr, self.graphs))}>"


def as_module(model: Graph | Module) -> Module:
    if not isinstance(model, Graph | Module):
        hint = "; a Run holds its model as `.result`" * hasattr(model, "result")
        raise TypeError(f"a Graph or a Module is needed, not a {type(model).__name__}{hint}")
    return model if isinstance(model, Module) else Module([model])
