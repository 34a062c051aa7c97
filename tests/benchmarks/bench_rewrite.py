"""The rewrite driver beside xDSL's greedy one, in CPU time per operator. Needs `pip install xdsl`.

The graph is a residual chain of element-wise operators. Three rules remove a third of them, and 100 never match.
"""

import gc
import itertools
import pickle
import statistics
import sys
import time

from xdsl.dialects.builtin import ModuleOp, TensorType, f32
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Region
from xdsl.irdl import IRDLOperation, irdl_op_definition, result_def, traits_def, var_operand_def
from xdsl.pattern_rewriter import GreedyRewritePatternApplier, PatternRewriteWalker, RewritePattern
from xdsl.traits import Pure

import nom
from nom import ops

SMALL, LARGE, BLOCK, REMOVED = 12_000, 120_000, 12, 4
OUTER = ["Tanh", "Sigmoid", "Exp", "Relu", "Neg", "Sin", "Cos", "Abs", "Sqrt", "Log"]
INNER = ["Floor", "Ceil", "Round", "Erf", "Tan", "Sinh", "Cosh", "Asin", "Acos", "Atan"]


def chain(x, make, size):
    for _ in range(size // BLOCK):
        y = make("Relu", make("Relu", make("Neg", make("Neg", make("Tanh", x)))))
        y = make("Mul", make("Identity", make("Sin", y)), make("Sigmoid", x))
        x = make("Add", make("Cos", make("Exp", y)), x)
    return x


def nom_graph(size):
    graph = nom.Graph()
    graph.output(chain(graph.input("x", "f32[1,8]"), lambda name, *xs: getattr(ops, name)(*xs), size), "y")
    return graph


def nom_pipeline():
    def never(outer, inner):
        return nom.rule(lambda x: getattr(ops, outer)(getattr(ops, inner)(x)), name=outer + inner)(lambda x: x)

    rules = [
        nom.rule(lambda x: ops.Neg(ops.Neg(x)), name="negations")(lambda x: x),
        nom.rule(lambda x: ops.Relu(ops.Relu(x)), name="relus")(lambda x: ops.Relu(x)),
        nom.rule(lambda x: ops.Identity(x), name="identity")(lambda x: x),
    ]
    return nom.Pipeline(nom.Rewrite(*rules, *itertools.starmap(never, itertools.product(OUTER, INNER))))


def xdsl_class(name):
    fields = {"name": f"bench.{name.lower()}", "xs": var_operand_def(), "y": result_def(), "traits": traits_def(Pure())}
    return irdl_op_definition(type(name, (IRDLOperation,), fields))


XDSL = {name: xdsl_class(name) for name in [*OUTER, *INNER, "Identity", "Add", "Mul"]}
TYPE = TensorType(f32, [1, 8])


class Collapse(RewritePattern):
    """outer(inner(x)), or outer(x), becomes x or a new outer(x)."""

    def __init__(self, outer, inner=None, keeps=False):
        self.outer, self.inner, self.keeps = XDSL[outer], XDSL.get(inner), keeps

    def match_and_rewrite(self, op, rewriter):
        if not isinstance(op, self.outer):
            return
        source = op.operands[0].owner if self.inner else op
        if self.inner and not (isinstance(source, self.inner) and source.y.has_one_use()):
            return
        if self.keeps:
            rewriter.replace(op, self.outer.create(operands=[source.operands[0]], result_types=[TYPE]))
        else:
            rewriter.replace(op, [], [source.operands[0]])
        if self.inner:
            rewriter.erase(source)


def time_xdsl(size, idle_rules):
    block = Block(arg_types=[TYPE])

    def make(name, *operands):
        block.add_op(op := XDSL[name].create(operands=operands, result_types=[TYPE]))
        return op.y

    block.add_op(ReturnOp(chain(block.args[0], make, size)))
    module = ModuleOp([FuncOp("main", ([TYPE], [TYPE]), Region(block))])
    patterns = [Collapse("Neg", "Neg"), Collapse("Relu", "Relu", keeps=True), Collapse("Identity")]
    patterns += [Collapse(*pair) for pair in itertools.product(OUTER, INNER)][:idle_rules]
    seconds, _ = timed(PatternRewriteWalker(GreedyRewritePatternApplier(patterns)).rewrite_module, module)
    assert len(block.ops) - 1 == size // BLOCK * (BLOCK - REMOVED)
    return seconds / size


def time_nom(graph):
    size = len(graph.operators)
    seconds, run = timed(nom_pipeline(), graph)
    assert len(run.result.operators) == size // BLOCK * (BLOCK - REMOVED)
    return seconds / size


def timed(function, *arguments):
    gc.collect()
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def main():
    graph = nom_graph(SMALL)
    rounds = [(time_nom(graph), time_xdsl(SMALL, 100), time_xdsl(SMALL, 0)) for _ in range(11)]
    small, peer, bare_peer = map(statistics.median, zip(*rounds))
    ratio = statistics.median(ours / theirs for ours, theirs, _ in rounds)  # neighbours in time share the noise
    print(f"{SMALL:,} operators: nom {small * 1e6:.1f} us each, xDSL {peer * 1e6:.1f}; ratio {ratio:.2f}")
    print(f"  xDSL without the 100 idle rules: {bare_peer * 1e6:.1f} us")
    building, graph = timed(nom_graph, LARGE)
    large = statistics.median(time_nom(graph) for _ in range(3))
    print(f"{LARGE:,} operators: nom {large * 1e6:.1f} us each; {large / small:.2f} times that at {SMALL:,}")
    printing, text = timed(str, graph)
    print(f"  build {building:.1f} s, print {printing:.1f} s", end="")
    for name, make in [
        ("copy", graph.copy),
        ("pickle and unpickle", lambda: pickle.loads(pickle.dumps(graph))),
        ("parse", lambda: nom.parse(text)),
    ]:
        seconds, twin = timed(make)
        assert str(twin) == text
        print(f", {name} {seconds:.1f} s", end="")
    print()
    return int(ratio > 1 or large > 1.5 * small)


if __name__ == "__main__":
    sys.exit(main())
