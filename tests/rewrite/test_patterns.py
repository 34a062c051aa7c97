"""The pattern language: for each form, what it matches and the near misses that it must not."""

import pytest

import nom
from nom import Const, NNLayout, about, each, ops, optional, rule

INPUTS = "%x: f32[2,2], %z: f32[2,2], %i: i32[2,2], %open: f32[?], %image: f32[1,2,2,2] NHWC"


def graph_of(body):
    return nom.parse(f"graph({INPUTS}) {{ {body if 'return' in body else 'return ' + body} }}")


def found(pattern, body, **options):
    """The bindings of each match, with tensors as their names."""

    def plain(value):
        if isinstance(value, list | tuple):
            return [*map(plain, value)]
        return value.kind.name if isinstance(value, nom.NeuralNetOperator) else getattr(value, "name", value)

    graph, matcher = graph_of(body), rule(pattern, **options)(lambda: None).matcher()
    return [{k: plain(v) for k, v in match.bindings.items()} for op in graph.operators for match in matcher.matches(op)]


CASES = {
    "commutative": (lambda x: x * ops.Exp(x), ["Mul(%x, Exp(%x))", "Mul(Exp(%x), %x)"], ["Mul(%x, Exp(%z))"]),
    "ordered": (lambda x: x - ops.Exp(x), ["Sub(%x, Exp(%x))"], ["Sub(Exp(%x), %x)"]),
    "scalar": (
        lambda x: x * 2,
        ["Mul(%x, 2)", "Mul(2, %i)", "Mul(%x, [2, 2])", "Mul(%open, [2])"],
        ["Mul(%x, 2.001)", "Mul(%x, [2, 3])", "Mul(%x, %z)", "Mul(%open, [2, 2])"],
    ),
    "rounded scalar": (lambda x: x * 0.1, ["Mul(%x, 0.1)"], ["Mul(%i, 0)"]),
    "about": (lambda x: x / about(2**0.5), ["Div(%x, 1.41421)"], ["Div(%x, 1.41)"]),
    "array": (lambda x: x + [1, 2], ["Add(%x, [1, 2])"], ["Add(%x, [2, 1])", "Add(%x, [[1, 2]])"]),
    "equal constants": (lambda x, c: x * c + c, ["Add(Mul(%x, 3), 3)"], ["Add(Mul(%x, 3), 4)"]),
    "omitted attribute": (lambda x: ops.LeakyRelu(x), ["LeakyRelu(%x, 0.009999999776)"], ["LeakyRelu(%x, 0.2)"]),
    "bound operator": (lambda op, x: op.bind(ops.LeakyRelu(x)), ["LeakyRelu(%x, 0.2)"], ["Relu(%x)"]),
    "negative axis": (
        lambda x: ops.ReduceMean(x, [-1]),
        ["ReduceMean(%x, [1])", "ReduceMean(%image, [3])"],
        ["ReduceMean(%image, [1])", "ReduceMean(%x, [1], True)"],
    ),
    "positive axis": (lambda x: ops.Softmax(x, 1), ["Softmax(%x)"], ["Softmax(%image)", "Softmax(%open)"]),
    "open size": (lambda x: ops.Reshape(x, [-1]), ["Reshape(%x, [4])"], ["Reshape(%x, [1, 4])"]),
    "attribute predicate": (lambda x, a: ops.Elu(x, a.where(lambda a: a > 1)), ["Elu(%x, 2)"], ["Elu(%x)"]),
    "repeated attribute": (lambda x, a: ops.Elu(ops.Elu(x, a), a), ["Elu(Elu(%x, 2), 2)"], ["Elu(Elu(%x, 2))"]),
    "items": (lambda x, a: ops.ReduceSum(x, (a,)), ["ReduceSum(%x, [1])"], ["ReduceSum(%x, [0, 1])"]),
    "alternatives": (lambda x: -(ops.Exp(x) | ops.Abs(x)), ["Neg(Exp(%x))", "Neg(Abs(%x))"], ["Neg(Relu(%x))"]),
    "required operand": (
        lambda x, w, b: ops.FullyConnected(x, w, b),
        ["FullyConnected(%x, %z, [1, 2])"],
        ["FullyConnected(%x, %z)"],
    ),
    "omitted operand": (
        lambda x, w: ops.FullyConnected(x, w),
        ["FullyConnected(%x, %z)"],
        ["FullyConnected(%x, %z, [1, 2])"],
    ),
    "listed operands": (
        lambda a: ops.Concat([a, -a], 0),
        ["Concat([%x, Neg(%x)], 0)"],
        ["Concat([%x, Neg(%x), %x], 0)"],
    ),
    "counted operands": (lambda a: ops.Concat(each(a, 3), 0), ["Concat([%x, %z, %x], 0)"], ["Concat([%x, %z], 0)"]),
    "same in each": (
        lambda xs, a: ops.Concat(each(ops.Elu(xs, a), same=[a]), 0),
        ["Concat([Elu(%x, 2), Elu(%z, 2)], 0)"],
        ["Concat([Elu(%x, 2), Elu(%z, 3)], 0)", "Concat([Elu(%x, 2), %z], 0)"],
    ),
    "result": (
        lambda x: -ops.Split(x, 0, (1, 1))[1],
        ["%a, %b = Split(%x, 0, [1, 1]) return Neg(%b)"],
        ["%a, %b = Split(%x, 0, [1, 1]) return Neg(%a)", "%a, %b = Split(%x, 0, [1, 1]) return Neg(%b), %a"],
    ),
    "one node": (lambda x: (e := ops.Exp(x)) - e, ["%e = Exp(%x) return Sub(%e, %e)"], ["Sub(Exp(%x), Exp(%x))"]),
    "leaf": (lambda x: -x, ["%e = Exp(%x) return Neg(%e), %e"], ["Exp(%x)"]),
    "other reader": (
        lambda x: -ops.Exp(x),
        ["Neg(Exp(%x))"],
        ["%e = Exp(%x) return Neg(%e), Abs(%e)", "%e = Exp(%x) return Neg(%e), %e"],
    ),
    "shared": (lambda x: -ops.Exp(x).shared(), ["%e = Exp(%x) return Neg(%e), %e"], ["Neg(%x)"]),
    "dtype": (lambda x: -x.where(dtype=["i32", "i64"]), ["Neg(%i)"], ["Neg(%x)"]),
    "rank": (lambda x: -x.where(rank=1), ["Neg(%open)"], ["Neg(%x)"]),
    "shape": (lambda x: -x.where(shape=[None, 2]), ["Neg(%x)"], ["Neg(%open)", "Neg(Reshape(%x, [4, 1]))"]),
    "layout": (lambda x: -x.where(layout=NNLayout.NHWC), ["Neg(%image)"], ["Neg(%x)"]),
    "unknown size": (lambda x: -x.where(lambda t: t.dim(0) > 1), ["Neg(%x)"], ["Neg(%open)"]),
    "fused": (lambda a, b: a + b, ["Add(%x, %z)"], ['Add(%x, %z, activation="relu")']),
    "fused and bound": (lambda op, a, b: op.bind(a + b), ["Add(%x, %z)"], ['Add(%x, %z, activation="relu")']),
    "fused and named": (
        lambda a, b: ops.Add(a, b, activation="relu"),
        ['Add(%x, %z, activation="relu")'],
        ["Add(%x, %z)"],
    ),
    "family": (
        lambda a, b: ops.Binary(a, b),
        ["Less(%x, %z)", "Sub(%x, %z)"],
        ["Mod(%x, %z, True)", 'Sub(%x, %z, activation="relu")'],
    ),
    "quantised": (lambda x: ops.Relu(x), ["Relu(%x)"], ["Relu(const i8[1] quantized(0.5) 1)"]),
    "generic by name": (
        lambda x: nom.GenericOperator([x], name="Foo"),
        ['GenericOperator([%x], name="Foo") : f32[1]'],
        ['GenericOperator([%x], name="Bar") : f32[1]'],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_and_misses(name):
    pattern, hits, misses = CASES[name]
    assert [body for body in hits + misses if found(pattern, body)] == hits


def test_options_widen_a_rule():
    assert found(lambda a, b: a + b, 'Add(%x, %z, activation="relu")', fused=True)
    assert found(lambda x: ops.Relu(x), "Relu(const i8[1] quantized(0.5) 1)", quantized=True)
    assert found(lambda x: -ops.Exp(x), "%e = Exp(%x) return Neg(%e), %e", shared=True)


def test_bindings():
    assert found(lambda x, perm: ops.Transpose(x, perm), "Transpose(%x, [1, 0])") == [{"x": "x", "perm": [1, 0]}]
    assert found(lambda xs: ops.Concat(xs, 0), "Concat([%z, %x], 0)") == [{"xs": ["z", "x"]}]
    assert found(lambda xs: ops.Concat(each(-xs), 0), "Concat([Neg(%z), Neg(%x)], 0)") == [{"xs": ["z", "x"]}]


def test_optional_operands_and_operators():
    seen = []

    @rule(lambda relu, x, w, b: -optional(relu.bind(ops.Relu(ops.FullyConnected(x, w, optional(b))))))
    def look(relu, b):
        seen.append((relu is not None, b is not None))

    look.matches(graph_of("Neg(Relu(FullyConnected(%x, %z))), Neg(FullyConnected(%x, %z, [1, 2]))"))
    assert seen == [(True, False), (False, True)]


def test_each_backtracks():
    """Which factor is the common one shows only at the second operand."""
    pattern = lambda xs, k: ops.Concat(each(xs * k, same=[k]), 0)  # noqa: E731
    assert found(pattern, "Concat([Mul(%z, %x), Mul(Neg(%x), %z)], 0)") == [{"xs": ["x", ""], "k": "z"}]


def test_each_takes_thousands_of_operands():
    assert len(found(lambda xs: ops.Concat(each(-xs), 0), f"Concat([{'Neg(%x),' * 1500}], 0)")[0]["xs"]) == 1500


def test_annotations_narrow_variables():
    @rule(lambda inner, c: inner + c)
    def look(inner: ops.Exp | ops.Abs, c: Const):
        return inner.x

    graph = graph_of("Add(1, Abs(%x)), Add(Abs(%x), %z), Add(Neg(%x), 1)")
    [match] = look.matches(graph)
    assert (match.root, match["c"].scalar, match["inner"].kind) == (graph.outputs[0].producer, 1, ops.Abs.kind)


def test_several_roots():
    @rule(lambda x, v, w: (ops.FullyConnected(x, v), ops.FullyConnected(x, w)))
    def siblings(x, v, w):
        return ops.Split(ops.FullyConnected(x, ops.Concat([v, w], 0)), -1, (v.dim(0), w.dim(0)))

    graph = graph_of("FullyConnected(%x, %z), FullyConnected(%z, %z), Neg(FullyConnected(%x, [[1, 2]]))")
    assert len(siblings.matches(graph)) == 1
    assert len(nom.Rewrite(siblings)(graph, check="numeric").result.operators_of(ops.FullyConnected)) == 2
    chained = graph_of("FullyConnected(%x, FullyConnected(%x, %z))")
    assert not nom.Rewrite(siblings)(chained).hits
    assert "cycle" in str(siblings.explain(chained))


@pytest.mark.parametrize(
    ("pattern", "body", "message"),
    [
        (lambda x: x, lambda x: x, "operator at its root"),
        (lambda x, y: -x, lambda x: x, "never uses y"),
        (lambda x: -x, lambda y: y, "takes y"),
        (lambda x: ops.Add(x), lambda x: x, "lacks the operand b"),
        (lambda x: ops.Reshape(x, x.shape), lambda x: x, "read it in the rule's body"),
        (lambda x: -x if x else x, lambda x: x, "no truth value"),
        (ops.Neg, lambda a, b: a, "one parameter"),
        ("Neg", lambda x: x, "needs a function"),
    ],
)
def test_malformed_rules(pattern, body, message):
    with pytest.raises(nom.RuleError, match=message):
        rule(pattern)(body)
