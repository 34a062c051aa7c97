"""Keeping infinity and NaN in the kernels that lose them. Each form is right, too, on a kernel that does not.

Kernels that can fuse an activation clamp to the finite floats even without one. They get half of their operands, so
that a clamped result is the only kind that overflows when it is doubled.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import numpy as np

from nom import (
    Const,
    DType,
    Graph,
    NeuralNetOperator,
    NNLayout,
    Pass,
    Replacement,
    Tensor,
    graph_pass,
    inherit,
    notice,
    ops,
    require,
    rule,
)
from nom.analysis import (
    Exposure,
    ValueRange,
    exposure,
    is_magnified,
    is_tested,
    range_to_keep,
    ranges_by_graph,
    value_range,
)

from ..optimize.attention import never_blocks_a_row
from ..optimize.canonical import depthwise_form
from .building import Value, cast, combine, tensor_of
from .images import padded
from .needs import broadcasts_slowly

_LARGEST = float(np.finfo(np.float32).max)
_WORTH_A_NOTICE = 20  # operators
Ranges = Callable[[Tensor], ValueRange]


@attrs.frozen
class Losses:
    """The operators whose kernels turn infinity into the largest float, and NaN into a number."""

    infinity: tuple[type[NeuralNetOperator], ...]
    nan: tuple[type[NeuralNetOperator], ...]
    spreading_taps: frozenset[int] = frozenset()  # windows that a depthwise kernel fills up with weights of zero
    keeps_second_nan: bool = False  # in a Maximum or Minimum with one number first. XNNPACK's order depends on the size

    def clamps(self, op: NeuralNetOperator) -> bool:
        return isinstance(op, self.infinity) or broadcasts_slowly(op)


_CLAMP = (ops.Div, ops.Pow, ops.FullyConnected, ops.Convolution, ops.Pool)
_DROP = (ops.Maximum, ops.Minimum, ops.DepthwiseConv, ops.MaxPool, ops.ReduceMax, ops.ReduceMin)
_LOSSES = {
    "onert": Losses((*_CLAMP, ops.ReduceMax), _DROP, keeps_second_nan=True),
    "litert": Losses(
        (*_CLAMP, ops.Add, ops.Sub, ops.Mul, ops.Rsqrt, ops.Log),
        (*_DROP, ops.AveragePool, ops.Exp, ops.Log),
        frozenset(range(25)) - {3, 4, 9},
    ),
}


@attrs.frozen
class _Mender:
    losses: Losses
    ranges: Ranges
    is_tested: bool

    def mended(self, op: Any) -> Value | None:
        """A form of the operator that loses nothing, if it needs one."""
        activation = getattr(op, "activation", None)
        plain = op.replace(activation=None) if activation else op
        if (found := self.ranges(plain.result)).is_finite:
            return None
        made = plain.with_operands(plain.operands)
        kept: Value | None = None
        if self.losses.clamps(op) and found.may_be_infinite and self._needs_infinity(op):
            kept = self._with_infinity(made)
        if isinstance(op, self.losses.nan) and found.nan:
            kept = self._with_nan(made, kept)
        return kept and _activated(kept, activation)

    def unspread(self, op: NeuralNetOperator) -> Value | None:
        """A depthwise window tap by tap, if its kernel would multiply neighbours by zero."""
        if (depthwise := _as_depthwise(op)) is None or self.ranges(depthwise.x).is_finite:
            return None
        if math.prod(depthwise.window) in self.losses.spreading_taps:
            return _activated(_tap_by_tap(depthwise), depthwise.activation)
        return None if depthwise is op else depthwise

    def _needs_infinity(self, op: NeuralNetOperator) -> bool:
        if isinstance(op, ops.ReduceMax):
            return op.axes != (len(op.x.type.shape or ()) - 1,)  # which has a kernel of its own
        if isinstance(op, ops.Log):
            return self.ranges(op.x).high == math.inf
        if isinstance(op, ops.Rsqrt) or self.is_tested:
            return True
        return exposure(op) is not Exposure.SATURATED and not self._masks_part_of_each_row(op)

    def _mask_of(self, op: NeuralNetOperator) -> Tensor | None:
        """The one term of a sum that may be infinite, if only ever -inf."""
        if not isinstance(op, ops.Add) or self.is_tested:
            return None
        masks = [term for term in op.inputs if self.ranges(term).may_be_infinite]
        return masks[0] if len(masks) == 1 and self.ranges(masks[0]).high < math.inf else None

    def _masks_part_of_each_row(self, op: NeuralNetOperator) -> bool:
        readers, mask = op.result.consumers, self._mask_of(op)
        is_weighed = all(isinstance(each, ops.Softmax) and (each.axis, each.beta) == (-1, 1) for each in readers)
        return is_weighed and not op.result.is_output and isinstance(mask, Const) and never_blocks_a_row(mask)

    def _scaled(self, x: Value, factor: float) -> Value:
        if isinstance(x, Const) or ops.Mul not in self.losses.infinity:
            return x * factor
        if factor < 1 and not self.ranges(tensor_of(x)).may_be_infinite:
            return x * factor
        return -ops.LeakyRelu(-ops.LeakyRelu(x, factor), factor)

    def _on_scaled_operands(self, op: Any, factor: float) -> Value:
        """The operator's result times the factor."""
        if isinstance(op, ops.Add | ops.Sub):
            return op.replace(a=self._scaled(op.a, factor), b=self._scaled(op.b, factor))
        if isinstance(op, ops.Mul) and not self.ranges(op.b).may_be_infinite:
            return op.replace(b=op.b * factor)
        if isinstance(op, ops.Mul | ops.Div):
            return op.replace(a=self._scaled(op.a, factor))
        bias = {"bias": self._scaled(op.bias, factor)} if getattr(op, "bias", None) else {}
        return op.replace(x=self._scaled(op.x, factor), **bias)  # type: ignore[no-any-return]

    def _with_infinity(self, op: NeuralNetOperator) -> Value:
        if isinstance(op, ops.Rsqrt):
            return ops.Where(ops.Equal(op.x, 0), math.inf, op)
        if isinstance(op, ops.Log):
            return ops.Where(ops.Equal(op.x, math.inf), op.x, op)
        if isinstance(op, ops.Pow):
            return ops.Where(ops.Equal(abs(op), _LARGEST), self._scaled(op, 2), op)
        mask = None if self.ranges(op.result).nan else self._mask_of(op)  # a Minimum may drop NaN
        if mask and mask.type.shape and op.type.shape and mask.shape[-1] == op.shape[-1]:
            return ops.Minimum(ops.Where(ops.Equal(mask, -math.inf), mask, math.inf), op)
        return self._scaled(self._on_scaled_operands(op, 0.5), 2)

    def _with_nan(self, op: Any, kept: Value | None) -> Value | None:
        if isinstance(op, ops.Maximum | ops.Minimum) and self.losses.keeps_second_nan:
            for bound, x in (op.inputs, op.inputs[::-1]):
                if isinstance(bound, Const) and bound.type.size == 1 and not self.ranges(bound).nan:
                    return None if x is op.b else op.with_operands([bound, x])
        if isinstance(op, ops.Elementwise):
            for operand in (operand for operand in op.inputs if self.ranges(operand).nan):
                kept = ops.Where(ops.IsNaN(operand), operand, kept or op)
            return kept
        return ops.Where(self._is_nan(op), math.nan, kept or op)

    def _is_nan(self, op: Any) -> Value:
        """Runtimes disagree on the maximum of NaN and a number. These are the cases that onnxruntime makes NaN."""
        if isinstance(op, ops.Reduce):
            ranges = [(0, 1, 1) if axis in op.axes else (0, None, 1) for axis in range(len(op.x.type.shape or ()))]
            return ops.ReduceAny(ops.IsNaN(ops.Slice(op.x, tuple(ranges)) if ranges else op.x), op.axes, op.keepdims)
        if isinstance(op, ops.MaxPool):
            return ops.Equal(op.replace(x=cast(ops.Equal(op.x, op.x), DType.f32)), 0)
        # Any other result changes sign with the operands. NaN becomes the same end of the range either way.
        negated = op.replace(x=-op.x, **({"bias": -op.bias} if getattr(op, "bias", None) else {}))
        return ops.And(ops.Equal(op, negated), ops.NotEqual(op, 0))


def _activated(x: Value, activation: Any) -> Value:
    return ops.Clip(x, *ops.ACTIVATION_BOUNDS[activation]) if activation else x


def _as_depthwise(op: NeuralNetOperator) -> ops.DepthwiseConv | None:
    """XNNPACK also gives its depthwise kernel a Conv that has one input and one output in each group."""
    if isinstance(op, ops.Conv) and op.layout is NNLayout.NHWC and op.weight.shape[::3] == (op.groups, 1):
        return depthwise_form(op)
    return op if isinstance(op, ops.DepthwiseConv) else None


def _tap_by_tap(op: ops.DepthwiseConv) -> Value:
    image, channels, terms = padded(op), op.weight.dim(3), []
    if channels != op.x.shape[3]:
        places, given = np.arange(channels, dtype=np.int32), ops.sizes_of(op.x)[3]
        sources = places // (channels // given) if isinstance(given, int) else ops.Div(places, channels / given)
        image = ops.Gather(image, sources, 3, False).result
    for place in np.ndindex(op.window):
        steps = zip(place, op.dilations, op.reach, op.strides)
        cuts = [(at * gap, at * gap + 1 - reach or None, stride) for at, gap, reach, stride in steps]
        weight = ops.Slice(op.weight, ((0, 1, 1), *((at, at + 1, 1) for at in place), (0, None, 1)))
        terms.append(ops.Slice(image, ((0, None, 1), *cuts, (0, None, 1))) * weight)
    return combine(ops.Add, [*terms, op.bias] if op.bias else terms)


_INFINITE_IMAGE = """graph(%x: f32[1,2,3,1]) {
  %weight = const f32[2,3,3,1] 1.5
  return ConvTranspose(Log(%x), %weight, layout=NHWC, strides=(2, 2))
}"""


@rule(ops.ConvTranspose, exact=False, fused=True, examples=[_INFINITE_IMAGE])
def transposed_over_zeros(op: ops.ConvTranspose) -> Replacement:
    """Put zeros between the pixels. The faster form puts them in the kernel, where they turn infinity into NaN."""
    require(op.layout is NNLayout.NHWC and op.strides != (1, 1), "it is not NHWC with a stride")
    require(any(size % stride for size, stride in zip(op.window, op.strides)), "the strides divide the kernel")
    require(not range_to_keep(op.x).is_finite, "the image is finite")
    x, (batch, rows, columns, channels), (down, across) = op.x, ops.sizes_of(op.x), op.strides
    columns = ops.size_product([columns, across])
    x = ops.reshape_to(ops.pad_axis(x, 3, 0, x.dim(3) * (across - 1)), [batch, rows, columns, channels])
    x = ops.Concat([x, *[ops.ZerosLike(x)] * (down - 1)], 2).result
    x = ops.reshape_to(x, [batch, ops.size_product([rows, down]), columns, channels])
    ends = [after + stride - 1 for (_, after), stride in zip(op.explicit_pads, op.strides)]
    return op.replace(x=x, strides=(1, 1), pads=tuple((pad[0], end) for pad, end in zip(op.explicit_pads, ends)))


@rule(ops.Round, once=True, examples=["graph(%x: f32[3]) { return Reciprocal(Round(%x)) }"])
def round_keeping_sign(op: ops.Round) -> Replacement:
    """The kernels round a small negative number to +0, and a division by that gives the other infinity."""
    x = op.x
    require(x.dtype.is_float and value_range(x).low < 0 and is_magnified(op), "the sign of a zero cannot show")
    return ops.Where(ops.LessOrEqual(abs(x), 0.5), x * 0, ops.Round(x))


def _tested_bodies(graph: Graph, is_all_tested: bool = False) -> Iterator[Graph]:
    """The bodies whose results the model tests, outside them or in their next iteration."""
    for op in graph.operators:
        carried = op.body.inputs if isinstance(op, ops.While) else ()
        is_read = bool(op.regions) and (is_all_tested or any(map(is_tested, (*op.results, *carried))))
        for region in op.regions:
            yield from [region] * is_read
            yield from _tested_bodies(region, is_read)


def _detached(value: Value) -> list[NeuralNetOperator]:
    found, pending = dict[NeuralNetOperator, None](), [tensor_of(value)]
    while pending:
        if (op := pending.pop().producer) and op.graph is None and op not in found:
            found[op] = None
            pending += op.inputs
    return list(found)


def _mend(graph: Graph, losses: Losses, name: str, form_of: Callable[[_Mender, Any], Value | None]) -> int:
    tested_bodies, risks = set(_tested_bodies(graph)), []
    for inner, made in ranges_by_graph(graph):
        for op in inner.operators:
            if (losses.clamps(op) or isinstance(op, losses.nan)) and op.dtype is DType.f32 and not op.is_quantized:
                tested = inner in tested_bodies or is_tested(op)
                if form := form_of(_Mender(losses, value_range if tested else made, tested), op):
                    risks.append((inner, op, form))
    # Readers first: each form reads the old operands, and takes part when those are replaced in their turn.
    for inner, op, form in reversed(risks):
        inherit(_detached(form), [op], name)
        inner.replace(op, form)
    return len(risks)


def keeping_non_finite(runtime: str) -> Pass:
    """A pass that changes each graph once, since it would take the tests in its own forms for the model's."""
    name, losses, done = f"keep_non_finite_for_{runtime}", _LOSSES[runtime], weakref.WeakSet[Graph]()

    def keep_non_finite(graph: Graph) -> int:
        """Keep infinity and NaN where the model can make them other than by overflow, or tests for them."""
        if graph in done:
            return 0
        done.add(graph)
        count = _mend(graph, losses, name, _Mender.unspread) if losses.spreading_taps else 0
        count += _mend(graph, losses, name, _Mender.mended)
        if count >= _WORTH_A_NOTICE:
            notice(f"{count} operators take a slower form that keeps infinity and NaN; --disable {name} drops it")
        return count

    keep_non_finite.__name__ = name
    return graph_pass(keeps_values=False, scope="entries")(keep_non_finite)
