import copy
import pickle

import networkx as nx
import numpy as np
import pytest

import nom
from nom import Const, GraphError, ops


def graph_of(body, inputs="%x: f32[2]"):
    return nom.parse(f"graph({inputs}) {{ {body} }}")


def kinds(graph):
    nom.verify(graph)
    return [op.kind.name for op in graph.operators]


def value(graph, x=(1, -2)):
    return next(iter(nom.evaluate(graph, {"x": x}).values())).tolist()


def test_building_and_reading():
    graph = nom.Graph("block")
    x = graph.input("x", "f32[1,8]")
    square = x * x
    assert square.graph is None
    y = graph.output(ops.Relu(square) + square, "y")
    assert kinds(graph) == ["Mul", "Relu", "Add"]
    assert x.consumers == [square]
    assert square.result.reader_count == 2
    assert y.producer.inputs[1].producer is square
    assert graph.operators_of(ops.Binary) == [square, y.producer]
    assert graph.tensor("y") is y
    assert sorted(graph.nx[x][square]) == [0, 1]


def test_the_networkx_view_is_live_and_frozen():
    graph = graph_of("return y=Neg(%x)")
    view = graph.nx
    z = graph.output(ops.Exp(graph.outputs[0]), "z")
    assert graph.inputs[0] in nx.ancestors(view, z)
    assert nx.is_bipartite(view)
    graph.become(graph_of("return y=Mul(%x, %x)"))
    assert view.number_of_edges() == 3
    with pytest.raises(nx.NetworkXError):
        view.add_node(1)


def test_outputs_get_distinct_names():
    graph = graph_of("return output1=Neg(%x)")
    graph.output(graph.outputs[0])
    graph.output(graph.inputs[0])
    assert graph.output_names == ("output1", "output2", "x")


def test_replace_keeps_outputs_and_erases_what_is_dead():
    graph = graph_of("%a = Add(Exp(%x), 1) return first=%x, y=%a, z=Neg(%a)")
    graph.replace(graph.tensor("y").producer, ops.Abs(graph.inputs[0]))
    assert kinds(graph) == ["Abs", "Neg"]
    assert graph.output_names == ("first", "y", "z")
    assert not graph.constants


def test_replace_all_uses_by_something_that_reads_the_old_value():
    graph = graph_of("%a = Neg(%x) return y=Mul(%a, %a)")
    graph.replace_all_uses(graph.tensor("a"), ops.Relu(graph.tensor("a")))
    assert value(graph) == [0, 4]


def test_a_known_size_spreads_downstream():
    graph = graph_of("%a = Neg(%open) return y=Exp(%a)", "%x: f32[2], %open: f32[?]")
    graph.replace_all_uses(graph.tensor("a"), graph.inputs[0])
    assert graph.outputs[0].shape == (2,)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda g, a, b: g.replace(a, ops.Cast(g.inputs[0], "i32")), "cannot be replaced"),
        (lambda g, a, b: g.replace(a, ops.Abs(b)), "depends on"),
        (lambda g, a, b: g.replace(a, [a, a]), "1 values cannot"),
        (lambda g, a, b: g.replace(a, -graph_of("return %x").inputs[0]), "another graph"),
        (lambda g, a, b: g.set_operand(a, 0, b), "depends on"),
        (lambda g, a, b: g.set_operand(a, -1, g.inputs[0]), "no operand"),
        (lambda g, a, b: g.erase(a), "still read"),
        (lambda g, a, b: g.erase(-a), "not in graph"),
        (lambda g, a, b: g.remove_input(g.inputs[0]), "not an unused input"),
        (lambda g, a, b: g.remove_output("z"), "no output"),
        (lambda g, a, b: g.input("x", "f32[1]"), "already has"),
        (lambda g, a, b: g.insert(a, lambda t: ops.Cast(t, "i32")), "cannot be replaced"),
        (lambda g, a, b: g.insert(a, ops.Relu, before=[a]), "does not read"),
        (lambda g, a, b: g.insert(a, lambda t: t + b), "depends on"),
        (lambda g, a, b: g.convert(a, ops.Add), "needs the operand b"),
        (lambda g, a, b: g.convert(a, ops.IsNaN), "cannot be replaced"),
        (lambda g, a, b: g.swap(a, a), "only two"),
        (lambda g, a, b: g.replace_producer(a.result, ops.Abs(a)), "use insert"),
        (lambda g, a, b: g.replace_producer(a.result, ops.Abs(b)), "depends on"),
    ],
)
def test_a_refused_edit_changes_nothing(edit, message):
    graph = graph_of("return y=Exp(Neg(%x))")
    before = str(graph)
    with pytest.raises(GraphError, match=message):
        edit(graph, *graph.operators)
    nom.verify(graph)
    assert str(graph) == before


def test_insert():
    graph = graph_of("%a = Neg(%x) return y=Add(%a, Abs(%a)), %a")
    negation, absolute, _ = graph.operators
    graph.insert(negation, ops.Relu, before=[absolute])
    assert value(graph) == [-1, 4]
    doubled = graph.insert(negation, lambda tensor: tensor * 2)
    assert value(graph) == [-2, 8]
    assert graph.tensor("a") is doubled


def test_swap():
    graph = graph_of("return y=Relu(Neg(%x))")
    negation, relu = graph.swap(*graph.operators)
    assert kinds(graph) == ["Relu", "Neg"]
    assert graph.operators == (relu, negation)
    assert value(graph) == [-1, 0]


def test_convert():
    graph = graph_of('return y=Add(%x, 3, activation="relu", name="n")')
    product = graph.convert(graph.operators[0], ops.Mul)
    assert (product.name, product.activation, value(graph)) == ("n", "relu", [3, 0])
    with pytest.raises(GraphError, match="fused activation"):
        graph.convert(product, ops.Pow)


def test_replace_producer_keeps_the_tensor():
    graph = graph_of("%a, %b = Split(%x, 0, [1, 1]) return y=Sub(%a, %b)")
    a = graph.tensor("a")
    graph.replace_producer(a, total := ops.ReduceSum(graph.inputs[0], [0], True))
    assert a.producer is total
    assert (kinds(graph), value(graph)) == (["Split", "ReduceSum", "Sub"], [1])


def test_side_effects_keep_their_order_through_edits():
    graph = graph_of("""
        %a = GenericOperator([%x], name="first") : f32[2]
        If(True, [], graph() { GenericOperator([], name="inside") return }, graph() { return }, name="second")
        GenericOperator([%x], name="third")
        return %a""")
    first, _, third = graph.operators
    graph.replace(first, first.replace(values=[-graph.inputs[0]]))
    graph.replace(third, third.replace(name="last"))
    graph.prune()
    assert [op.name for op in graph.copy().operators if op.name] == ["first", "second", "last"]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph))])
def test_copies_are_independent(duplicate):
    graph = graph_of("""
        %w = const f32[2] [1, 2]
        return y=If(True, [Add(%x, %w)], graph(%v: f32[2]) { return Neg(%v) }, graph(%v: f32[2]) { return %v }), %w""")
    twin = duplicate(graph)
    assert str(twin) == str(graph)
    body = twin.operators[-1].then_branch
    body.convert(body.operators[0], ops.Relu)
    assert (value(graph), value(twin)) == ([-2, 0], [2, 0])


def test_constants_are_immutable_lazy_and_shared():
    loads, array = [], np.ones(2, np.float32)
    graph = nom.Graph()
    graph.output(Const(lambda: loads.append(1) or array, type=nom.TensorType("f32", [2])) + Const(array))
    twin = graph.copy()
    assert not loads
    assert all(a.value is b.value for a, b in zip(graph.constants, twin.constants))
    array[0] = 5
    assert (loads, graph.constants[1].value[0]) == ([1], 1)
    with pytest.raises(ValueError, match="read-only"):
        graph.constants[1].value[0] = 2


def test_operators_cannot_be_edited_behind_the_graph():
    op = graph_of("return Softmax(%x)").operators[0]
    for name in ("x", "axis", "type"):
        with pytest.raises(AttributeError):
            setattr(op, name, None)


def test_rebuild_infers_afresh():
    graph = graph_of("return y=Reshape(Neg(%x), [-1, 1])", "%x: f32[n]")
    assert nom.rebuild(graph, input_types={"x": nom.TensorType("f32", [5])}).outputs[0].shape == (5, 1)


def test_the_verifier_sees_damage():
    graph = graph_of("return y=Exp(Neg(%x))")
    graph.outputs[0].type = nom.TensorType("f32", [3])
    assert not graph.operators[1].check_inputs_and_outputs()
    with pytest.raises(GraphError, match=r"not f32\[3\]"):
        nom.verify(graph)
    graph.operators[1].operands = graph.inputs
    with pytest.raises(GraphError, match="disagree"):
        nom.verify(graph)
