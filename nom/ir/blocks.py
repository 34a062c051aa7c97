"""Structured control flow seen as basic blocks."""

from __future__ import annotations

from collections.abc import Sequence

import attrs
import networkx

from nom.ir.control_flow import If, NNPhi, While
from nom.ir.graph import Graph
from nom.ir.kinds import Opcode
from nom.ir.value import Instruction, Tensor


@attrs.define(eq=False, getstate_setstate=False)
class Branch(Instruction):
    """Goes to its only target or, given a condition, to the first if that holds and else to the second."""

    opcode = Opcode.Branch
    targets: tuple[BasicBlock, ...]
    condition: Tensor | None = None


@attrs.define(eq=False, getstate_setstate=False)
class Return(Instruction):
    """Ends the last block, with the graph's outputs."""

    opcode = Opcode.Return
    values: tuple[Tensor, ...]


@attrs.define(eq=False, repr=False)
class BasicBlock:
    """Any NNPhi, then operators, then one Branch or Return. A phi has a value for each predecessor, in order."""

    name: str
    instructions: list[Instruction] = attrs.Factory(list)
    predecessors: list[BasicBlock] = attrs.Factory(list)

    @property
    def terminator(self) -> Instruction:
        return self.instructions[-1]

    def __repr__(self) -> str:
        return f"<BasicBlock {self.name}>"


class ControlFlowGraph:
    """A snapshot of a graph as basic blocks. `nx` is a networkx.DiGraph of them, with a cycle for each loop.

    The operators and tensors are the graph's own. Phis stand where If and While pass values: their results are the
    inputs of the bodies and the results of the If or While.
    """

    def __init__(self, graph: Graph) -> None:
        self.nx: networkx.DiGraph[BasicBlock] = networkx.DiGraph()
        self.entry = self._block("entry")
        self.exit = self._fill(self.entry, graph)
        self.exit.instructions.append(Return(graph.outputs))
        networkx.freeze(self.nx)

    @property
    def blocks(self) -> list[BasicBlock]:
        return list(self.nx)

    def _block(self, role: str) -> BasicBlock:
        self.nx.add_node(block := BasicBlock(f"{role}{len(self.nx) or ''}"))
        return block

    def _branch(self, source: BasicBlock, *targets: BasicBlock, condition: Tensor | None = None) -> None:
        source.instructions.append(Branch(targets, condition))
        for target in targets:
            target.predecessors.append(source)
            self.nx.add_edge(source, target)

    def _receive(self, role: str, receivers: Sequence[Tensor], *sources: Sequence[Tensor]) -> BasicBlock:
        block = self._block(role)
        for receiver, *values in zip(receivers, *sources):
            block.instructions.append(phi := NNPhi(values))
            phi.results = (receiver,)
        return block

    def _fill(self, block: BasicBlock, graph: Graph) -> BasicBlock:
        """Lay a graph out from this block on. Returns the block in which it ends."""
        for op in graph.operators:
            if isinstance(op, If):
                starts = [self._receive(role, arm.inputs, op.values) for role, arm in zip(("then", "else"), op.regions)]
                self._branch(block, *starts, condition=op.condition)
                ends = [self._fill(start, arm) for start, arm in zip(starts, op.regions)]
                block = self._receive("join", op.results, op.then_branch.outputs, op.else_branch.outputs)
                for end in ends:
                    self._branch(end, block)
            elif isinstance(op, While):
                state = op.condition.inputs
                self._branch(block, header := self._receive("header", state, op.values, op.body.outputs))
                test = self._fill(header, op.condition)
                self._branch(self._fill(body := self._receive("body", op.body.inputs, state), op.body), header)
                block = self._receive("after", op.results, state)
                self._branch(test, body, block, condition=op.condition.outputs[0])
            else:
                block.instructions.append(op)
        return block
