"""Random graphs keep their values through the onert pipeline. For a longer hunt: NOM_GRAPHS=20 NOM_SEED=1 pytest ..."""

import os

import numpy as np
import pytest

import nom
from nom.runtimes import run_file
from nom.testing.compare import mismatch
from support.random_graphs import random_case, tame_inputs

SCALE, SEED = int(os.environ.get("NOM_GRAPHS", 1)), int(os.environ.get("NOM_SEED", 0))
TOLERANCE = 1e-4


def optimized(count, first_seed):
    """Yields graphs with their feeds and optimised forms. A refusal is a fair answer, but not to many."""
    usable = refused = 0
    for seed in range(first_seed, first_seed + count):
        case = random_case(seed + SEED * 10**6)
        if case.graph.inputs and (feeds := list(tame_inputs(case))):
            usable += 1
            try:
                run = nom.optimize(case.graph, threads=1 + bool(seed % 3), check="structure")
            except nom.UnsupportedError:
                refused += 1
            else:
                yield case.graph, feeds, run.result
    assert usable > count / 2
    assert refused < usable / 4


def compare(graph, result, inputs, actual, expected):
    with np.errstate(all="ignore"):
        problem = mismatch(graph, inputs, actual, expected, TOLERANCE)
    assert problem is None, f"{problem}\n{graph}\n{result}\n{inputs}"


@pytest.mark.parametrize("batch", range(2 * SCALE))
def test_by_the_interpreter(batch):
    for graph, feeds, result in optimized(50, 1000 + 50 * batch):
        assert result.output_names == graph.output_names
        for inputs, expected in feeds:
            compare(graph, result, inputs, list(nom.evaluate(result, inputs).values()), expected)


@pytest.mark.parametrize("batch", range(SCALE))
def test_on_onert(batch, tmp_path):
    pytest.importorskip("onert")
    for graph, [(inputs, expected), *_], result in optimized(25, 25 * batch):
        nom.save(result, tmp_path / "model.circle")
        compare(graph, result, inputs, run_file(tmp_path / "model.circle", inputs).outputs, expected)


def test_constants_that_fill_several_outputs(tmp_path):
    pytest.importorskip("onert")
    graph = nom.parse("graph(%x: f32[]) { %a = const f32[] 5 %b = const f32[] 1 return %a, c=%a, Neg(%x), %b, d=%b }")
    nom.save(nom.optimize(graph).result, tmp_path / "model.circle")
    assert run_file(tmp_path / "model.circle", [np.array(2, np.float32)]).outputs == [5, 5, -2, 1, 1]


def test_a_transpose_that_either_side_could_cancel():
    graph = nom.parse("""graph(%b: f32[]) {
      return y=ReduceProd(Relu(Transpose(Mul(const f32[2,2,2] [1, 2, 3, 4, 5, 6, 7, 8], %b), [1, 0, 2])), [0], True)
    }""")
    result = nom.optimize(graph).result
    assert not result.operators_of(nom.ops.Transpose)
    assert nom.evaluate(result, {"b": 1})["y"].tolist() == [[[3, 8], [35, 48]]]
