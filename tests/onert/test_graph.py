"""onert's IR by itself: indices, def and use, visitors, the verifier and shape changes."""

import numpy as np
import pytest

import nom
from nom import NNLayout, onert, ops
from nom.onert import Graph, IGraph, IOIndex, Operand, OperandIndex, Operation, OperationIndex, operations


def two_steps():
    """y = relu(x + x), with the operations in the wrong order."""
    graph = Graph()
    x, total, y = (graph.add_operand(Operand((2,), name=name)) for name in ("x", "total", "y"))
    graph.add_operation(Operation.create("RELU", [total], [y]))
    graph.add_operation(Operation.create("ADD", [x, x], [total], options_table="AddOptions"))
    graph.add_input(x)
    graph.add_output(y)
    return graph


def test_indices_of_different_types_differ():
    assert OperandIndex(1) == OperandIndex(1) == 1
    assert OperandIndex(1) != OperationIndex(1)
    assert OperationIndex(1) not in {OperandIndex(1): "operand"}
    assert OperandIndex(0).valid
    assert not OperandIndex.undefined().valid


def test_a_graph_is_an_igraph_with_ports_by_name():
    graph = two_steps()
    assert isinstance(graph, IGraph)
    assert (graph.input_index("x"), graph.output_index("y")) == (IOIndex(0), IOIndex(0))
    assert not graph.input_index("y").valid


def test_def_and_use_follow_the_operations():
    graph = two_steps()
    assert [(each.definition, each.uses) for each in graph.operands.values()] == [(-1, {1}), (1, {0}), (0, set())]
    assert graph.topological_order() == [1, 0]
    graph.verify()


def test_an_omitted_input_is_no_use():
    graph = nom.Graph()
    graph.output(ops.FullyConnected(graph.input("x", "f32[1,2]"), np.ones((3, 2), np.float32)))
    lowered = onert.lower(graph)
    assert not lowered.operations[0].inputs[2].valid
    lowered.verify()


@pytest.mark.parametrize(
    ("code", "cls"),
    [
        ("SUB", operations.BinaryArithmetic),
        ("MEAN", operations.Reduce),
        ("MAX_POOL_2D", operations.Pool2D),
        ("CUSTOM", operations.Custom),
        ("SVDF", onert.Builtin),
    ],
)
def test_a_code_picks_onert_s_class(code, cls):
    assert type(Operation.create(code, [], [])) is cls


def test_a_visitor_dispatches_by_class():
    class Namer(onert.OperationVisitor):
        def visit_BinaryArithmetic(self, operation):
            return operation.code

        def visit_default(self, operation):
            return "other"

    assert [Namer().visit(each) for each in two_steps().operations.values()] == ["other", "ADD"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda g: g.add_output(OperandIndex(9)), "an output is tensor 9"),
        (lambda g: g.add_operation(Operation.create("ABS", [OperandIndex(9)], [])), "refers to tensor 9"),
        (lambda g: g.add_operation(Operation.create("ABS", g.inputs, g.outputs)), "two operators write"),
        (lambda g: g.add_operation(Operation.create("ABS", g.outputs, g.inputs)), "cycle"),
        (lambda g: g.operands[0].uses.clear(), "def and uses"),
    ],
)
def test_the_verifier_names_the_fault(damage, message):
    graph = two_steps()
    with pytest.raises(nom.GraphError, match=message):  # noqa: PT012
        damage(graph)
        graph.verify()


def classifier():
    graph, ones = nom.Graph(), np.ones
    image = ops.Conv(graph.input("x", "f32[1,6,6,2]"), ones((3, 3, 3, 2), "f"), ones(3, "f"), layout=NNLayout.NHWC)
    graph.output(ops.FullyConnected(ops.Reshape(image, (1, 48)), ones((5, 48), "f")), "y")
    return graph


def test_a_new_batch_size_reaches_the_output():
    lowered = onert.lower(classifier())
    lowered.change_shape(lowered.inputs[0], (4, 6, 6, 2))
    lowered.verify()
    assert lowered.operands[lowered.outputs[0]].shape == (4, 5)
    assert (nom.evaluate(onert.lift(lowered), {"x": np.ones((4, 6, 6, 2))})["y"] == np.full((4, 5), 19 * 48)).all()


def test_a_shape_that_does_not_work_changes_nothing():
    lowered = onert.lower(classifier())
    before = [operand.shape for operand in lowered.operands.values()]
    with pytest.raises(nom.GraphError, match="RESHAPE"):
        lowered.change_shape(lowered.inputs[0], (1, 7, 7, 2))
    with pytest.raises(nom.GraphError, match="constant"):
        lowered.change_shape(lowered.operations[0].inputs[1], (1,))
    assert [operand.shape for operand in lowered.operands.values()] == before
