"""Mistakes that optimisers and converters make. Each model must give onnxruntime's values on onert."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from nom.runtimes import is_installed
from support.onnx_models import build, check, noise

pytestmark = pytest.mark.skipif(
    not (is_installed("onert") and is_installed("onnxruntime")), reason="needs onert and onnxruntime"
)
SHARED = Path(__file__).parents[2] / "shared"
NORM = "BatchNormalization({}, gamma, beta, mean, variance)"
CONSTANTS = {
    **{name: noise(4, seed=seed) for seed, name in enumerate(["gamma", "beta", "mean", "bias"])},
    **{"variance": abs(noise(4)) + 0.1, "w": noise(4, 4, 3, 3), "point": noise(4, 4, 1, 1), "half": noise(4, 2, 2, 2)},
    **{"dense": noise(4, 64), "column": noise(4, 1), "ones": np.ones((3, 1, 1, 1), np.float32), "seed": noise(4, 1, 1)},
    **{"border": [0, 0, 1, 2, 0, 0, 2, 1], "crop": [0, 0, -1, 1, 0, 0, 0, -1], "deep": [0, 1, 0, 0, 0, 0, 0, 0]},
    **{"zero": 0.0, "one": 1.0, "two": 2.0, "five": 5.0, "tiny": 1e-9, "root": 2**0.5, "point5": 0.5, "prime": 41.0},
    **{
        "flat": [4, 16],
        "copy": [0, 4, -1],
        "last": [-1],
        "first": [0],
        "lowest": [-(2**63)],
        "large": [1, 4, 512, 512],
    },
    **{"picks": [-1, 0, -3], "divisors": [3, -3, 2, -2], "dividends": [-7, 7, -1, -8], "scales": [1, 1, 1.5, 0.5]},
    "spatial": [2, 3],
}

# Each reads x, a cube in which every order of axes fits, and gives y and perhaps z.
TRAPS = {
    "zeros before a max pool": "a = Abs(x) n = Neg(a) p = Pad(n, border) y = MaxPool<kernel_shape=[3,3]>(p)",
    "zeros before a padded average": "p = Pad(x, border) y = AveragePool<kernel_shape=[3,3], pads=[1,1,0,1]>(p)",
    "ceil mode": "a = Abs(x) n = Neg(a) y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(n)",
    "reflection before a conv": 'p = Pad<mode="reflect">(x, border) y = Conv(p, w)',
    "ones before a conv": "p = Pad(x, border, one) y = Conv(p, w)",
    "crop before a conv": "p = Pad(x, crop) y = Conv<pads=[1,1,1,1]>(p, w)",
    "zeros before a transposed conv": "p = Pad(x, border) y = ConvTranspose<strides=[2,2]>(p, w)",
    "pads that are not same": "y = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w)",
    "pool pads that are not same": "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(x)",
    "transposed crop": "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]>(x, w)",
    "second consumer": f"c = Conv(x, w) n = {NORM.format('c')} y = Add(c, n)",
    "fused value is an output": f"z = Conv(x, w) n = {NORM.format('z')} r = Relu(n) e = Sqrt(r) y = Neg(e)",
    "activated value is an output": "z = Add(x, x) y = Relu(z)",
    "shared weights": f"a = Conv(x, w, bias) b = Conv(x, w, bias) y = {NORM.format('a')} z = Mul(b, seed)",
    "norm after a transposed conv": f"c = ConvTranspose(x, w, bias) y = {NORM.format('c')}",
    "norm after grouped transposed": f"c = ConvTranspose<group=2, strides=[2,2]>(x, half) y = {NORM.format('c')}",
    "norm after an activation": f"c = Conv(x, w) r = Relu(c) y = {NORM.format('r')}",
    "norm across a matmul's rows": f"m = MatMul(x, point2) y = {NORM.format('m')}",
    "gemm attributes": f"f = Flatten(x) g = Gemm<alpha=0.5, beta=3.0, transB=1>(f, dense, bias) y = {NORM.format('g')}",
    "norm before a padded conv": f"n = {NORM.format('x')} y = Conv<pads=[1,1,1,1]>(n, w)",
    "shift before a pad": "s = Add(x, two) p = Pad(s, border) y = Conv(p, w)",
    "negative scale before a max pool": "s = Mul(x, seed) p = MaxPool<kernel_shape=[2,2]>(s) y = Conv(p, point)",
    "bias along the width": "c = Conv(x, point) y = Add(c, bias)",
    "scale along the height": "c = Conv(x, point) y = Mul(c, column)",
    "gelu lookalike": "o = Sin(x) d = Div(x, root) e = Erf(d) s = Add(e, one) m = Mul(o, s) y = Mul(m, point5)",
    "silu lookalike": "o = Sin(x) s = Sigmoid(o) y = Mul(x, s)",
    "disjoint clips": "c = Clip(x, zero, one) y = Clip(c, two, five) z = Clip(x, two, one)",
    "ones that broadcast": "m = Mul(x, ones) y = ReduceSum(m, first)",
    "almost zero": "n = Mul(x, zero) s = Add(n, tiny) y = Div(n, s)",
    "cast chain": "i = Cast<to=6>(x) y = Cast<to=1>(i) b = Cast<to=9>(i) z = Cast<to=1>(b)",
    "zero copies a size": "r = Reshape(x, flat) y = Reshape(r, copy)",
    "reversing slice": "y = Slice(x, last, lowest, last, last)",
    "negative indices": "y = Gather<axis=1>(x, picks) c = Clip(x, , zero) i = Cast<to=7>(c) z = Gather(bias, i)",
    "integer signs": "s = Mul(x, five) i = Cast<to=7>(s) q = Div(dividends, divisors) d = Div(i, divisors)"
    " y = Add(d, q) z = Mod<fmod=1>(i, divisors)",
    "division before rounding": "f = Floor(x) m = Mul(f, prime) d = Div(m, prime) y = Floor(d) z = Cast<to=6>(d)",
    "nearest ties": "y = Resize(x, , scales)",
    "layout before flatten": "c = Conv(x, point) n = InstanceNormalization(c, gamma, beta) f = Flatten(n)"
    " y = Gemm<transB=1>(f, dense)",
    "layout of axes": "c = Conv(x, point) y = Softmax<axis=2>(c) a = ReduceMax<keepdims=0>(c, last) z = Add(c, a)",
    "channel order": 'c = Concat<axis=1>(x, x, x) s = Mul(c, c) y = DepthToSpace<blocksize=2, mode="CRD">(s)',
    "permutations": "a = Transpose<perm=[0,2,1,3]>(x) y = Transpose<perm=[0,1,3,2]>(a)",
    "same but for attributes": "a = LeakyRelu<alpha=0.1>(x) b = LeakyRelu<alpha=0.2>(x) y = Sub(a, b)"
    " c = Softmax<axis=1>(x) d = Softmax<axis=2>(x) z = Sub(c, d)",
    "outputs that are equal": "z = Relu(x) y = Relu(x)",
    "output that is the input": "z = Identity(x) y = Neg(x)",
    "consumer inside a branch": f"c = Conv(x, w) y = {NORM.format('c')} s = ReduceSum<keepdims=0>(y) t = Less(s, zero)"
    " z = If(t) <then_branch = p () => (u) { u = Neg(c) }, else_branch = q () => (v) { v = Exp(c) }>",
    "constant that bloats": "e = Expand(seed, large) p = GlobalMaxPool(x) m = Mul(e, p) y = ReduceMax(m, spatial)",
}


@pytest.mark.parametrize("trap", TRAPS)
def test_trap(tmp_path, trap):
    outputs = "z, y" if "z =" in TRAPS[trap] else "y"
    check(tmp_path, build(f"(float[1,4,4,4] x) => ({outputs}) {{ {TRAPS[trap]} }}", point2=noise(4, 4), **CONSTANTS))
    assert (tmp_path / "model.circle").stat().st_size < 2**15


@pytest.mark.parametrize(
    "path", sorted([*SHARED.glob("traps/*.onnx"), *SHARED.glob("corpus/onnx/*.onnx")]), ids=lambda path: path.stem
)
@pytest.mark.sweep
def test_shared_model(tmp_path, path):
    model = onnx.load(path)
    given = dict(np.load(path.with_suffix(".npz"))) if path.with_suffix(".npz").exists() else {}
    for port in model.graph.input:
        for axis, dim in enumerate(port.type.tensor_type.shape.dim):
            dim.dim_value = given[port.name].shape[axis] if port.name in given else dim.dim_value or 1
    kept = [tensor.name for tensor in model.graph.initializer if tensor.name in given]
    check(tmp_path, model, {}, keep_inputs=kept, tolerance=1e-3 if "corpus" in path.parts else 1e-4, **given)
    assert (tmp_path / "model.circle").stat().st_size < 8 * path.stat().st_size + 2**18
