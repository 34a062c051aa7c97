"""Value ranges, held against the interpreter."""

import contextlib
import math
import random

import numpy as np
import pytest

import nom
from nom import ops
from nom.analysis import ValueRange, range_for_finite_inputs, ranges_by_graph, value_range
from nom.rewrite.pattern import Var
from nom.testing.builder import Scope, members_of
from nom.testing.cases import build_case
from nom.testing.data import samples
from nom.testing.dice import Dice, Unbuildable

SCOPE = Scope(frozenset(map(nom.DType, ["f32", "f16", "i32", "i64", "u8", "bool"])), fused=True)


def with_constants(graph, inputs):
    """The inputs as constants, whose ranges are as tight as can be."""
    return nom.rebuild(
        graph, enter=lambda old, new: nom.Const(inputs[old.name], type=old.type.with_shape(inputs[old.name].shape))
    )


@pytest.mark.parametrize("cls", members_of(nom.NeuralNetOperator))
@pytest.mark.sweep
def test_every_value_lies_in_its_range(cls):
    compared = 0
    for seed in range(12):
        try:
            case = build_case([Var("op", (cls,))], SCOPE, Dice(random.Random(seed).randrange))
        except Unbuildable:
            continue
        for inputs in samples(case, non_finite=seed % 2 == 1):
            outputs = {}
            with contextlib.suppress(nom.ModelError, nom.GraphError):  # the values may be unfit, as an index can be
                outputs = nom.evaluate(case.graph, inputs)
            for graph in (case.graph, with_constants(case.graph, inputs)) if outputs else ():
                for tensor, array in zip(graph.outputs, outputs.values()):
                    found = value_range(tensor)
                    real = tensor.quantization.dequantize(array) if tensor.quantization else array
                    assert [x for x in np.unique(real).tolist() if x not in found] == [], f"{found}\n{graph}"
                    compared += 1
    assert compared


@pytest.mark.parametrize(
    ("call", "is_finite"),
    [
        ("LayerNorm(%x)", True),
        ("Softmax(MatMul(%x, %x))", True),
        ("Gelu(Exp(%x))", True),
        ("Div(%x, Add(Abs(%x), 1))", True),
        ("Div(1, %x)", False),
        ("Log(Sigmoid(%x))", False),
        ("Sqrt(%x)", False),
        ("Softmax(Where(Less(%x, 0), -inf, %x))", False),
    ],
)
def test_what_a_model_can_make_of_finite_inputs(call, is_finite):
    (y,) = nom.parse(f"graph(%x: f32[3,3]) {{ return y={call} }}").outputs
    assert range_for_finite_inputs(y).is_finite is is_finite
    assert not value_range(y).is_finite


def test_integers():
    graph = nom.Graph()
    x, byte, wide = graph.input("x", "f32[n,7]"), graph.input("b", "u8[4]"), graph.input("w", "i64[4]")
    assert value_range(ops.ArgMax(x, 1)) == ValueRange(0, 6)
    assert value_range(ops.Cast(byte, "i64") * 3 - 1) == ValueRange(-1, 764)
    assert value_range(byte + 1) == ValueRange(0, 255)  # it wraps
    assert [value_range(each).fits("i32") for each in (wide, ops.Mod(wide, 1000), ops.Shape(x))] == [False, True, True]
    assert value_range(nom.Const([math.nan, -math.inf, 2])) == ValueRange(-math.inf, 2, True)


@pytest.mark.parametrize(
    ("body", "is_finite"), [("Mul(%v, %v)", True), ("Log(%v)", False), ("Where(IsNaN(%v), 0, %v)", True)]
)
def test_a_loop_is_as_finite_as_its_body(body, is_finite):
    graph = nom.parse(f"""graph(%x: f32[]) {{
      %a, %b = While([%x, %x],
        graph(%u: f32[], %v: f32[]) {{ return Less(%u, 9) }},
        graph(%u: f32[], %v: f32[]) {{ return Add(%v, 1), {body} }})
      return %a
    }}""")
    assert range_for_finite_inputs(graph.outputs[0]).is_finite is is_finite
    *_, (inner, ranges) = ranges_by_graph(graph)
    assert ranges(inner.inputs[0]).is_finite is is_finite
    assert not range_for_finite_inputs(inner.inputs[0]).is_finite


def test_a_large_weight_keeps_its_sign_and_a_large_mask_its_infinity():
    graph = nom.Graph()
    x, rows = graph.input("x", "f32[2,1024]"), graph.input("rows", "i64[2]")
    table = np.ones((1024, 1024), np.float32)
    assert range_for_finite_inputs(ops.Log(ops.FullyConnected(x * x, table) + 1e-6)).is_finite
    table[-1, -1] = -np.inf
    assert range_for_finite_inputs(ops.Gather(table, rows)).low == -np.inf


def test_an_open_size_is_no_zero_to_divide_by():
    x = nom.Graph().input("x", "f32[n]")
    assert range_for_finite_inputs(x / ops.Cast(ops.Shape(x), "f32")).is_finite
