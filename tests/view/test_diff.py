import pickle
import random

import numpy as np
import pytest

import nom
from nom import ops
from nom.view.diff import diff_models


@nom.rule(lambda x: ops.Neg(ops.Neg(x)))
def drop_double_negation(x):
    return x


@nom.rule(lambda x: x * ops.Sigmoid(x).shared())
def fuse_silu(x):
    return ops.SiLU(x)


def model(make, **types):
    graph = nom.Graph()
    results = make(*(graph.input(name, types.get(name, "f32[2]")) for name in "ab"))
    for place, result in enumerate(results if isinstance(results, list) else [results]):
        graph.output(result, f"y{place}")
    return graph


def changes(diff):
    return [" ".join(line.split()[:2]) for line in repr(diff).splitlines() if line.startswith("  ")]


@pytest.fixture
def run():
    def make(a, b):
        for _ in range(5):
            a = ops.Neg(ops.Neg(a))
            a = a * ops.Sigmoid(a)
        return [a, ops.Exp(b) + ops.Exp(b)]

    return nom.Pipeline(nom.Rewrite(drop_double_negation, fuse_silu, name="both"), "cse", "dce")(model(make))


def test_the_whole_run(run):
    assert sorted(changes(run.diff())) == sorted(["- Neg", "- Neg", "- Sigmoid", "- Mul", "+ SiLU"] * 5 + ["- Exp"])


def test_one_rule_needs_no_trace(run):
    assert not run.changes
    assert changes(run.diff("fuse_silu", limit=1)) == ["- Sigmoid", "- Mul", "+ SiLU"]
    assert repr(run.diff(fuse_silu)).splitlines()[::13] == ["fuse_silu: 5 changes", "and 2 more"]
    assert changes(run.diff(drop_double_negation, limit=100)) == ["- Neg"] * 10
    assert run.diff("fuse_silu")._repr_html_().count("<svg") == 6


def test_one_pass(run):
    assert repr(run.diff("both")).startswith("both: 10 changes")
    assert changes(run.diff("cse")) == ["- Exp"]
    assert not run.diff("dce")
    with pytest.raises(nom.ModelError, match="did you mean fuse_silu"):
        run.diff("fuse_sillu")


def test_a_pass_that_counts_nothing_is_shown_too():
    @nom.graph_pass
    def negate(graph):
        graph.set_output(0, -graph.outputs[0])

    assert changes(negate(model(lambda a, b: a + b)).diff("negate")) == ["+ Neg"]


def test_what_stays_for_other_readers_is_not_removed():
    run = nom.Rewrite(fuse_silu)(model(lambda a, b: [a * (gate := ops.Sigmoid(a)), gate]))
    assert changes(run.diff("fuse_silu")) == ["- Mul", "+ SiLU"]


def test_a_rule_costs_no_copy_for_each_rewrite(run, monkeypatch):
    copies, copy = [], nom.Graph.copy
    monkeypatch.setattr(nom.Graph, "copy", lambda graph: copies.append(graph) or copy(graph))
    run.diff("both", limit=100)
    assert len(copies) == 1


def test_the_replay_has_the_runs_options(run):
    assert not nom.Rewrite(drop_double_negation, fuse_silu)(run.source, disable=["fuse_silu"]).diff("fuse_silu")


def test_an_edited_source_is_noticed(run):
    run.source.remove_output("y0")
    run.source.prune()
    with pytest.raises(nom.RuleError, match="edited since"):
        run.diff("fuse_silu")


def generic(a, **options):
    return nom.GenericOperator([a], name="Custom", type="f32[2]", annotation=nom.Annotation(options))


def branching(a, b, then):
    return nom.If(np.bool_(True), [a, b], model(then), model(lambda a, b: a))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda a, b: a - b, lambda a, b: b - a),
        (lambda a, b: ops.Exp(a) - ops.Exp(b), lambda a, b: ops.Exp(b) - ops.Exp(a)),
        (lambda a, b: [ops.Exp(a), ops.Sin(a)], lambda a, b: [ops.Sin(a), ops.Exp(a)]),
        (lambda a, b: [a, b], lambda a, b: [b, a]),
        (lambda a, b: [a, b], lambda a, b: [a]),
        (lambda a, b: a + 1, lambda a, b: a + 2),
        (lambda a, b: a + np.float32([1, 1]), lambda a, b: a + b),
        (lambda a, b: np.float32([1, 2]), lambda a, b: np.float32([1, 3])),
        (lambda a, b: np.float32([1, 2]), lambda a, b: a),
        (lambda a, b: ops.LeakyRelu(a, 0.1), lambda a, b: ops.LeakyRelu(a, 0.10000001)),
        (lambda a, b: generic(a, k=1), lambda a, b: generic(a, k=2)),
        (lambda a, b: [generic(a), generic(b)], lambda a, b: [generic(b), generic(a)]),
        (lambda a, b: branching(a, b, lambda a, b: a - b), lambda a, b: branching(a, b, lambda a, b: b - a)),
    ],
)
def test_every_kind_of_difference_is_found(before, after):
    assert diff_models(model(before), model(after))
    assert diff_models(model(after), model(before))
    assert not diff_models(model(before), model(before))


def test_an_input_of_another_type_differs():
    assert "input 1 was 'b': f32[2], now 'b': f32[3]" in repr(
        diff_models(model(lambda a, b: a), model(lambda a, b: a, b="f32[3]"))
    )


def test_nan_equals_nan():
    assert not diff_models(model(lambda a, b: a + np.nan), model(lambda a, b: a + np.nan))


@pytest.mark.parametrize("seed", range(30))
def test_a_copy_is_the_same_and_a_moved_wire_is_not(seed):
    rng, graph = random.Random(seed), nom.Graph()
    values = [graph.input("x", "f32[2]")]
    for _ in range(25):
        values.append(graph.add(rng.choice(values) - rng.choice([*values, 1.0])).result)
    graph.output(values[-1], "y")
    other = pickle.loads(pickle.dumps(graph))
    assert not diff_models(graph, other)
    op = rng.choice([op for op in other.operators if op.a is not other.inputs[0]])
    other.set_operand(op, 0, other.inputs[0])
    assert diff_models(graph, other)


def test_a_large_graph_draws_only_what_changed():
    def make(a, b):
        for number in range(1000):
            a = ops.Neg(ops.Neg(a)) if number == 500 else a + float(number)
        return a

    page = nom.Rewrite(drop_double_negation)(model(make)).diff()._repr_html_()
    assert (page.count(">Neg<"), page.count(">Add<")) == (2, 4)
