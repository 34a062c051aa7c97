"""Pairing the operators of two graphs.

If every operator has a partner, none has changed and the interfaces agree, the graphs are the same but for inner names
and the order of independent operators. Otherwise the pairing is a greedy one, meant to be read.
"""

from __future__ import annotations

import itertools
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterator

import attrs
import numpy as np

from nom.ir.graph import Graph
from nom.ir.operator import NeuralNetOperator
from nom.ir.order import is_ordered
from nom.ir.value import Annotation, Const, Tensor
from nom.view import labels

_CANDIDATES = 8  # tried for each key, which keeps the time linear
_SAMPLED = 16


@attrs.frozen
class Alignment:
    """`changed` has operators of the second graph that differ from their partners in constants or bodies, and how."""

    removed: list[NeuralNetOperator]
    added: list[NeuralNetOperator]
    changed: dict[NeuralNetOperator, str]
    partners: dict[NeuralNetOperator, NeuralNetOperator]
    remarks: list[str]

    @property
    def differs(self) -> bool:
        return bool(self.removed or self.added or self.changed or self.remarks)


def align(before: Graph, after: Graph) -> Alignment:
    aligner = _Aligner(before, after)
    partners = {new: old for new, old in aligner.partners.items() if aligner.fits(old, new)}
    kept = set(partners.values())
    changed = {new: "; ".join(found) for new, old in partners.items() if (found := list(_changes(old, new)))}
    removed = [op for op in before.operators if op not in kept]
    added = [op for op in after.operators if op not in partners]
    remarks = [*_interface_changes(before, after), *aligner.rewired_outputs(before, after)]
    effects = [partners[op] for op in after.operators if op in partners and is_ordered(op)]
    if effects != [op for op in before.operators if op in kept and is_ordered(op)]:
        remarks.append("operators that may have side effects run in another order")
    return Alignment(removed, added, changed, partners, remarks)


class _Aligner:
    def __init__(self, before: Graph, after: Graph) -> None:
        self.partners: dict[NeuralNetOperator, NeuralNetOperator] = {}
        self._twins: dict[Tensor, Tensor] = dict(zip(after.inputs, before.inputs))
        self._claimed = set(self._twins.values())
        self._waiting: dict[Hashable, dict[NeuralNetOperator, None]] = defaultdict(dict)
        keys = {op: _keys(op, op.operands) for op in before.operators}
        for op, own in keys.items():
            for key in own:
                self._waiting[key][op] = None
        for new in after.operators:
            if old := self._partner(new):
                self.partners[new] = old
                states = [pair for pair in zip(new.inputs, old.inputs) if _is_state(pair[0])]
                for twin, tensor in (*zip(new.results, old.results), *states):
                    self._twins[twin] = tensor
                    self._claimed.add(tensor)
                for key in keys[old]:
                    del self._waiting[key][old]

    def _partner(self, new: NeuralNetOperator) -> NeuralNetOperator | None:
        for key in _keys(new, tuple(operand and self._twins.get(operand, operand) for operand in new.operands)):
            for old in itertools.islice(self._waiting.get(key, ()), _CANDIDATES):
                if self.fits(old, new):
                    return old
        return None

    def fits(self, old: NeuralNetOperator, new: NeuralNetOperator) -> bool:
        return not any(map(self._conflict, old.inputs, new.inputs))

    def _conflict(self, old: Tensor, new: Tensor) -> bool:
        """Whether both have a twin, but not each other. One without comes from an operator that is reported."""
        if _is_state(new) and (new in self._twins) != (old in self._claimed):
            return True
        return new in self._twins and old in self._claimed and self._twins[new] is not old

    def rewired_outputs(self, before: Graph, after: Graph) -> Iterator[str]:
        olds = dict(zip(before.output_names, before.outputs))
        for name, new in zip(after.output_names, after.outputs):
            old = olds.get(name)
            if old and (self._conflict(old, new) or isinstance(old, Const) != isinstance(new, Const)):
                yield f"output {name!r} comes from another tensor"
            elif isinstance(old, Const) and isinstance(new, Const) and (gap := _gap(old, new)):
                yield f"the constant output {name!r} {gap}"


def _is_state(tensor: Tensor) -> bool:
    return not isinstance(tensor, Const) and labels.is_held(tensor)


def _keys(op: NeuralNetOperator, operands: tuple[Tensor | None, ...]) -> list[Hashable]:
    """What a partner should share with it, from the most to the least."""
    attributes = [(key, value) for key, value in op.attributes.items() if not _graphs_in(value)]
    roles = [
        each and (type(each).__name__, each.type) if each and labels.is_held(each) else bool(each) for each in operands
    ]
    types = [result.type.with_shape(result.type.shape) for result in op.results]  # a layout there is only a note
    look = labels.kind_of(op), repr(attributes), tuple(roles), tuple(types)
    wires = tuple(operand for operand in operands if operand and not labels.is_held(operand))
    samples = tuple(_sample(operand) for operand in operands if isinstance(operand, Const))
    name = labels.name_of(op)
    return [(0, look, wires, samples, name), (1, look, wires, samples), (2, look, wires), (3, look, name), (4, look)]


def _graphs_in(value: object) -> list[Graph]:
    return [item for item in (value if isinstance(value, tuple) else (value,)) if isinstance(item, Graph)]


def _is_readable(constant: Const) -> bool:
    """One in a format's own packing has its bytes in its annotation."""
    return constant.dtype not in ("opaque", "resource", "variant")


def _sample(constant: Const) -> bytes:
    readable = _is_readable(constant) and constant.dtype != "string"
    return constant.value.flat[:_SAMPLED].tobytes() if readable else b""


def _changes(old: NeuralNetOperator, new: NeuralNetOperator) -> Iterator[str]:
    for slot, (was, now) in enumerate(zip(old.operands, new.operands)):
        if isinstance(was, Const) and isinstance(now, Const) and (gap := _gap(was, now)):
            yield f"{labels.operand_name(new, slot)} {gap}"
    olds, news = ([body for value in op.attributes.values() for body in _graphs_in(value)] for op in (old, new))
    if len(olds) != len(news):
        yield "the number of bodies differs"
    yield from (f"body {b.name!r} differs" for a, b in zip(olds, news) if align(a, b).differs)
    if new.kind.name == "GenericOperator" and _spelled(old.annotation) != _spelled(new.annotation):
        yield "its options differ"


def _spelled(annotation: Annotation | None) -> str:
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        return repr(annotation)


def _gap(old: Const, new: Const) -> str:
    if old._cell is new._cell or old.type != new.type:  # another type is reported as such
        return ""
    if not _is_readable(old):
        a, b = (np.asarray(each.annotation and each.annotation.data.get("bytes")) for each in (old, new))
        return "" if np.array_equal(a, b) else "differs"
    a, b = old.value, new.value
    differ = np.asarray((a != b) & ((a == a) | (b == b)))
    if not differ.any():
        return ""
    if not (old.dtype.is_float or old.dtype.is_integer):
        return "differs"
    if a.size == 1:
        return f"was {a.flat[0]!s}, now {b.flat[0]!s}"
    gap = np.abs(a[differ].astype(np.float64) - b[differ].astype(np.float64)).max()
    return f"differs in {differ.sum():,} of {a.size:,} elements, by up to {gap:.3g}"


def _interface_changes(before: Graph, after: Graph) -> Iterator[str]:
    for role, (olds, news) in (
        ("input", ([(tensor.name, tensor) for tensor in graph.inputs] for graph in (before, after))),
        ("output", (list(zip(graph.output_names, graph.outputs)) for graph in (before, after))),
    ):
        for place, pair in enumerate(itertools.zip_longest(olds, news)):
            old, new = (
                f"{port[0]!r}: {port[1].type.with_shape(port[1].type.shape)}" if port else "absent" for port in pair
            )
            if old != new or pair[0][1].quantization != pair[1][1].quantization:
                yield f"{role} {place} was {old}, now {new}"
