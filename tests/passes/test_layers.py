import numpy as np
import pytest

from nom import NNLayout, ops
from nom_passes import fuse
from support.rewriting import checked, graph_of, kinds, weights

IMAGE, SAME = "f32[1,4,4,4]", ((1, 1), (1, 1))
PER_CHANNEL = weights(4, 1, 1)


def conv(x, size=3, **attributes):
    return ops.Conv(x, weights(4, 4, size, size), weights(4), **attributes)


def norm(x, positive=False):
    scale = abs(weights(4)) if positive else weights(4)
    return ops.BatchNorm(x, scale, weights(4, seed=1), weights(4, seed=2), abs(weights(4, seed=3)))


def dense(x, seed=0):
    return ops.FullyConnected(x, weights(5, 4, seed=seed), weights(5, seed=seed))


def dilated_by_batches(x):
    phases = ops.SpaceToBatch(x, (2, 2), ((2, 2), (2, 2)), layout=NNLayout.NHWC)
    return ops.BatchToSpace(ops.Conv(phases, weights(4, 3, 3, 4), layout=NNLayout.NHWC), (2, 2), layout=NNLayout.NHWC)


CASES = {
    "conv and norm": (IMAGE, lambda x: norm(conv(x)), "Conv"),
    "transposed conv and norm": (IMAGE, lambda x: norm(ops.ConvTranspose(x, weights(4, 4, 2, 2))), "ConvTranspose"),
    "a second reader": (IMAGE, lambda x: norm(c := conv(x)) + c, "Conv Mul Add Add"),
    "scale and shift": (IMAGE, lambda x: conv(x) * PER_CHANNEL + PER_CHANNEL, "Conv"),
    "a shift along the width": (IMAGE, lambda x: conv(x, pads=SAME) + weights(4), "Conv Add"),
    "norm before conv": (IMAGE, lambda x: conv(norm(x)), "Conv"),
    "norm before padding": (IMAGE, lambda x: conv(norm(x), pads=SAME), "Mul Add Conv"),
    "pre-activation": (IMAGE, lambda x: conv(ops.Relu(norm(x, positive=True)), pads=SAME), "Add Relu Conv"),
    "pre-activation of both signs": (
        IMAGE,
        lambda x: conv(ops.Relu(x * np.float32([1, -1, 2, 3])[:, None, None])),
        "Mul Relu Conv",
    ),
    "zero pad": (IMAGE, lambda x: conv(ops.Pad(x, ((0, 0), (0, 0), (1, 0), (2, 1)))), "Conv"),
    "reflect pad": (IMAGE, lambda x: conv(ops.Pad(x, ((0, 0), (0, 0), *SAME), "reflect")), "Pad Conv"),
    "crop": (
        IMAGE,
        lambda x: ops.slice_axis(ops.ConvTranspose(x, weights(4, 4, 3, 3), strides=(2, 2)), 2, 1, 7),
        "ConvTranspose",
    ),
    "dilation": (IMAGE, dilated_by_batches, "Conv"),
    "matmul and bias": ("f32[2,3,4]", lambda x: (x @ weights(4, 5) + weights(5)) * 0.5, "FullyConnected"),
    "through a transpose": ("f32[2,3,4]", lambda x: ops.Transpose(dense(x), (1, 0, 2)) * 3, "FullyConnected Transpose"),
    "sum of siblings": ("f32[2,4]", lambda x: dense(x) + dense(x, 1), "FullyConnected"),
}


@pytest.mark.parametrize(("types", "build", "left"), CASES.values(), ids=CASES)
def test_fuse(types, build, left):
    assert kinds(checked(fuse, graph_of(types, build))) == left


def test_a_norm_folds_into_the_layer_after_it():
    result = checked(fuse, graph_of("f32[2,4]", lambda x: dense(ops.LayerNorm(x, weights(4), weights(4, seed=1)))))
    assert [len(op.inputs) for op in result.operators] == [1, 3]
