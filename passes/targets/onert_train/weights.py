"""Weights, and freezing them.

A weight is a constant with the annotation TRAINED and a name of its own. Every rule for training keeps both.
"""

from __future__ import annotations

import difflib
import fnmatch
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from nom import Array, Const, Graph, ModelError, NeuralNetOperator, Tensor, Trait, ops
from nom.onert.train import is_trained

Layer = ops.Convolution | ops.FullyConnected
_NAMES_SHOWN = 4


def derived(source: Tensor, value: Array, name: str | None = None) -> Const:
    """A constant that takes the place of `source`, and is trained if that was."""
    constant = Const(np.asarray(value, source.dtype.numpy), name or source.name, copy=False)
    constant.annotation = source.annotation
    return constant


def listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - _NAMES_SHOWN
    return ", ".join(map(repr, distinct[:_NAMES_SHOWN])) + f" and {more} more" * (more > 0)


def following(graph: Graph, sources: Iterable[Tensor]) -> set[Tensor]:
    """The tensors whose values depend on those of the sources."""
    reached = set(sources)
    for op in graph.operators:
        if not isinstance(op, ops.Shape) and reached.intersection(op.inputs):
            reached.update(op.results)
    return reached


def constants_behind(tensor: Tensor, *, through_arithmetic: bool = True) -> Iterator[Const]:
    """The float constants that a tensor is made of, if it does not depend on the inputs."""
    pending, seen = [tensor], set()
    while pending:
        op = (tensor := pending.pop()).producer
        if tensor not in seen and tensor.dtype == "f32":
            seen.add(tensor)
            if isinstance(tensor, Const):
                yield tensor
            elif op and (through_arithmetic or op.has(Trait.MOVES_DATA) or isinstance(op, ops.Indexing | ops.Add)):
                pending += op.inputs


def layers_of(graph: Graph) -> dict[NeuralNetOperator, list[Const]]:
    """The operators where weights meet the data, in order, each with its weights."""
    data = following(graph, graph.inputs)
    found = {
        op: [each for fixed in op.inputs if fixed not in data for each in constants_behind(fixed) if is_trained(each)]
        for op in graph.operators
        if data.intersection(op.results)
    }
    return {op: weights for op, weights in found.items() if weights}


def freeze_by_name(graph: Graph, patterns: Sequence[str]) -> None:
    """A pattern names weights, or the operators that read them, or the results of those."""
    names: dict[Const, list[str]] = defaultdict(list)
    for op, weights in layers_of(graph).items():
        for weight in weights:
            names[weight] += [weight.name, op.name, *op.origin.sources, *(result.name for result in op.results)]
    for weight in select(names, patterns, "weight or layer"):
        weight.annotation = None


def freeze_all_but_last(graph: Graph, count: int) -> None:
    """A scale or shift right after a layer, or after a scale, counts as part of that."""
    layers: list[list[Const]] = []
    last = None
    for op, weights in layers_of(graph).items():
        follows = last is not None and last.results[0] in op.inputs and not getattr(last, "activation", None)
        if follows and isinstance(op, ops.Add | ops.Mul):
            layers[-1] += weights
        else:
            layers.append(weights)
        last = op
    kept = {weight for weights in layers[max(len(layers) - count, 0) :] for weight in weights}
    for weight in {weight for weights in layers for weight in weights} - kept:
        weight.annotation = None


def select(names: dict[Const, list[str]], patterns: Sequence[str], kind: str) -> Iterator[Const]:
    """A pattern matches a whole name, its start up to a dot or a slash, or with wildcards."""
    for pattern in patterns:
        starts = (f"{pattern}.", f"{pattern}/", f"/{pattern}/")
        chosen = [
            constant
            for constant, own in names.items()
            if any(name == pattern or name.startswith(starts) or fnmatch.fnmatchcase(name, pattern) for name in own)
        ]
        if not chosen or not pattern:
            known = [own[0] for own in names.values()]
            close = difflib.get_close_matches(pattern, known)
            raise ModelError(f"the model has no {kind} {pattern!r}; it has {listed([*close, *known]) or 'none'}")
        yield from chosen


def name_apart(graph: Graph) -> None:
    """Weights are found by name afterwards, and so are the places where a graph is cut."""
    taken = {*graph.output_names, *(tensor.name for tensor in graph.inputs)}
    counts: dict[str, int] = defaultdict(int)
    for tensor in sorted(graph.tensors, key=lambda tensor: not is_trained(tensor)):
        if tensor not in graph.inputs and not tensor.is_output:
            stem = tensor.name or ("weight" if is_trained(tensor) else "t")
            while not tensor.name or tensor.name in taken:
                counts[stem] += 1
                tensor.name = f"{stem}_{counts[stem]}"
            taken.add(tensor.name)
