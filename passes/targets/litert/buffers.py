"""Ways around the faults in how LiteRT plans buffers, and shares them between tensors."""

from __future__ import annotations

import numpy as np

from nom import Graph, Module, NeuralNetOperator, Pipeline, Tensor, graph_pass, inherit, onert, ops
from nom.analysis import Dependence, dependence, may_be_empty

from ...legalize.branches import (
    copy_of,
    defer_planning,
    demands_sizes,
    enter_only_to_iterate,
    new_input,
    sized_at_run_time,
)
from .legality import judge

_VIEWS = {"RESHAPE", "SQUEEZE", "EXPAND_DIMS", "BITCAST"}  # their result may be the buffer of their operand
_OVERWRITE = {"ADD", "SUB", "MUL", "DIV", "SOFTMAX", "DYNAMIC_UPDATE_SLICE"}  # and these may write theirs there
_MAY_BE_VIEW = ops.Reshape | ops.DynamicReshape | ops.Squeeze | ops.SqueezeAll | ops.Unsqueeze | ops.Reinterpret
_MAY_OVERWRITE = ops.BinaryArithmetic | ops.Softmax | ops.DynamicUpdateSlice
_BYTES_NEVER_OVERWRITTEN = 4


def _is_view(op: NeuralNetOperator | None) -> bool:
    return isinstance(op, _MAY_BE_VIEW) or (isinstance(op, ops.GenericOperator) and onert.code_for(op) in _VIEWS)


def _overwrites(op: NeuralNetOperator | None) -> bool:
    is_generic = isinstance(op, ops.GenericOperator)
    return isinstance(op, _MAY_OVERWRITE) or (op is not None and is_generic and onert.code_for(op) in _OVERWRITE)


def _has_one_use(x: Tensor) -> bool:
    return not x.is_output and sum(reader.operands.count(x) for reader in x.consumers) == 1


@graph_pass
def copy_shared_views(graph: Graph) -> int:
    """Copy a view that LiteRT would overwrite while another operator still needs the buffer.

    It counts the readers of the view and of the buffer's first owner, but not those of the tensors in between.
    """
    copies = 0
    shared: set[Tensor] = set()  # views of a tensor that has further readers, and is not the buffer's first owner
    for op in graph.operators:
        if _is_view(op):
            x = op.inputs[0]
            is_borrowed = not x.is_output and (_is_view(x.producer) or _overwrites(x.producer))
            if x in shared or (is_borrowed and not _has_one_use(x)):
                shared.add(op.results[0])
        elif _overwrites(op):
            for slot, x in enumerate(op.inputs[:2]):
                if x in shared and _has_one_use(x) and _may_fill(x, op.results[0]):
                    made = _in_new_buffer(x)
                    graph.set_operand(op, slot, made[-1])
                    inherit(made, [op], "copy_shared_views")
                    copies += 1
    return copies


def _may_fill(x: Tensor, result: Tensor) -> bool:
    if x.type.size is not None and x.type.size * x.dtype.numpy.itemsize <= _BYTES_NEVER_OVERWRITTEN:
        return False
    return None in (x.type.size, result.type.size) or x.type.size == result.type.size


def _in_new_buffer(x: Tensor) -> list[NeuralNetOperator]:
    """The operators of a copy, the last giving it. Concat takes no scalar."""
    if x.type.shape != ():
        return [ops.Concat([x], 0)]
    return [row := ops.Reshape(x, (1,)), copy := ops.Concat([row], 0), ops.Reshape(copy, ())]


@graph_pass
def copy_squared_transposes(graph: Graph) -> int:
    """Copy a Transpose that is both operands of a MatMul. XNNPACK reorders it to suit the second alone."""
    squares = [op for op in graph.operators_of(ops.MatMul) if op.a is op.b and isinstance(op.a.producer, ops.Transpose)]
    for op in squares:
        graph.set_operand(op, 0, copy := ops.Concat([op.a], 0))
        inherit([copy], [op], "copy_squared_transposes")
    return len(squares)


@graph_pass
def separate_body_results(graph: Graph) -> int:
    """Give each result of a body a tensor of its own.

    LiteRT writes a branch's result straight to one output of the If. A loop's results overwrite its inputs in turn.
    """
    copies = 0
    for op in graph.operators:
        bodies = op.regions if isinstance(op, ops.If) else [op.body] if isinstance(op, ops.While) else ()
        for body in bodies:
            seen: set[Tensor] = set()
            places = {x: place for place, x in enumerate(body.inputs)}
            for place, x in enumerate(body.outputs):
                is_moved = isinstance(op, ops.While) and places.get(x, place) != place
                if is_moved or (x in seen and x.producer):
                    body.set_output(place, copy_of(x))
                    copies += 1
                seen.add(x)
    return copies


def _may_step_through_zero(first: Tensor, before: Tensor, after: Tensor) -> bool:
    if not before.type.shape or not after.type.shape or before.shape == after.shape:
        return False
    growth = after.shape[0] - before.shape[0]
    may_shrink = (growth if isinstance(growth, int) else growth.bounds[0]) < 0
    return growth != 0 and (may_shrink or may_be_empty(first, named_sizes_from=1))


def _misplanned_results(op: ops.If | ops.While) -> list[tuple[Graph, int]]:
    if isinstance(op, ops.While):
        steps = enumerate(zip(op.values, op.body.inputs, op.body.outputs))
        return [(op.body, place) for place, step in steps if _may_step_through_zero(*step)]
    results = ((branch, place, x) for branch in op.regions for place, x in enumerate(branch.outputs))
    made = ((branch, place, x) for branch, place, x in results if x.producer)
    return [(branch, place) for branch, place, x in made if dependence(x) is not Dependence.DATA or may_be_empty(x)]


@graph_pass
def open_body_results(graph: Graph) -> int:
    """Size a body's result at run time where LiteRT's plan for it is wrong. It then copies all results out.

    It computes a result of constants or sizes before it knows where a branch's results go, loses track of one that
    was empty on an earlier run, and takes a loop's step between 0 and 1 rows for no change.
    """
    opened = 0
    for op in graph.operators:
        if isinstance(op, ops.If | ops.While) and (misplanned := _misplanned_results(op)):
            zeros = {region: new_input(region, "i32[1]") for region in op.regions}  # whose value LiteRT cannot see
            body, place = misplanned[0]
            body.set_output(place, sized_at_run_time(body.outputs[place], zeros[body]))
            if isinstance(op, ops.While):
                body.output(zeros[body])
            wider = op.replace(values=[*op.values, np.zeros(1, np.int32)], type=None)
            inherit([wider], [op], "open_body_results")
            graph.replace(op, wider.results[: len(op.results)])
            opened += 1
    return opened


@graph_pass(scope="module")
def guard_demanding_loops(module: Module) -> int:
    """Enter a While only if it will iterate, where its body is not valid for all sizes. LiteRT plans it regardless."""
    return enter_only_to_iterate(module, demands_sizes)


@graph_pass
def plan_branches_late_on_litert(graph: Graph) -> int:
    """Hide open sizes from a branch until it is taken."""
    return defer_planning(graph, judge, passes_sizes=True)


protect_buffers = Pipeline(
    guard_demanding_loops,
    plan_branches_late_on_litert,
    open_body_results,
    separate_body_results,
    copy_shared_views,
    copy_squared_transposes,
)
