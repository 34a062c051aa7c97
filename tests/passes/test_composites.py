import math

import pytest

from nom import ops
from nom_passes import fuse
from support.rewriting import checked, graph_of, kinds, weights

ROOT2, FACTOR, C = math.sqrt(2), math.sqrt(2 / math.pi), weights(4)


def mean(x, axes=(-1,)):
    return ops.ReduceMean(x, axes, True)


def standardized(x, axes=(-1,)):
    centred = x - mean(x, axes)
    return centred / ops.Sqrt(mean(centred**2, axes) + 1e-5)


def tensorflow_norm(x, axes):
    centre = mean(x, axes)
    factor = ops.Rsqrt(mean(ops.SquaredDifference(x, centre), axes) + 1e-3) * C
    return x * factor + (weights(4, seed=1) - centre * factor)


def twin_layers(x):
    half, inner = (ops.FullyConnected(x, weights(3, 4) * scale, weights(3) * scale) for scale in (0.5, 1 / ROOT2))
    return half * (ops.Erf(inner) + 1)


SPELLINGS = [
    ("Gelu", lambda x: x * (ops.Erf(x / ROOT2) + 1) * 0.5),
    ("Gelu", lambda x: 0.5 * x * (1 + ops.Erf(x * (1 / ROOT2)))),
    ("Gelu", lambda x: x * (0.5 * (1 + ops.Erf(x / ROOT2)))),
    ("Gelu", lambda x: 0.5 * x * (1 + ops.Tanh(FACTOR * (x + 0.044715 * x**3)))),
    ("Gelu", lambda x: 0.5 * x * (1 + ops.Tanh(x * FACTOR * (1 + 0.044715 * x * x)))),
    ("FullyConnected Gelu", twin_layers),
    ("SiLU", lambda x: ops.Sigmoid(x) * x),
    ("HardSwish", lambda x: x * ops.Clip(x + 3, 0, 6) / 6),
    ("HardSwish", lambda x: x * ops.HardSigmoid(x, 1 / 6, 0.5)),
    ("PRelu", lambda x: ops.Maximum(x, 0) + C * ops.Minimum(x, 0)),
    ("PRelu", lambda x: ops.Relu(x) + C * (x - abs(x)) * 0.5),
    ("PRelu", lambda x: ops.Relu(x) + C * ops.Relu(-x)),
    ("LeakyRelu", lambda x: ops.Where(ops.Greater(x, 0), x, x * 0.1)),
    ("RMSNorm", lambda x: C * (x * ops.Reciprocal(ops.Sqrt(mean(x**2) + 1e-6)))),
    ("LayerNorm", lambda x: standardized(x) * C + C),
    ("LayerNorm", lambda x: tensorflow_norm(x, (-1,))),
    ("InstanceNorm", lambda x: standardized(x, (2, 3)) * weights(3, 1, 1) + weights(3, 1, 1)),
    ("InstanceNorm", lambda x: tensorflow_norm(x, (1, 2))),
]


@pytest.mark.parametrize(("left", "build"), SPELLINGS, ids=[left for left, _ in SPELLINGS])
def test_spellings_are_recognised(left, build):
    assert kinds(checked(fuse, graph_of("f32[2,3,5,4]", build))) == left


@pytest.mark.parametrize(
    "build",
    [
        lambda x, y: y * (ops.Erf(x / ROOT2) + 1) * 0.5,
        lambda x, y: x * (ops.Erf(x / 1.4) + 1) * 0.5,
        lambda x, y: x * ops.Sigmoid(y),
        lambda x, y: standardized(x, (0,)),
    ],
)
def test_lookalikes_are_not(build):
    result = checked(fuse, graph_of("f32[4,4] f32[4,4]", build))
    assert not {"Gelu", "SiLU", "LayerNorm", "RMSNorm"} & set(kinds(result).split())
