"""A model in numbers."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

import attrs

from nom import ops
from nom.ir.graph import Graph
from nom.ir.operator import NeuralNetOperator
from nom.ir.subgraph import Subgraph
from nom.ir.value import Const, UnknownShape
from nom.view import labels


@attrs.define
class Summary:
    """Counts by kind of operator. A body counts once, however often it runs, and so does a shared constant."""

    operators: Counter[str] = attrs.Factory(Counter)
    parameters: Counter[str] = attrs.Factory(Counter)
    multiply_adds: Counter[str] = attrs.Factory(Counter)
    unknown: set[str] = attrs.Factory(set)  # the kinds whose multiply-adds depend on sizes that are not fixed
    colours: dict[str, str] = attrs.Factory(dict)

    @staticmethod
    def of(graphs: Iterable[Graph | Subgraph]) -> Summary:
        summary, seen = Summary(), set()
        for op in (op for graph in graphs for op in graph.operators):
            kind = labels.kind_of(op)
            summary.operators[kind] += 1
            summary.colours.setdefault(kind, labels.colour_of(op))
            for operand in op.inputs:
                if isinstance(operand, Const) and id(operand._cell) not in seen:
                    seen.add(id(operand._cell))
                    summary.parameters[kind] += operand.type.size or 0
            try:
                summary.multiply_adds[kind] += multiply_adds(op)
            except UnknownShape:
                summary.unknown.add(kind)
        return summary

    def totals(self) -> list[tuple[str, str]]:
        work = "?" if self.unknown else rounded(self.multiply_adds.total())
        return [
            ("operators", f"{self.operators.total():,}"),
            ("parameters", rounded(self.parameters.total())),
            ("multiply-adds", work),
        ]

    def rows(self) -> list[list[str]]:
        """Kind, count, parameters and multiply-adds, the most frequent kind first."""
        return [
            [
                kind,
                f"{count:,}",
                rounded(self.parameters[kind]) if self.parameters[kind] else "",
                "?" if kind in self.unknown else rounded(self.multiply_adds[kind]) if self.multiply_adds[kind] else "",
            ]
            for kind, count in self.operators.most_common()
        ]


def rounded(count: int) -> str:
    for unit, size in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= max(size * 0.9995, 10_000):
            return f"{count / size:.3g} {unit}"
    return f"{count:,}"


def multiply_adds(op: NeuralNetOperator) -> int:
    """Of convolutions, matrix products and attention; other operators count as none."""
    cls, operands = labels.class_of(op), op.inputs
    if issubclass(cls, ops.Attention):
        query, key, value = operands[:3]
        return math.prod(op.results[0].static_shape[:-1]) * key.dim(-2) * (query.dim(-1) + value.dim(-1))
    if not issubclass(cls, ops.Convolution | ops.FullyConnected | ops.MatMul):
        return 0
    if cls is ops.ConvTranspose and type(op) is not cls:
        operands = operands[2:0:-1]  # Circle has the output's shape, the weight, and then the image
    if len(operands) < 2 or not op.results or not all(tensor.rank for tensor in (*operands[:2], op.results[0])):
        return 0  # a malformed file is still drawn
    (x, weight), result = operands[:2], op.results[0]
    if issubclass(cls, ops.MatMul):
        depth = math.prod(x.static_shape[-2:]) // max(result.dim(-min(result.rank, 2)), 1)
        return math.prod(result.static_shape) * depth
    if issubclass(cls, ops.ConvTranspose):
        channels = x.dim(op.channel_axis if isinstance(op, ops.ConvTranspose) else -1)
        return math.prod(x.static_shape) * math.prod(weight.static_shape) // max(channels, 1)
    outputs = weight.dim(-1 if issubclass(cls, ops.DepthwiseConv) else 0)
    return math.prod(result.static_shape) * math.prod(weight.static_shape) // max(outputs, 1)
