"""Which of onert's kernels go wrong when a size is 0 at run time."""

from __future__ import annotations

from nom import Graph, NeuralNetOperator, graph_pass, ops

from ...legalize.empty import MayBeZero, branch_around_empty
from .legality import judge


def _is_at_risk(op: NeuralNetOperator, may_be_zero: MayBeZero) -> bool:
    """Most are. A Slice writes past its result, even where the empty axis is not one that it cuts."""
    if isinstance(op, ops.Elementwise) and not isinstance(op, ops.SquaredDifference):
        return len({x.shape for x in op.inputs}) > 1  # a broadcast takes 0 for 1, and writes past its result
    return not isinstance(op, ops.Softmax) or op.is_quantized or op.rank <= 2  # the kernel for matrices stops


@graph_pass(scope="entries")
def skip_empty_on_onert(graph: Graph) -> int:
    """Run a kernel that gets tensors without elements wrong only when they have some."""
    return branch_around_empty(graph, judge, _is_at_risk)
