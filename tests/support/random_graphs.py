"""Random valid graphs: operators of every kind and the patterns of the built-in rules, each fed by what came before."""

import contextlib
import functools
import itertools
import random

import numpy as np

import nom
from nom import DType, ops
from nom.testing.builder import Builder, Scope, members_of
from nom.testing.cases import with_open_size
from nom.testing.compare import Undefined, defined_outputs
from nom.testing.data import Case, samples
from nom.testing.dice import Dice, Unbuildable
from nom.testing.site import FREE
from support.builtin_rules import builtin_rules

SCOPE = Scope(frozenset({DType.f32, DType.i32, DType.i64, DType.bool}), fused=True)
COMMON = [ops.Convolution, ops.Pool, ops.BinaryArithmetic, ops.Transpose, ops.Reshape, ops.Rearrange, ops.Concat]
COMMON += [ops.Relu, ops.Clip, ops.MatMul, ops.FullyConnected, ops.Reduce, ops.ChannelNorm, ops.Unary, ops.AlongAxis]
REFUSED = (Unbuildable, nom.NomError, ValueError, TypeError, IndexError, ZeroDivisionError)


@functools.cache
def _choices():
    """Quantised tensors round at every step, so they are tested against LiteRT and not here."""
    classes = members_of(nom.NeuralNetOperator)
    classes = [cls for cls in classes if cls not in (ops.Quantize, ops.Dequantize, ops.Reinterpret)]
    rules = sorted(builtin_rules(), key=lambda r: r.name)
    return classes, [rule.patterns for rule in rules if len(rule.parameters) > 1]


def _is_ordinary(tensor):
    """onert's Python API cannot feed an empty tensor."""
    return 0 < (tensor.type.size or 0) <= 5000 and tensor.dtype in SCOPE.dtypes


def random_case(seed, size=8):
    rng = random.Random(seed)
    dice = Dice(rng.randrange)
    builder = Builder(SCOPE, dice)
    graph, results = builder.graph, []
    classes, patterns = _choices()
    for step in range(10 * size):
        reading = rng.choice(results[-3:] if rng.random() < 0.8 else results) if results else None
        builder.nodes, builder.bindings = {}, {"x": reading} if reading else {}
        wish = FREE._replace(dtypes=frozenset({DType.f32}), shape=(None,) * 4) if not step and seed % 2 else FREE
        with contextlib.suppress(*REFUSED), np.errstate(all="ignore"):
            if rng.random() < 0.25:
                made = [builder.operator(pattern, wish, dice.part(step)) for pattern in rng.choice(patterns)]
            else:
                family = rng.choice(COMMON if rng.random() < 0.6 else classes)
                made = [builder.any_of([family], wish, dice.part(step), reading)]
            fresh = [result for op in made for result in op.results]
            if all(map(_is_ordinary, fresh + [operand for op in made for operand in op.inputs])):
                results += fresh
                builder.leaves += fresh
        if len(results) >= size:
            break
    for result in results:
        if not any(reader.results[0] in results for reader in result.consumers) or rng.random() < 0.1:
            graph.output(result, f"y{len(graph.outputs)}")
    graph.prune()
    for tensor in graph.inputs:
        if not tensor.reader_count:
            graph.remove_input(tensor)
    shapes = {tensor.name: tensor.static_shape for tensor in graph.inputs}
    if rng.random() < 0.2:
        with contextlib.suppress(*REFUSED):
            graph = with_open_size(graph, dice.part("open"))
    return Case(graph, shapes, builder.bounds, seed)


def tame_inputs(case):
    """Inputs and outputs for which every value in the graph is defined, finite and of moderate size."""

    def check(tensor, array):
        if array.dtype.kind in "fi" and not (np.abs(array.astype(float)) < 1e6).all():
            raise Undefined
        return array

    for inputs in list(itertools.islice(samples(case, non_finite=False), 4))[::-1]:
        with contextlib.suppress(Undefined), np.errstate(all="ignore"):
            yield inputs, defined_outputs(case.graph, inputs, check)
