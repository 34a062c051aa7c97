import networkx as nx
import pytest

import nom
from nom import ops

COLLATZ = """graph(%n: i32[]) {
  %last, %steps = While([%n, 0],
    graph(%n: i32[], %k: i32[]) { return Greater(%n, 1) },
    graph(%n: i32[], %k: i32[]) {
      %next = If(Equal(Mod(%n, 2), 0), [%n],
        graph(%v: i32[]) { return Div(%v, 2) },
        graph(%v: i32[]) { return Neg(Neg(Add(Mul(%v, 3), 1))) })
      return %next, Add(%k, 1)
    })
  return %steps
}"""


def run_blocks(view, values):
    """An interpreter that knows only blocks, phis and terminators."""

    def read(tensor):
        return tensor.value if isinstance(tensor, nom.Const) else values[tensor]

    previous, block = None, view.entry
    while True:
        phis = [op for op in block.instructions if nom.isa(op, nom.NNPhi)]
        values.update({phi.result: read(phi.values[block.predecessors.index(previous)]) for phi in phis})
        for op in block.instructions[len(phis) : -1]:
            values[op.result] = op.evaluate(*map(read, op.operands))
        end = block.terminator
        if nom.isa(end, nom.Return):
            return [*map(read, end.values)]
        previous, block = block, end.targets[int(end.condition is not None and not read(end.condition))]


@pytest.mark.parametrize(("n", "steps"), [(1, 0), (6, 8), (27, 111)])
def test_blocks_compute_what_the_graph_does(n, steps):
    graph = nom.parse(COLLATZ)
    assert nom.evaluate(graph, {"n": n})["steps"] == steps
    assert run_blocks(nom.ControlFlowGraph(graph), {graph.inputs[0]: nom.DType.i32.numpy.type(n)}) == [steps]
    nom.verify(graph)


def test_analyses_through_networkx():
    view = nom.ControlFlowGraph(nom.parse(COLLATZ))
    entry, header, body, then, otherwise, join, after = view.blocks
    assert (view.entry, view.exit) == (entry, after)
    assert all(
        [op.is_terminator for op in b.instructions] == [0] * (len(b.instructions) - 1) + [1] for b in view.blocks
    )
    assert {header, body, then, otherwise, join} in list(nx.strongly_connected_components(view.nx))
    assert nx.immediate_dominators(view.nx, entry)[join] is body
    frontiers = nx.dominance_frontiers(view.nx, entry)
    assert (frontiers[then], frontiers[join]) == ({join}, {header})


def test_passes_reach_into_bodies():
    run = nom.Rewrite(nom.rule(lambda x: -ops.Neg(x), name="twice")(lambda x: x))(nom.parse(COLLATZ), check="numeric")
    assert run.hits == {"twice": 1}
    assert "Neg" in str(run.source)
    assert "Neg" not in str(run.result)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Greater(%n, 1)", "%n", "one bool"),
        ("return %next, Add(%k, 1)", "return %next", "expected 2 values"),
        ("Div(%v, 2)", "Cast(%v, f32)", "else branch"),
        ("Div(%v, 2)", "%k", "not defined"),
    ],
)
def test_bodies_must_fit(old, new, message):
    with pytest.raises(nom.ModelError, match=message):
        nom.parse(COLLATZ.replace(old, new))
