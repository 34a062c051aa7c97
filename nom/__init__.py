"""nom rewrites neural-network graphs and exports them for onert and LiteRT.

Names load on first use, so that importing nom, or asking the command line for help, costs next to nothing.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nom import onert, ops
    from nom.errors import ExecutionError, GraphError, ModelError, NomError, RuleError, UnsupportedError
    from nom.formats import Format, convert, load, save
    from nom.ir.blocks import BasicBlock, Branch, ControlFlowGraph, Return
    from nom.ir.control_flow import If, NNPhi, While
    from nom.ir.fields import ABSENT, Operand, Operands, OptionalOperand, operator
    from nom.ir.generic import GenericOperator
    from nom.ir.graph import Graph
    from nom.ir.interpreter import evaluate, evaluate_operator
    from nom.ir.kinds import NNKind, NNLayout, Opcode, Trait, ValueKind, cast, dyn_cast, isa
    from nom.ir.module import Module, Signature
    from nom.ir.operator import NeuralNetOperator, Origin, Replacement
    from nom.ir.rebuild import rebuild
    from nom.ir.samples import sample_inputs
    from nom.ir.subgraph import Subgraph
    from nom.ir.text import parse
    from nom.ir.types import Array, DType, Quantization, TensorType
    from nom.ir.value import (
        Annotation,
        Const,
        Data,
        Instruction,
        NeuralNetData,
        Tensor,
        TensorLike,
        UnknownShape,
        Value,
        Variable,
    )
    from nom.ir.verifier import verify
    from nom.optimizer import optimize
    from nom.partitioning import Partition, partition
    from nom.plugins import register
    from nom.rewrite.explain import Explanation
    from nom.rewrite.matcher import Match
    from nom.rewrite.passes import Pass, Pipeline, Rewrite, graph_pass
    from nom.rewrite.pattern import about, each, optional
    from nom.rewrite.rule import Rule, require, rule
    from nom.rewrite.run import Run, notice
    from nom.rewrite.target import Target, TargetOptions, target
    from nom.training import Progress, Training, train
    from nom.view.diff import Diff
    from nom.view.picture import Picture

_SUBMODULES = ("onert", "ops", "testing")
_HOMES = {
    "nom.errors": "ExecutionError GraphError ModelError NomError RuleError UnsupportedError",
    "nom.formats": "Format convert load save",
    "nom.ir.blocks": "BasicBlock Branch ControlFlowGraph Return",
    "nom.ir.control_flow": "If NNPhi While",
    "nom.ir.fields": "ABSENT Operand Operands OptionalOperand operator",
    "nom.ir.generic": "GenericOperator",
    "nom.ir.graph": "Graph",
    "nom.ir.interpreter": "evaluate evaluate_operator",
    "nom.ir.kinds": "NNKind NNLayout Opcode Trait ValueKind cast dyn_cast isa",
    "nom.ir.module": "Module Signature",
    "nom.ir.operator": "NeuralNetOperator Origin Replacement",
    "nom.ir.rebuild": "rebuild",
    "nom.ir.samples": "sample_inputs",
    "nom.ir.subgraph": "Subgraph",
    "nom.ir.text": "parse",
    "nom.ir.types": "Array DType Quantization TensorType",
    "nom.ir.value": "Annotation Const Data Instruction NeuralNetData Tensor TensorLike UnknownShape Value Variable",
    "nom.ir.verifier": "verify",
    "nom.optimizer": "optimize",
    "nom.partitioning": "Partition partition",
    "nom.plugins": "register",
    "nom.rewrite.explain": "Explanation",
    "nom.rewrite.matcher": "Match",
    "nom.rewrite.passes": "Pass Pipeline Rewrite graph_pass",
    "nom.rewrite.pattern": "about each optional",
    "nom.rewrite.rule": "Rule require rule",
    "nom.rewrite.run": "Run notice",
    "nom.rewrite.target": "Target TargetOptions target",
    "nom.training": "Progress Training train",
    "nom.view.diff": "Diff",
    "nom.view.picture": "Picture",
}

__all__ = [
    "ABSENT",
    "Annotation",
    "Array",
    "BasicBlock",
    "Branch",
    "Const",
    "ControlFlowGraph",
    "DType",
    "Data",
    "Diff",
    "ExecutionError",
    "Explanation",
    "Format",
    "GenericOperator",
    "Graph",
    "GraphError",
    "If",
    "Instruction",
    "Match",
    "ModelError",
    "Module",
    "NNKind",
    "NNLayout",
    "NNPhi",
    "NeuralNetData",
    "NeuralNetOperator",
    "NomError",
    "Opcode",
    "Operand",
    "Operands",
    "OptionalOperand",
    "Origin",
    "Partition",
    "Pass",
    "Picture",
    "Pipeline",
    "Progress",
    "Quantization",
    "Replacement",
    "Return",
    "Rewrite",
    "Rule",
    "RuleError",
    "Run",
    "Signature",
    "Subgraph",
    "Target",
    "TargetOptions",
    "Tensor",
    "TensorLike",
    "TensorType",
    "Training",
    "Trait",
    "UnknownShape",
    "UnsupportedError",
    "Value",
    "ValueKind",
    "Variable",
    "While",
    "about",
    "cast",
    "convert",
    "dyn_cast",
    "each",
    "evaluate",
    "evaluate_operator",
    "graph_pass",
    "isa",
    "load",
    "notice",
    "onert",
    "operator",
    "ops",
    "optimize",
    "optional",
    "parse",
    "partition",
    "rebuild",
    "register",
    "require",
    "rule",
    "sample_inputs",
    "save",
    "target",
    "train",
    "verify",
]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return importlib.import_module(f"nom.{name}")
        for home, names in _HOMES.items():
            if name in names.split():
                importlib.import_module("nom.ops")  # `x + y` finds Add by its kind
                return globals().setdefault(name, getattr(importlib.import_module(home), name))
        raise AttributeError(f"module 'nom' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
