import numpy as np
import pytest

from support.onnx_models import build, noise, single


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


@pytest.mark.parametrize("zero", [np.uint8(127), np.int8(-3), np.int16(5), np.uint16(9)])
def test_ties_and_saturation_are_exact_whatever_surrounds_them(check, zero):
    text = """(float[1200] x) => (y) {
        scaled = Mul(x, three)
        q = QuantizeLinear(scaled, scale, zero)
        real = DequantizeLinear(q, scale, zero)
        y = Add(real, three)
    }"""
    x = np.arange(-600, 600) * np.float32(0.05)
    check(build(text, 21, three=3.0, scale=0.3, zero=zero), x=x, tolerance=1e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantised_network_with_per_channel_weights(check, dtype):
    text = """(float[1,3,8,8] x) => (y) {
        q = QuantizeLinear(x, scale, zero)
        real = DequantizeLinear(q, scale, zero)
        weight = DequantizeLinear<axis=0>(w, scales, zeros)
        bias = DequantizeLinear(b, tiny)
        sums = Conv<pads=[1,1,1,1]>(real, weight, bias)
        stored = QuantizeLinear(sums, scale, zero)
        pooled = MaxPool<kernel_shape=[2,2]>(stored)
        moved = Transpose<perm=[0,2,1,3]>(pooled)
        flat = Flatten(moved)
        y = DequantizeLinear(flat, scale, zero)
    }"""
    weights = {"w": integers(np.int8, 4, 3, 3, 3), "b": np.int32([900, -40, 0, 7]), "zeros": np.zeros(4, np.int8)}
    check(build(text, scale=2**-4, zero=dtype(20), scales=np.float32(2.0 ** -np.arange(7, 11)), tiny=2**-10, **weights))


def test_blocked_weights(check):
    text = """(float[2,64] x) => (y) {
        weight = DequantizeLinear<axis=0, block_size=16>(w, scales)
        y = MatMul(x, weight)
    }"""
    check(build(text, 21, w=integers(np.int8, 64, 100), scales=abs(noise(4, 100))))


@pytest.mark.parametrize("factor", [1, 0])
def test_dynamically_quantised_matmul(check, factor):
    text = """(float[3,40] x) => (y, scale) {
        q, scale, zero = DynamicQuantizeLinear(x)
        y = MatMulInteger(q, w, zero, offset)
    }"""
    check(build(text, w=integers(np.uint8, 40, 5), offset=np.uint8(120)), x=noise(3, 40) * factor)


def test_long_integer_sums_are_exact(check):
    model = single("MatMulInteger(x, w)", "uint8[1,3000] x", w=np.full((3000, 2), 253, np.uint8))
    check(model, x=integers(np.uint8, 1, 3000) | 129)


def test_integer_convolutions(check):
    text = """(uint8[1,2,5,5] x) => (sums, y) {
        sums = ConvInteger<pads=[1,1,1,1]>(x, w, zero, zero)
        y = QLinearConv<pads=[1,1,1,1]>(x, scale, zero, w, scale, zero, wide, zero, b)
    }"""
    constants = {"w": integers(np.uint8, 3, 2, 3, 3), "b": np.int32([100, -3000, 7]), "zero": np.uint8(128)}
    check(build(text, scale=0.02, wide=0.13, **constants), x=integers(np.uint8, 1, 2, 5, 5))
