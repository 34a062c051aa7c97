import numpy as np
import pytest

import nom
from nom import ops
from nom.onert import IGraph
from nom.onert.train import (
    BuiltinKernelGenerator,
    ITrainableFunction,
    KernelGenerator,
    KernelGeneratorBase,
    TrainableExecutor,
    TrainableFnSequence,
    TrainableGraph,
    TrainableOperationVisitor,
    TrainingInfo,
)
from support.onnx_models import noise

X, Y = noise(4, 3), noise(4, 2)


def lowered(activation=ops.Relu, batch=4):
    graph = nom.Graph()
    x = graph.input("x", f"f32[{batch},3]")
    hidden = ops.FullyConnected(ops.Reshape(x, (batch, 3)), nom.Const(noise(5, 3), "w1"), nom.Const(noise(5), "b1"))
    hidden.result.name = "hidden"
    graph.output(ops.FullyConnected(activation(hidden), nom.Const(noise(2, 5), "w2")), "y")
    return nom.onert.lower(graph)


def names(tgraph, order):
    return [tgraph.operations[index].name for index in order]


def test_it_adds_a_target_and_a_loss_around_an_untouched_graph():
    graph = lowered()
    tgraph = TrainableGraph(graph)
    tgraph.verify()
    assert isinstance(tgraph, IGraph)
    assert (len(graph.inputs), len(graph.operations)) == (1, 4)
    assert tgraph.input_index("y_true") == 1
    assert tgraph.operands[tgraph.inputs[1]].shape == (4, 2)
    assert tgraph.operands[tgraph.losses[tgraph.output_index("y")]].shape == (1,)
    assert names(tgraph, tgraph.forward_order)[:: len(tgraph.operations) - 1] == ["Permute", "Loss"]


@pytest.mark.parametrize(
    ("choice", "weights", "steps"),
    [
        ({}, ["w1", "b1", "w2"], 4),
        ({"train_last": 1}, ["w2"], 2),
        ({"train_last": 0}, [], 0),
        ({"freeze": ["hidden"]}, ["w2"], 2),
        ({"freeze": ["w1", "w2"]}, ["b1"], 4),
    ],
)
def test_the_backward_order_ends_at_the_first_trained_weight(choice, weights, steps):
    tgraph = TrainableGraph(lowered(), **choice)
    assert (
        names(tgraph, tgraph.backward_order)
        == ["Loss", "FullyConnected", "ElementwiseActivation", "FullyConnected"][:steps]
    )
    assert not set(tgraph.inputs) & set(tgraph.backward_operands)
    TrainableExecutor(tgraph).step([X], [Y])
    pairs = zip(tgraph.graph.operands.values(), tgraph.trained_graph().operands.values())
    assert [old.name for old, new in pairs if old.is_constant and (old.value != new.value).any()] == weights


def test_an_unknown_name_is_refused():
    with pytest.raises(nom.ModelError, match="no weight or layer 'w3'"):
        TrainableGraph(lowered(), freeze=["w3"])


def test_the_batch_size_can_change():
    tgraph = TrainableGraph(lowered(batch=1))
    tgraph.change_shape(tgraph.inputs[0], (4, 3))
    assert TrainableExecutor(tgraph).step([X], [Y]) == TrainableExecutor(TrainableGraph(lowered())).step([X], [Y])


def test_the_builtin_generator_permutes_inputs():
    tgraph = TrainableGraph(lowered(), permutations={"x": (1, 0)})
    builtin, train = BuiltinKernelGenerator(tgraph), KernelGenerator(tgraph)
    for operation in tgraph.operations.values():
        assert builtin.supports(operation) == (operation.name == "Permute") != train.supports(operation)
    assert TrainableExecutor(tgraph).step([X.T], [Y]) == TrainableExecutor(TrainableGraph(lowered())).step([X], [Y])


def test_a_visitor_refuses_what_it_does_not_know():
    class Losses(TrainableOperationVisitor):
        def visit_Loss(self, operation):
            return operation.options["loss"]

    tgraph = TrainableGraph(lowered(), TrainingInfo(loss="cce"))
    first, *_, last = (tgraph.operations[index] for index in tgraph.forward_order)
    assert last.accept(Losses()) == "cce"
    with pytest.raises(nom.UnsupportedError, match="Permute"):
        first.accept(Losses())


class StraightThrough(ITrainableFunction):
    def __init__(self, tensors, operation):
        self.tensors, [self.x], [self.y] = tensors, operation.inputs, operation.outputs

    def forward(self, training):
        self.tensors.values[self.y] = np.round(self.tensors.values[self.x])

    def backward(self):
        self.tensors.accumulate(self.x, self.tensors.gradients[self.y])


class Rounding(KernelGeneratorBase):
    def generate(self, operation_index):
        function = self.visit(self.tgraph.operations[operation_index])
        return TrainableFnSequence([function], self.appliers(operation_index))

    def visit_ElementwiseUnary(self, operation):
        return StraightThrough(self.tgraph.tensors, operation)


def test_a_back_end_of_ones_own():
    tgraph = TrainableGraph(lowered(ops.Round))
    with pytest.raises(TypeError, match="abstract"):
        KernelGeneratorBase(tgraph)
    with pytest.raises(nom.UnsupportedError, match="no gradient for ROUND"):
        TrainableExecutor(tgraph)
    executor = TrainableExecutor(tgraph, [Rounding(tgraph)])
    executor.step([X], [Y], update_weights=False)
    error = np.round(X @ noise(5, 3).T + noise(5)) @ noise(2, 5).T - Y
    np.testing.assert_allclose(executor.gradients["w1"], (2 * error / error.size @ noise(2, 5)).T @ X, atol=1e-5)


def test_what_no_gradient_passes_through_needs_no_kernel():
    [y] = TrainableExecutor(TrainableGraph(lowered(ops.Round), train_last=1)).predict([X])
    np.testing.assert_allclose(y, np.round(X @ noise(5, 3).T + noise(5)) @ noise(2, 5).T, atol=1e-5)


def test_adam_has_onerts_constants():
    executor = TrainableExecutor(TrainableGraph(lowered(), TrainingInfo(optimizer="adam", learning_rate=0.1)))
    weight, mean, square = noise(2, 5).astype(float), 0, 0
    for step in (1, 2, 3):
        executor.step([X * step], [Y])
        gradient = executor.gradients["w2"].astype(float)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        weight -= 0.1 * np.sqrt(1 - 0.999**step) / (1 - 0.9**step) * mean / (np.sqrt(square) + 1e-7)
    np.testing.assert_allclose(executor.weights["w2"], weight, atol=1e-6)


def test_a_saturated_softmax_has_onerts_floor():
    graph = nom.Graph()
    graph.output(ops.Softmax(ops.FullyConnected(graph.input("x", "f32[1,1]"), np.float32([[200], [-200]]))))
    executor = TrainableExecutor(TrainableGraph(nom.onert.lower(graph), TrainingInfo(loss="cce")))
    assert executor.step([[[1]]], [[[0, 1]]]) == pytest.approx(46.0517, abs=1e-3)


def test_arrays_of_the_wrong_shape_are_refused():
    with pytest.raises(nom.ModelError, match=r"'y_true' has shape \[4, 2\], not \[4, 1\]"):
        TrainableExecutor(TrainableGraph(lowered())).step([X], [Y[:, :1]])
