"""onert's two update rules."""

from __future__ import annotations

import math

import numpy as np

from nom.ir.types import Array
from nom.onert.train.info import BETA1, BETA2, EPSILON
from nom.onert.train.tensors import TrainableTensor


def sgd(weight: TrainableTensor, gradient: Array, rate: float) -> None:
    weight.value -= rate * gradient


def adam(weight: TrainableTensor, gradient: Array, rate: float) -> None:
    """Unlike in PyTorch, epsilon is outside the bias correction."""
    if not weight.moments:
        weight.moments = [np.zeros_like(weight.value), np.zeros_like(weight.value)]
    mean, square = weight.moments
    mean += (gradient - mean) * (1 - BETA1)
    square += (gradient * gradient - square) * (1 - BETA2)
    step = rate * math.sqrt(1 - BETA2**weight.steps) / (1 - BETA1**weight.steps)
    weight.value -= mean * step / (np.sqrt(square) + EPSILON)


OPTIMIZERS = {"sgd": sgd, "adam": adam}
