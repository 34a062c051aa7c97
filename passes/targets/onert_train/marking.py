"""Which constants are weights, and which of them are one. Files do not say, so it is read from how each is used."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from nom import Array, Const, Graph, NeuralNetOperator, Tensor, UnsupportedError, notice, ops
from nom.onert.train import TRAINED, is_trained

from .weights import Layer, constants_behind, following, layers_of, listed, name_apart, select

_MASK_LEVEL = 1e3  # no learnt number is this large, and every additive mask is
_MOST_COLOURS = 4
_LITERAL = re.compile(r"(^|/)Constant(OfShape)?(_\d+)?_output_0$")  # PyTorch's name for what is no parameter


def mark_weights(graph: Graph, also: Sequence[str]) -> None:
    _refuse_what_cannot_train(graph)
    for constant in filter(is_trained, graph.constants):
        constant.annotation = None
    _tie_matrices(graph)
    _undo_batch_copies(graph)
    _untie_fresh_vectors(graph)
    data, raw = following(graph, graph.inputs), _preprocessed(graph) | _postprocessed(graph)
    loose, fixed = [], []
    for op in graph.operators:
        for tensor in op.inputs if data.intersection(op.results) else ():
            if tensor in data:
                continue
            is_certain = _is_parameter_slot(op, tensor)
            for constant in constants_behind(tensor, through_arithmetic=is_certain):
                if _is_filler(op, constant):
                    continue
                is_learnt = constant.rank if is_certain else op not in raw and _looks_learnt(op, constant)
                if is_learnt and not _LITERAL.search(constant.name):
                    constant.annotation = TRAINED
                    if not is_certain and not _follows_bare_layer(op):
                        loose.append(constant)
                elif (constant.type.size or 0) > 1 and constant.name:
                    fixed.append(constant)
    floats = [constant for constant in graph.constants if constant.dtype == "f32"]
    for constant in select({constant: [constant.name] for constant in floats}, also, "float constant"):
        constant.annotation = TRAINED
    name_apart(graph)
    readers = Counter(weight for weights in layers_of(graph).values() for weight in set(weights))
    if tied := [weight.name for weight in graph.constants if readers[weight] > 1]:
        notice(f"shared by several layers, and trained as one: {listed(tied)}")
    if loose:
        notice(f"trained, although in no layer: {listed(each.name for each in loose)}; --freeze NAME keeps one fixed")
    if names := [constant.name for constant in fixed if not is_trained(constant)]:
        notice(f"taken as fixed, not as weights: {listed(names)}; --also-train NAME trains one")


def _refuse_what_cannot_train(graph: Graph) -> None:
    for op in graph.operators:
        if op.is_quantized or isinstance(op, ops.Quantize | ops.Dequantize):
            raise UnsupportedError("a quantised model cannot be trained; train the float model that it was made from")
        if isinstance(op, Layer | ops.MatMul) and op.dtype.is_float and op.dtype != "f32":
            raise UnsupportedError(f"training is in f32, but this model computes in {op.dtype}; export it as float32")
        if any(body.operators_of(ops.FullyConnected) or body.operators_of(ops.Convolution) for body in op.regions):
            raise UnsupportedError(f"the layers inside {op.kind.name} cannot be trained; export without control flow")


def _is_parameter_slot(op: NeuralNetOperator, tensor: Tensor) -> bool:
    if isinstance(op, ops.BatchNorm):
        return tensor in (op.scale, op.bias)
    if isinstance(op, ops.Gather):
        return tensor.rank > 1
    is_opaque = isinstance(op, ops.GenericOperator) or bool(op.regions)  # so that it is refused, and not skipped
    return is_opaque or isinstance(op, Layer | ops.MatMul | ops.ChannelNorm | ops.LastAxisNorm | ops.PRelu)


def _is_filler(op: NeuralNetOperator, constant: Const) -> bool:
    """Statistics, and the ones and zeros that stand in for the parameters of a norm that has none."""
    if isinstance(op, ops.BatchNorm) and constant in (op.mean, op.variance):
        return True
    if not isinstance(op, ops.ChannelNorm | ops.LastAxisNorm | Layer) or constant.scalar not in (0, 1):
        return False
    is_group_norm = isinstance(op, ops.InstanceNorm) and isinstance(op.x.producer, ops.Reshape | ops.DynamicReshape)
    return is_group_norm or bool(_LITERAL.search(constant.name))


def _follows_bare_layer(op: NeuralNetOperator) -> bool:
    """Whether it is an Add where a bias would be."""
    before = [operand.producer for operand in op.inputs]
    return isinstance(op, ops.Add) and any(
        (isinstance(each, ops.MatMul) and _is_stored(each.b)) or (isinstance(each, Layer) and each.bias is None)
        for each in before
    )


def _is_stored(tensor: Tensor) -> bool:
    moved = tensor.producer
    return isinstance(moved.x if isinstance(moved, ops.Transpose | ops.Reshape) else tensor, Const)


def _looks_learnt(op: NeuralNetOperator, constant: Const) -> bool:
    """Biases, scales, position embeddings and class tokens, as opposed to numbers, masks and rotary tables."""
    value = constant.value
    if not isinstance(op, ops.Add | ops.Mul | ops.Concat) or not value.size:
        return False
    if value.size == 1:
        return constant.rank > 0 and _follows_bare_layer(op) and op.type.shape is not None and 1 in op.shape[1:]
    if not (np.abs(value) < _MASK_LEVEL).all() or np.array_equal(np.unique(value), [0, 1]):
        return False
    if isinstance(op, ops.Mul) and sum(size > 1 for size in value.shape) > 1:
        return not _is_rotary(value)
    if isinstance(op, ops.Concat):
        return constant.scalar is None or bool(re.search("token|cls", constant.name.lower()))  # else it is padding
    return constant.scalar in (None, 0) or isinstance(op, ops.Mul)


def _is_rotary(table: Array) -> bool:
    """At position zero, all cosines are one and all sines zero."""
    first = table.reshape(-1, table.shape[-1])[0]
    return bool(((first == 0).all() or (first == 1).all()) and np.ptp(table) > 0 and np.abs(table).max() <= 1)


def _preprocessed(graph: Graph) -> set[NeuralNetOperator]:
    """The arithmetic that normalises an input: it works on colours, or it begins by subtracting or dividing."""
    normalising: dict[Tensor, bool] = dict.fromkeys(graph.inputs, False)
    found: set[NeuralNetOperator] = set()
    for op in graph.operators:
        varying = [operand for operand in op.inputs if not isinstance(operand, Const)]
        if len(varying) == 1 and varying[0] in normalising:
            if isinstance(op, ops.Rearrange | ops.Cast):
                normalising.update(dict.fromkeys(op.results, normalising[varying[0]]))
            elif isinstance(op, ops.BinaryArithmetic):
                size = max(operand.type.size or 0 for operand in op.inputs if isinstance(operand, Const))
                is_colour = len(op.type.shape or ()) == 4 and size <= _MOST_COLOURS
                normalising[op.result] = normalising[varying[0]] or isinstance(op, ops.Sub | ops.Div)
                if is_colour or (normalising[op.result] and isinstance(op, ops.Mul)):
                    found.add(op)
    return found


def _postprocessed(graph: Graph) -> set[NeuralNetOperator]:
    """Arithmetic with whole tables, such as a detector's anchors, that no layer follows."""
    ahead: set[NeuralNetOperator | None] = set()
    for op in reversed(graph.operators):
        if op in ahead or isinstance(op, Layer | ops.MatMul):
            ahead.update(operand.producer for operand in op.inputs)
    return {
        op
        for op in graph.operators
        if op not in ahead
        and not _follows_bare_layer(op)
        and any(isinstance(each, Const) and sum(size > 1 for size in each.static_shape) > 1 for each in op.inputs)
    }


def _tie_matrices(graph: Graph) -> None:
    """Exporters and importers store a tied matrix twice: transposed, under one name, or as a table and as a layer's.

    Other equal matrices are separate weights, such as those of a layer that was copied.
    """
    groups: dict[Hashable, list[Const]] = defaultdict(list)
    for constant in graph.constants:
        if constant.dtype == "f32" and constant.rank == 2 and min(constant.static_shape) > 1:
            corners = constant.value[[0, 0, -1, -1], [0, -1, 0, -1]]  # a Transpose keeps them
            groups[constant.type.size, np.sort(corners).tobytes()].append(constant)
    for first, *others in groups.values():
        for other in others:
            own, whole = other.value, first.value
            if not np.array_equal(own, whole):
                if np.array_equal(own, whole.T):
                    graph.replace_all_uses(other, ops.Transpose(first, (1, 0)))
            elif (other.name == first.name and np.may_share_memory(own, whole)) or (
                _is_table(other) != _is_table(first) and first.scalar is None
            ):
                graph.replace_all_uses(other, first)


def _is_table(constant: Const) -> bool:
    return any(isinstance(reader, ops.Gather) for reader in constant.consumers)


def _undo_batch_copies(graph: Graph) -> None:
    """An export with a fixed batch size holds a class token once for each sample."""
    batches = {tensor.shape[0] for tensor in graph.inputs if tensor.type.shape} - {1}
    for constant in graph.constants:
        if constant.dtype == "f32" and constant.rank > 2 and constant.shape[0] in batches:
            value = constant.value
            if all(isinstance(op, ops.Concat | ops.Add) for op in constant.consumers) and (value == value[:1]).all():
                graph.replace_all_uses(constant, ops.BroadcastTo(Const(value[:1], constant.name), value.shape))


def _untie_fresh_vectors(graph: Graph) -> None:
    """Exporters store equal constants once, and biases and scales all start as zeros or ones.

    Such a vector stays shared only among layers that also share their matrix.
    """
    for constant in graph.constants:
        if constant.dtype == "f32" and constant.rank and constant.reader_count > 1 and constant.scalar is not None:
            copies: dict[Hashable, Const] = {}
            for op in constant.consumers:
                if not isinstance(op, Layer) or op.weight is not constant:
                    copy = copies.setdefault(_matrix_of(op) or op, Const(constant.value, constant.name))
                    for slot in [slot for slot, operand in enumerate(op.operands) if operand is constant]:
                        graph.set_operand(op, slot, copy)


def _matrix_of(op: NeuralNetOperator) -> Const | None:
    for each in (op, *(operand.producer for operand in op.inputs if _follows_bare_layer(op))):
        if isinstance(each, Layer | ops.MatMul):
            return next(constants_behind(each.inputs[1]), None)
    return None
