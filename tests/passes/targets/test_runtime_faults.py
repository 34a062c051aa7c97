"""Buffers that a runtime shares, and sizes that it keeps or gets wrong at 0: several runs through one session."""

import contextlib

import numpy as np
import pytest

import nom
from nom import NNLayout, Quantization, TensorType, ops
from nom.formats import circle
from support.litert_runs import run_on_litert
from support.onert_runs import run_on_onert

RUNTIMES = {
    "onert": ("onert", ".circle", run_on_onert),
    "litert": ("litert", ".tflite", run_on_litert),
    "xnnpack": ("litert", ".tflite", lambda path, feeds: run_on_litert(path, feeds, "AUTO")),
}


def feeds_for(graph, sizes):
    """`n` has each size in turn, and `m` is 1 but for the second run. An integer input is one less than `n`."""
    rng, feeds = np.random.default_rng(0), []
    for run, n in enumerate(sizes):
        shapes = [[{"n": n, "m": 3 if run == 1 else 1}.get(size, size) for size in x.shape] for x in graph.inputs]
        arrays = [
            rng.uniform(-2, 2, s) if x.dtype.is_float else np.full(s, n - 1) for x, s in zip(graph.inputs, shapes)
        ]
        feeds.append([np.asarray(array, x.dtype.numpy) for x, array in zip(graph.inputs, arrays)])
    return feeds


def agrees(graph, written, runtime, folder, sizes=(1, 3, 2, 1), tolerance=1e-4):
    _, suffix, run = RUNTIMES[runtime]
    nom.save(written, path := folder / f"model{suffix}")
    feeds = feeds_for(graph, sizes)
    for feed, outputs in zip(feeds, run(path, feeds), strict=True):
        expected = nom.evaluate(graph, {x.name: array for x, array in zip(graph.inputs, feed)}).values()
        for got, want in zip(outputs, expected, strict=True):
            if got.shape != want.shape or not np.allclose(got, want, rtol=0, atol=tolerance):
                return False
    return True


def body(inputs, text):
    return f"graph({inputs}) {{ {text} }}"


def loop(state, start, text):
    inputs = f"%i: i32[], %k: i32[], {state}"
    test, step = body(inputs, "return Less(%i, %k)"), body(inputs, f"return Add(%i, 1), %k, {text}")
    return f"While([0, %k, {start}], {test}, {step})"


def branch(inputs, values, then, otherwise, condition="Greater(%k, 0)"):
    return f"If({condition}, [{values}], {body(inputs, then)}, {body(inputs, otherwise)})"


TAIL = "%t = Slice(%x, [[1, None, 1], [0, None, 1]])"
FIRST = "%t = DynamicSlice(%x, %from, Concat([Reshape(%k, [1]), %all], 0))"
CUT = f"graph(%x: f32[3,2], %k: i32[]) {{ %from = const i32[2] 0 %all = const i32[1] -1 {FIRST} return %s }}".replace
# The runtimes that get each wrong as it stands, and the model.
FAULTS = {
    "a slice beyond the end": ("onert", f"graph(%x: f32[n,2]) {{ {TAIL} return Concat([%t, %x], 0) }}"),
    "a slice of nothing": (
        "xnnpack",
        "graph(%x: f32[n,2]) { return Concat([Slice(%x, [[0, 0, 1], [0, None, 1]]), %x], 0) }",
    ),
    "a broadcast against nothing": ("onert", CUT("%s", "Add(%t, 1.0)")),
    "a comparison against nothing": ("onert", CUT("%s", "Less(%t, 1.0)")),
    "a choice against nothing": ("onert", CUT("%s", "Where(Less(%t, %t), %t, 1.0)")),
    "a sum of nothing": ("onert", CUT("%s", "ReduceSum(%t, [0])")),
    "a maximum of nothing": ("onert litert", CUT("%s", "ReduceMax(%t, [0])")),
    "a product over nothing": ("xnnpack", CUT("%s", "MatMul(%t, %t, True, False)")),
    "a softmax of nothing": ("xnnpack", CUT("%s", "Softmax(Transpose(%t, [1, 0]))")),
    "a mirror of nothing": ("litert", CUT("%s", 'Pad(%t, [[0, 0], [1, 0]], "reflect")')),
    "a broadcast of rows of nothing": ("litert", CUT("%s", "Add(Stack([%t, %t], 0), %t)")),
    "a convolution of no images": (
        "",  # XNNPACK gives it a size from memory that it has not set
        CUT(
            "return %s",
            "%w = const f32[2,1,2,1] 1.5 %b = const f32[2] 1.0 "
            "return Conv(Reshape(%t, [-1, 1, 2, 1]), %w, %b, layout=NHWC)",
        ),
    ),
    "a range of nothing": ("onert litert", "graph(%k: i32[]) { %one = const i32[] 1 return Range(%one, %k, %one) }"),
    "a broadcast that changes unseen": ("onert", "graph(%x: f32[3,2], %y: f32[m,2]) { return Tanh(Add(%x, %y)) }"),
    "a branch that is not for these sizes": (
        "onert litert",
        "graph(%x: f32[n], %k: i32[]) { return "
        + branch("%v: f32[n]", "%x", "return Reshape(%v, [2, -1])", "return Reshape(%v, [1, -1])", "Equal(%k, 1)")
        + " }",
    ),
    "an open result that is not read": (
        "",  # onert overruns a buffer, which does not always show
        "graph(%x: f32[2], %k: i32[]) { return "
        + branch(
            "%v: f32[2], %k: i32[]",
            "%x, %k",
            "%a, %b = "
            + branch("%w: f32[2]", "%v", "return Tile(%w, [2]), Neg(%w)", "return Abs(%w), Sin(%w)", "Equal(%k, 1)")
            + " return %b",
            "return Cos(%v)",
        )
        + " }",
    ),
    "one result twice": (
        "litert",
        "graph(%x: f32[4], %k: i32[]) { %a, %b = "
        + branch("%v: f32[4]", "%x", "%t = Tanh(%v) return a=%t, b=%t", "return Neg(%v), Abs(%v)")
        + " return %a, %b }",
    ),
    "a size as a result": (
        "litert",
        "graph(%x: f32[n], %k: i32[]) { return "
        + branch("%v: f32[n]", "%x", "return Shape(%v)", "return Neg(Shape(%v))")
        + " }",
    ),
    "a result of constants that is too large to fold": (
        "litert",
        "graph(%x: f32[3000,2], %k: i32[]) { return "
        + branch("%v: f32[3000,2]", "%x", "%c = const f32[1,2] [[1, 2]] return Tile(%c, [3000, 1])", "return Neg(%v)")
        + " }",
    ),
    "constants of both a kernel and a branch": (
        "onert",
        "graph(%x: f32[2], %k: i32[]) { %c = const f32[2] [1, 2] %d = const f32[2] [30, 40] "
        "return Mul(Add(%x, %c), %d), "
        + branch("%p: f32[2], %q: f32[2]", "%c, %d", "return Sub(%p, %q)", "return Add(%p, %q)")
        + " }",
    ),
    "state that changes places": (
        "litert",
        "graph(%x: f32[2], %y: f32[2], %k: i32[]) { %i, %j, %p, %q = "
        + loop("%a: f32[2], %b: f32[2]", "%x, %y", "Add(%a, %b), %a")
        + " return %p, %q }",
    ),
    "a loop that is not for these sizes": (
        "onert litert",
        "graph(%x: f32[n], %j: i32[]) { %k = Mod(%j, 2) %i, %l, %p = "
        + loop("%a: f32[n]", "%x", "Add(%a, ReduceSum(Reshape(%a, [2, -1]), [0, 1]))")
        + " return %p }",
    ),
    "state that starts without rows": (
        "litert",
        "graph(%x: f32[1,2], %k: i32[]) { %none = const f32[0,2] [] %i, %j, %p, %q = "
        + loop("%a: f32[?,2], %b: f32[1,2]", "%none, %x", "Concat([%a, %b], 0), %b")
        + " return %p }",
    ),
    "a view that is overwritten": (
        "litert",
        """graph(%x: f32[2,4], %y: f32[8]) { %h = Add(Tanh(%x), %x)
        return Add(Reshape(Mul(Reshape(%h, [8]), %y), [2, 4]), %h) }""",
    ),
    **{
        f"a view of one i64[{shape}] that is overwritten": (
            "litert",
            f"""graph(%x: i64[1], %y: i64[{shape}]) {{ %h = Add(Neg(%x), 5)
            return Add(Reshape(Mul(Reshape(%h, [{shape}]), Add(%y, 2)), [1]), %h) }}""",
        )
        for shape in ("1,1", "")
    },
    "a square of a transpose": (
        "xnnpack",
        "graph(%x: f32[3,3,3]) { %t = Transpose(%x, [1, 0, 2]) return MatMul(%t, %t) }",
    ),
    "padding for uneven strides": (
        "onert",
        """graph(%x: f32[n,4,4,1]) { %w = const f32[1,3,1,1] 1.5 %b = const f32[1] 0.0
        return Conv(%x, %w, %b, pads="same", strides=[1, 2], dilations=[2, 2], layout=NHWC) }""",
    ),
    **{
        f"an image of {size} as large as its kernel": (
            "onert",  # and LiteRT, with several threads
            f"""graph(%x: f32[1,{size},2,1]) {{ %w = const f32[1,2,2,1] 1.5 %b = const f32[1] 0.0
            return Conv(%x, %w, %b, pads=[[0, 1], [0, 1]], layout=NHWC) }}""",
        )
        for size in ("2", "n")
    },
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_runtime_still_has_the_fault_and_both_targets_avoid_it(name, tmp_path):
    faulty, graph = FAULTS[name][0].split(), nom.parse(FAULTS[name][1])
    for runtime in faulty:
        with contextlib.suppress(nom.ExecutionError):
            assert not agrees(graph, graph, runtime, tmp_path), runtime
    results = {
        target: nom.optimize(graph, target, passes=[], check="structure").result for target in ("onert", "litert")
    }
    for runtime, (target, _, _) in RUNTIMES.items():
        assert agrees(graph, results[target], runtime, tmp_path), runtime


@pytest.mark.parametrize("target", ["onert", "litert"])
def test_a_model_that_is_not_at_risk_pays_nothing(target):
    graph = nom.parse("""graph(%x: f32[n,h,h,2], %y: f32[n,1]) { %w = const f32[2,3,3,2] 0.5 %b = const f32[2] 0.0
      %c = MaxPool(Conv(%x, %w, %b, layout=NHWC), [2, 2], strides=[2, 2], layout=NHWC)
      %s = Slice(%c, [[0, None, 1], [0, None, 2], [-1, None, 1], [0, None, 1]])
      return Softmax(Mul(ReduceMax(Add(%s, 1.0), [1, 2], True), Reshape(%y, [-1, 1, 1, 1]))) }""")
    result = nom.optimize(graph, target, passes=[]).result
    assert not result.operators_of(ops.If) + result.operators_of(ops.DynamicReshape)


@pytest.mark.parametrize("runtime", ["litert", "xnnpack"])
def test_litert_takes_an_empty_cache_and_stops_where_it_would_crash(runtime, tmp_path):
    graph = nom.parse("graph(%past: f32[2,p], %new: f32[2,s]) { return Softmax(Concat([%past, %new], 1)) }")
    nom.save(nom.optimize(graph, "litert").result, path := tmp_path / "model.tflite")
    run, (none, one) = RUNTIMES[runtime][2], (np.zeros((2, size), np.float32) for size in (0, 1))
    assert run(path, [[none, one]])[0][0].tolist() == [[1], [1]]
    with pytest.raises(nom.ExecutionError, match="RANGE"):
        run(path, [[none, none]])


@pytest.mark.parametrize(
    "use", ["Mul(ReduceSum(%t, [0, 1, 2]), %t)", f"Slice(Neg(%t), {[[0, 1, 1]] + [[0, None, 1]] * 3})"]
)
def test_onert_never_broadcasts_or_slices_rows_of_nothing(use, tmp_path):
    """It writes past the result, which crashes only now and then."""
    graph = nom.parse(f"""graph(%x: f32[2,3,2,n]) {{ %t = Slice(%x, {[[0, None, 1]] * 3 + [[1, None, 1]]})
      return {use} }}""")
    result = nom.optimize(graph, passes=[]).result
    assert isinstance(result.outputs[0].producer, ops.If)
    assert agrees(graph, result, "onert", tmp_path)


def test_onert_stops_at_an_input_without_elements(tmp_path):
    nom.save(nom.optimize(nom.parse("graph(%x: f32[n]) { return Add(%x, 1.0) }")).result, path := tmp_path / "m.circle")
    with pytest.raises(nom.ExecutionError, match="dim must be positive"):
        run_on_onert(path, [[np.zeros(0, np.float32)]])


def quantized_weight(dtype, *shape):
    stored = np.random.default_rng(0).integers(0, 100, shape).astype(nom.DType(dtype).numpy)
    return nom.Const(stored, type=TensorType(dtype, shape, quantization=Quantization(0.002, 9 * (dtype == "u8"))))


def in_bytes(x, layer):
    stored = TensorType("u8", quantization=Quantization(0.04, 128))
    bias = nom.Const(np.zeros(2, np.int32), type=TensorType("i32", [2], quantization=Quantization(0.04 * 0.002)))
    return ops.Dequantize(layer(ops.Quantize(x, type=stored), bias, stored))


def layer_over(type, make):
    graph = nom.Graph()
    graph.output(make(graph.input("x", type)))
    return graph


GROWING = {
    "hybrid": ("f32[n,16]", lambda x: ops.FullyConnected(x, quantized_weight("i8", 2, 16))),
    "u8": (
        "f32[n,4,4,1]",
        lambda x: in_bytes(
            x, lambda q, b, t: ops.Conv(q, quantized_weight("u8", 2, 3, 3, 1), b, layout=NNLayout.NHWC, type=t)
        ),
    ),
}


@pytest.mark.parametrize("name", GROWING)
def test_a_quantised_layer_takes_more_rows_than_at_first(name, tmp_path):
    graph = layer_over(*GROWING[name])
    assert agrees(graph, nom.optimize(graph).result, "onert", tmp_path, (1, 3000, 2), 0.05)


CLIPPED = {
    "f32": lambda x, **fused: ops.FullyConnected(x, np.full((2, 16), 0.3, np.float32), **fused),
    "hybrid": lambda x, **fused: ops.FullyConnected(x, quantized_weight("i8", 2, 16), **fused),
    "u8": lambda x, **fused: in_bytes(
        x, lambda q, b, t: ops.FullyConnected(q, quantized_weight("u8", 2, 16), b, type=t, **fused)
    ),
}


@pytest.mark.parametrize("name", CLIPPED)
@pytest.mark.parametrize("options", [{"passes": ["cse"]}, {"device": "aarch64"}], ids=str)
def test_a_fully_connected_never_has_relu1_fused(name, options, tmp_path):
    graph = layer_over("f32[8,16]", lambda x: CLIPPED[name](x * 2, activation="relu_n1_to_1"))
    assert agrees(graph, nom.optimize(graph, **options).result, "onert", tmp_path, (1,), 0.05)
    operations = circle.read(tmp_path / "model.circle").main.operations.values()
    assert not any(op.code == "FULLY_CONNECTED" and op.options["fused_activation_function"] for op in operations)


def test_a_broadcast_in_three_directions_keeps_infinity(tmp_path):
    graph = nom.parse("graph(%x: f32[2,1,3], %y: f32[2,1]) { return Sub(Log(Relu(%x)), %y) }")
    assert not agrees(graph, graph, "onert", tmp_path)
    assert agrees(graph, nom.optimize(graph).result, "onert", tmp_path)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_layer_without_inputs_gives_its_bias(runtime, tmp_path):
    layer = "FullyConnected(Transpose(%t, [1, 0]), %w, %b)"
    graph = nom.parse(CUT("return %s", f"%w = const f32[2,0] [[], []] %b = const f32[2] [1, 2] return {layer}"))
    assert agrees(graph, nom.optimize(graph, RUNTIMES[runtime][0]).result, runtime, tmp_path, (1, 1))


def test_layouts_settle_around_a_tensor_and_its_transpose():
    graph = nom.parse("graph(%x: f32[3,m,2]) { return Sub(%x, Transpose(%x, [0, 2, 1])) }")
    assert len(nom.optimize(graph, "litert").result.operators_of(ops.Transpose)) == 1
