"""Graphs of one quantised operator, for each stored type."""

import numpy as np

import nom
from nom import NNLayout, Quantization, TensorType, ops

NHWC = {"layout": NNLayout.NHWC}
IMAGE = (2, 6, 8, 8)


def stored(dtype, shape=None, reach=4.0, zero=0):
    """A type that holds about [-reach, reach]. `zero` shifts it, by steps."""
    levels = 2 ** int(dtype[1:])
    middle = levels // 2 if dtype[0] == "u" else 0
    return TensorType(dtype, shape, quantization=Quantization(2 * reach / levels, middle + zero * (levels == 256)))


def unit(dtype):
    """The type that LiteRT fixes for a probability."""
    scale, zero = {"u8": (1 / 256, 0), "i8": (1 / 256, -128), "i16": (1 / 32768, 0)}[dtype]
    return TensorType(dtype, quantization=Quantization(scale, zero))


def weights(dtype, shape, axis=None, zero=0):
    real = np.random.default_rng(1).uniform(-0.4, 0.4, shape).astype(np.float32)
    quantization = stored(dtype, reach=0.5, zero=zero).quantization
    if axis is not None:
        scales = quantization.scale[0] * np.linspace(1, 2, shape[axis])
        quantization = Quantization(scales, quantization.zero_point * shape[axis], axis)
    type = TensorType(dtype, shape, quantization=quantization)
    return nom.Const(quantization.quantize(real, type.dtype), type=type)


def bias(x, weight, count):
    real = np.linspace(-1, 1, count, dtype=np.float32)
    if not x.quantization:
        return real
    scales = np.multiply(weight.quantization.scale, x.quantization.scale[0])
    type = TensorType(
        "i64" if x.dtype == "i16" else "i32", [count], quantization=Quantization(scales, [0] * len(scales))
    )
    return nom.Const(np.round(real / scales).astype(type.dtype.numpy), type=type)


def layer(cls, x, weight, has_bias=True, **attributes):
    count = weight.shape[3 if cls is ops.DepthwiseConv else 0]
    type = stored(x.dtype.value, reach=6, zero=-9) if x.quantization else None
    return cls(x, weight, bias(x, weight, count) if has_bias else None, type=type, **attributes)


def _layers(make, dtype):
    """Layers over inputs from `make`, with weights stored as `dtype`."""
    for name, first, last in (("", None, None), (" per-channel", 0, 3)):
        kernel, depthwise = weights(dtype, (5, 3, 3, 8), first), weights(dtype, (1, 3, 3, 8), last)
        point, matrix = weights(dtype, (5, 1, 1, 8), first), weights(dtype, (5, 8), first)
        conv = {
            "": (kernel, {"pads": "same"}),
            " strided relu6": (kernel, {"strides": (2, 1), "activation": "relu6"}),
            " dilated": (kernel, {"dilations": (2, 2), "pads": "same"}),
            " uneven pads": (kernel, {"pads": ((2, 0), (0, 1))}),
            " 1x1": (point, {}),
            " no bias": (kernel, {"has_bias": False}),
            " grouped": (weights(dtype, (6, 3, 3, 4), first), {"groups": 2}),
        }
        for form, (weight, more) in conv.items():
            yield f"Conv{name}{form}", lambda w=weight, m=more: layer(ops.Conv, make(IMAGE), w, **NHWC, **m)
        channelwise = {
            "": (depthwise, {"pads": "same"}),
            " strided relu": (depthwise, {"strides": (2, 2), "pads": "same", "activation": "relu"}),
            " uneven strides": (depthwise, {"strides": (2, 1)}),
            " dilated": (depthwise, {"dilations": (2, 2), "pads": "same"}),
            " multiplier": (weights(dtype, (1, 2, 3, 24), last), {"pads": "same"}),
        }
        for form, (weight, more) in channelwise.items():
            yield f"DepthwiseConv{name}{form}", lambda w=weight, m=more: layer(ops.DepthwiseConv, make(IMAGE), w, **m)
        yield f"ConvTranspose{name}", lambda w=kernel: layer(ops.ConvTranspose, make(IMAGE), w, strides=(2, 2), **NHWC)
        yield f"FullyConnected{name}", lambda w=matrix: layer(ops.FullyConnected, make((3, 8)), w, activation="relu")
        yield f"FullyConnected{name} rank 3", lambda w=matrix: layer(ops.FullyConnected, make((2, 3, 8)), w)
        yield f"FullyConnected{name} no bias", lambda w=matrix: layer(ops.FullyConnected, make((1, 8)), w, False)
    shifted = [weights(dtype, shape, zero=11) for shape in ((5, 3, 3, 8), (1, 3, 3, 8), (5, 8))]
    yield "Conv shifted weights", lambda: layer(ops.Conv, make(IMAGE), shifted[0], **NHWC)
    yield "DepthwiseConv shifted weights", lambda: layer(ops.DepthwiseConv, make(IMAGE), shifted[1])
    yield "FullyConnected shifted weights", lambda: layer(ops.FullyConnected, make((3, 8)), shifted[2])


def _operators(graph, dtype):
    def x(shape=IMAGE, reach=4.0, zero=5):
        return graph.input(f"x{len(graph.inputs)}", stored(dtype, shape, reach, zero))

    def real(shape=IMAGE):
        return graph.input("x", TensorType("f32", shape))

    def keeping(cls, shape=IMAGE, **attributes):
        return lambda: cls(x(shape), **attributes)

    def changing(cls, shape=IMAGE, type=None, **attributes):
        return lambda: cls(x(shape), type=type or other, **attributes)

    other = stored(dtype, reach=7, zero=-20)
    yield from _layers(x, "u8" if dtype == "u8" else "i8")
    yield from ((f"hybrid {name}", build) for name, build in _layers(real, dtype) if dtype != "i16")
    for cls in (ops.Add, ops.Sub, ops.Mul):
        name = cls.__name__
        yield name, lambda cls=cls: cls(x(), x(reach=2, zero=-7), type=other)
        yield f"{name} relu", lambda cls=cls: cls(x(), x(reach=2), activation="relu", type=other)
        for a, b in ((IMAGE, (8,)), ((), IMAGE), ((2, 1, 8, 1), (6, 1, 8)), ((2, 1, 2, 3, 2), (3, 1, 3, 1))):
            yield f"{name} {a} {b}", lambda cls=cls, a=a, b=b: cls(x(a), x(b, 2, -7), type=other)
    for cls in (ops.Maximum, ops.Minimum, ops.Less, ops.Equal):
        yield cls.__name__, lambda cls=cls: cls(x(), x())
    yield "Greater rescaled", lambda: ops.Greater(x(), x(reach=2.13))
    yield "SquaredDifference", lambda: ops.SquaredDifference(x(), x(), type=stored(dtype, reach=64))
    yield "MatMul", lambda: ops.MatMul(x((2, 3, 4), 1), x((2, 4, 5), 1), type=other)
    yield (
        "MatMul constant",
        lambda: ops.MatMul(x((2, 3, 4)), weights("u8" if dtype == "u8" else "i8", (4, 5)), type=other),
    )
    yield "PRelu", lambda: ops.PRelu(x(), weights(dtype, (8,)), type=other)
    for cls in (ops.Relu, ops.HardSwish, ops.Abs, ops.Gelu, ops.LeakyRelu, ops.Exp):
        yield cls.__name__, changing(cls)
    yield "Relu6", changing(ops.Clip, min=0, max=6)
    yield "Sigmoid", changing(ops.Sigmoid, type=unit(dtype))
    yield "Sigmoid rescaled", changing(ops.Sigmoid)
    yield "Tanh", changing(ops.Tanh, type=stored(dtype, reach=1))
    yield "Tanh rescaled", changing(ops.Tanh)
    yield "L2Norm", changing(ops.L2Norm, type=stored(dtype, reach=1))
    for shape in ((8,), (3, 8), (2, 3, 8), IMAGE, (2, 1, 2, 3, 8)):
        yield f"Softmax {shape}", changing(ops.Softmax, shape, unit(dtype))
    yield "Softmax beta", changing(ops.Softmax, (3, 8), unit(dtype), beta=0.5)
    yield "Softmax rescaled", changing(ops.Softmax, (3, 8))
    yield "Softmax to i16", changing(ops.Softmax, (3, 8), TensorType("i16", quantization=Quantization(2**-16, -32768)))
    for cls in (ops.MaxPool, ops.AveragePool):
        yield cls.__name__, keeping(cls, kernel=(3, 2), strides=(2, 2), pads="same", **NHWC)
        yield f"{cls.__name__} relu", keeping(cls, kernel=(6, 8), activation="relu", **NHWC)
        yield f"{cls.__name__} rescaled", changing(cls, kernel=(2, 2), **NHWC)
    for axes, keep in (((1, 2), True), ((1, 2), False), ((3,), True), ((1,), False)):
        yield (
            f"ReduceMean {axes} {keep}",
            changing(ops.ReduceMean, type=stored(dtype, reach=3), axes=axes, keepdims=keep),
        )
        yield f"ReduceMean {axes} {keep} alike", keeping(ops.ReduceMean, axes=axes, keepdims=keep)
    yield "ReduceSum", changing(ops.ReduceSum, axes=(3,), keepdims=True)
    yield "ReduceMax", keeping(ops.ReduceMax, axes=(3,), keepdims=True)
    yield "ArgMax", keeping(ops.ArgMax, axis=3)
    yield "ArgMin", keeping(ops.ArgMin, axis=1, to="i32")
    for coordinates in ("asymmetric", "half_pixel", "align_corners"):
        for size in ((12, 16), (9, 5)):
            linear = {"mode": "linear", "coordinates": coordinates}
            yield f"Resize {coordinates} {size}", keeping(ops.Resize, size=size, **linear, **NHWC)
    yield "Resize nearest", keeping(ops.Resize, size=(12, 16), **NHWC)
    yield "Concat", lambda: ops.Concat([x(), x()], 3)
    yield "Concat rescaled", lambda: ops.Concat([x(), x(reach=2)], 1, type=other)
    yield "Stack", lambda: ops.Stack([x(), x()], 1)
    yield "Unstack", keeping(ops.Unstack, axis=0)
    yield "Pad", keeping(ops.Pad, pads=((0, 0), (1, 2), (3, 0), (0, 1)))
    yield "Pad rank 2", keeping(ops.Pad, (3, 4), pads=((1, 2), (3, 0)))
    yield "Pad value", keeping(ops.Pad, pads=((0, 0), (1, 2), (3, 0), (0, 0)), value=1.0)
    yield "Pad reflect", keeping(ops.Pad, pads=((0, 0), (1, 2), (3, 0), (0, 0)), mode="reflect")
    yield "Reshape", keeping(ops.Reshape, new_shape=(12, 64))
    yield "Squeeze", keeping(ops.Squeeze, (3, 1, 4), axes=(1,))
    yield "Unsqueeze", keeping(ops.Unsqueeze, axes=(1,))
    yield "Shape", keeping(ops.Shape, to="i32")
    yield "Transpose", keeping(ops.Transpose, perm=(0, 3, 1, 2))
    yield "Split", keeping(ops.Split, axis=3, sizes=(4, 4))
    yield "Split unevenly", keeping(ops.Split, axis=3, sizes=(3, 5))
    yield "Slice", lambda: ops.slice_axis(x(), 2, 1, 5).producer
    yield "Slice strided", lambda: ops.slice_axis(x(), 2, 1, 7, 2).producer
    yield "Gather", keeping(ops.Gather, indices=np.int32([3, 0, 1]), axis=1, wraps=False)
    yield "GatherND", keeping(ops.GatherND, indices=np.int32([[1, 3], [0, 1]]))
    yield "Tile", keeping(ops.Tile, repeats=(1, 2, 1, 2))
    yield "BroadcastTo", keeping(ops.BroadcastTo, (1, 4), new_shape=(3, 4))
    yield "DepthToSpace", keeping(ops.DepthToSpace, block=2, **NHWC)
    yield "SpaceToDepth", keeping(ops.SpaceToDepth, block=2, **NHWC)
    yield "SpaceToBatch", keeping(ops.SpaceToBatch, block=(2, 2), pads=((1, 1), (0, 0)), **NHWC)
    yield "BatchToSpace", keeping(ops.BatchToSpace, block=(2, 1), **NHWC)
    yield "TopK", keeping(ops.TopK, (3, 8), k=2)
    yield "Dequantize", keeping(ops.Dequantize)
    yield "Dequantize per-channel", lambda: real((5, 8)) + ops.Dequantize(weights(dtype, (5, 8), 0))
    yield "Quantize", lambda: ops.Quantize(real(), type=stored(dtype, IMAGE, 0.7, 3))
    for to in ("u8", "i8", "i16"):
        yield f"Quantize to {to}", changing(ops.Quantize, type=stored(to, IMAGE, 3, -4))
        yield f"Quantize to {to} alike", changing(ops.Quantize, type=stored(to, IMAGE, 4, 5))


def names(dtype):
    return [name for name, _ in _operators(None, dtype)]


def case(dtype, name):
    graph = nom.Graph()
    for result in dict(_operators(graph, dtype))[name]().results:
        graph.output(result)
    return graph


def inputs_of(graph, seed=0):
    """Noise over the whole range of each stored type."""
    rng = np.random.default_rng(seed)
    return [
        np.asarray(rng.uniform(-2, 2, x.shape), x.dtype.numpy)
        if x.dtype.is_float
        else rng.integers(np.iinfo(x.dtype.numpy).min, np.iinfo(x.dtype.numpy).max + 1, x.shape, x.dtype.numpy)
        for x in graph.inputs
    ]
