"""What the engine guarantees, so that a rule's author need not."""

import pytest

import nom
from nom import Rewrite, ops, require, rule


def graph_of(body, inputs="%x: f32[2]"):
    return nom.parse(f"graph({inputs}) {{ {body} }}")


@rule(lambda x: ops.Neg(ops.Neg(x)))
def drop_negations(x):
    return x


@rule(lambda x: x * ops.Sigmoid(x))
def fuse_silu(x):
    require(x.dim(0) < 5, "it is too long")
    return ops.SiLU(x)


def test_before_and_after():
    graph = graph_of("return y=Mul(Neg(Neg(%x)), Sigmoid(%x))")
    text = str(graph)
    run = Rewrite(fuse_silu, drop_negations)(graph)
    assert str(run.result) == str(graph_of("return y=SiLU(%x)"))
    assert run.hits == {"drop_negations": 1, "fuse_silu": 1}
    assert str(graph) == text


def test_outputs_keep_their_names_and_places():
    result = Rewrite(drop_negations)(graph_of("%a = Neg(Neg(%x)) return p=%a, q=Abs(%a), r=%a")).result
    assert result.output_names == ("p", "q", "r")
    assert result.outputs[0] is result.outputs[2] is result.inputs[0]
    assert result.inputs[0].name == "x"


def test_a_replacement_of_another_type_is_declined():
    drop = rule(lambda x: x * 1)(lambda x: x)
    graph = graph_of("return Mul(%x, const f32[3,2] 1)")
    assert not Rewrite(drop)(graph).hits
    assert "the replacement is f32[2], but the match is f32[3,2]" in str(drop.explain(graph))


def test_the_more_precise_type_is_kept():
    graph = graph_of("return Abs(%x) : f32[1,2,3,4] NHWC", "%x: f32[?,2,3,4]")
    result = Rewrite(rule(ops.Abs)(lambda op: ops.Maximum(op.x, -op.x)))(graph).result
    assert str(result.outputs[0].type) == "f32[1,2,3,4] NHWC"


@pytest.mark.parametrize(
    ("pattern", "body", "message"),
    [
        (lambda x: -x, lambda x: ops.Abs(x) + 1 / 0, "rule broken failed at <Neg.*ZeroDivisionError"),
        (lambda x: -x, lambda x: "x", "rule broken"),
        (lambda x: -x, lambda x: [x, x], "2 values for 1"),
        (lambda x: -x, lambda x: graph_of("return %x").inputs[0], "rule broken.*another graph"),
        (lambda x: -x.where(lambda t: t.oops), lambda x: x, "condition on x in rule broken.*AttributeError"),
    ],
)
def test_a_rule_that_fails_is_named_and_leaves_the_graph_whole(pattern, body, message):
    graph = graph_of("return Neg(%x)")
    with pytest.raises(nom.RuleError, match=message):
        Rewrite(rule(pattern, name="broken")(body))(graph)
    nom.verify(graph)


def test_rules_that_never_settle_are_named():
    there = rule(lambda x: ops.Relu(x), name="there")(lambda x: ops.Maximum(x, 0))
    back = rule(lambda x: ops.Maximum(x, 0), name="back")(lambda x: ops.Relu(x))
    grows = rule(lambda x: ops.Relu(x), name="grows")(lambda x: ops.Relu(ops.Relu(x)))
    doubles = rule(lambda x: ops.Relu(x), name="doubles")(lambda x: ops.Maximum(ops.Relu(x), ops.Relu(x)))
    graph = graph_of("return Relu(Neg(Neg(%x)))")
    for runner, names in [
        (Rewrite(there, back), "(there, back|back, there)"),
        (Rewrite(grows, drop_negations), "grows"),
        (Rewrite(doubles), "doubles"),
        (nom.Pipeline(there, back, repeat=True), "there, back"),
    ]:
        with pytest.raises(nom.RuleError, match=f"never settle: {names} "):
            runner(graph)


def test_honest_long_cascades_settle():
    peel = rule(lambda x, n: ops.Elu(x, n))(lambda x, n: ops.Elu(-x, n - 1) if n else x)
    assert len(Rewrite(peel)(graph_of("return Elu(%x, 90)")).result.operators) == 90
    graph = graph_of(f"%0 = Abs(%x) {' '.join(f'%{n + 1} = Neg(%{n})' for n in range(2001))} return %2001")
    assert len(Rewrite(drop_negations)(graph).result.operators) == 2


def test_a_value_that_loses_its_other_reader_is_looked_at_again():
    graph = graph_of("%s = Sigmoid(%x) return Mul(%x, %s), Sub(%s, %s)")
    zero = rule(lambda x: x - x, name="zero")(lambda x: [0.0, 0.0])
    assert Rewrite(fuse_silu, zero)(graph).hits == {"fuse_silu": 1, "zero": 1}


def test_rules_are_only_tried_where_the_kinds_fit():
    statistics = Rewrite(drop_negations, fuse_silu, name="r")(graph_of("return Neg(Mul(%x, Exp(%x)))")).passes["r"]
    assert not statistics.rules


def test_earlier_rules_win():
    first, second = (rule(ops.Neg, name=name)(lambda op: op.x * -1) for name in ("first", "second"))
    assert Rewrite(first, second)(graph_of("return Neg(%x)")).hits == {"first": 1}


def test_origins():
    graph = graph_of('return Mul(%x, Sigmoid(%x, origin=[["s"], []]), origin=[["m"], ["old"]])')
    assert Rewrite(fuse_silu)(graph).result.operators[0].origin == nom.Origin(("m", "s"), ("old", "fuse_silu"))


@pytest.mark.parametrize(
    ("body", "reason", "culprit"),
    [
        ("%s = Sigmoid(%x) return Mul(%x, %s), Exp(%s)", "also read by <Exp", "<Exp"),
        ("%s = Sigmoid(%x) return Mul(%x, %s), %s", "also a graph output", "<Tensor 's'"),
        ("return Mul(%x, Tanh(%x))", "expected Sigmoid, found <Tanh", "<Tanh"),
        ("return Mul(Tanh(%x), %x)", "expected Sigmoid, found <Tanh", "<Tanh"),
        ("return Mul(%x, Sigmoid(Neg(%x)))", "x would be both", "<Tensor"),
        ('return Mul(%x, Sigmoid(%x), activation="relu")', "activation", "<Mul"),
        ("return Mul(%long, Sigmoid(%long))", "it is too long", "<Mul"),
        ("return Mul(%open, Sigmoid(%open))", "axis 0 of <Tensor 'open'", "<Mul"),
        ("%dead = Mul(%x, Sigmoid(%x)) return %x", "nothing reads", "<Mul"),
    ],
)
def test_explain_names_the_condition_and_what_is_in_the_way(body, reason, culprit):
    explanation = fuse_silu.explain(graph_of(body, "%x: f32[2], %long: f32[9], %open: f32[n]"))
    assert not explanation.matches
    assert reason in str(explanation)
    assert repr(explanation.misses[0].culprit).startswith(culprit)


def test_explain_puts_the_nearest_first():
    graph = graph_of("%s = Sigmoid(%x) return far=Mul(%x, 2), near=Mul(%x, %s), %s, hit=Mul(%x, Sigmoid(%x))")
    explanation = fuse_silu.explain(graph)
    assert [each.root.result.name for each in (*explanation.matches, *explanation.misses)] == ["hit", "near", "far"]
    assert "the graph has no Neg" in str(drop_negations.explain(graph))
