"""Convolutions and pools over NHWC images."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nom.ir.types import Array
from nom.onert.train.kernels.base import Step, column_sums
from nom.onert.train.kernels.linear import fully_connected


class Window:
    """Where a kernel lies on images of one size."""

    def __init__(
        self, image: Sequence[int], kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int], same: bool
    ) -> None:
        self.image, self.kernel, self.strides, self.dilations = image, kernel, strides, dilations
        self.positions, self.padded, inside, taps = [], [], [], []
        for size, length, stride, dilation in zip(image, kernel, strides, dilations):
            reach = (length - 1) * dilation + 1
            count = (size - (1 if same else reach)) // stride + 1
            span = (count - 1) * stride + 1
            extra = max(span - 1 + reach - size, 0)
            self.positions.append(count)
            self.padded.append(size + extra)
            inside.append(slice(extra // 2, extra // 2 + size))
            taps.append([slice(at, at + span, stride) for at in range(0, reach, dilation)])
        self._inside = (slice(None), *inside)
        self.taps = [(slice(None), *pair) for pair in itertools.product(*taps)]  # what each place of the kernel sees
        self._overlaps = any(length > stride or gap > 1 for length, stride, gap in zip(kernel, strides, dilations))

    def pad(self, x: Array, fill: float = 0) -> Array:
        if list(self.image) == self.padded:
            return x
        padded = np.full((len(x), *self.padded, x.shape[3]), fill, x.dtype)
        padded[self._inside] = x
        return padded

    def patches(self, x: Array) -> Array:
        """A view as [batch, rows, columns, kernel rows, kernel columns, channels]."""
        padded = self.pad(x)
        batch, row, column, channel = padded.strides
        steps = [size * step for pair in (self.strides, self.dilations) for size, step in zip((row, column), pair)]
        shape = (len(x), *self.positions, *self.kernel, x.shape[3])
        return np.lib.stride_tricks.as_strided(padded, shape, (batch, *steps, channel), writeable=False)

    def scatter(self, shares: Iterable[Array], like: Array) -> Array:
        """An image's gradient, from that of what each place of the kernel saw."""
        total = np.zeros((len(like), *self.padded, like.shape[3]), like.dtype)
        for tap, share in zip(self.taps, shares):
            if self._overlaps:
                total[tap] += share
            else:
                total[tap] = share
        return total[self._inside]

    @functools.cached_property
    def cell_counts(self) -> Array:
        """How many cells of the image each position covers."""
        return np.asarray(self.patches(np.ones((1, *self.image, 1), np.float32)).sum((3, 4)))

    @functools.cached_property
    def _reverse(self) -> Window:
        spans = [
            count + 2 * (length - 1) * gap for count, length, gap in zip(self.positions, self.kernel, self.dilations)
        ]
        return Window(spans, self.kernel, (1, 1), self.dilations, same=False)

    def reverse_patches(self, gradient: Array) -> Array:
        """For strides of one: what reaches each pixel from the positions that saw it, for the flipped kernel."""
        reverse = self._reverse
        padded = np.zeros((len(gradient), *reverse.image, gradient.shape[3]), gradient.dtype)
        top, left = ((span - count) // 2 for span, count in zip(reverse.image, self.positions))
        padded[:, top : top + self.positions[0], left : left + self.positions[1]] = gradient
        return reverse.patches(padded)[self._inside]

    @property
    def is_dense(self) -> bool:
        return tuple(self.strides) == (1, 1)


def conv2d(x: Array, weight: Array, bias: Array | None = None, *, window: Window) -> Step:
    filters = weight.reshape(len(weight), -1)
    y, (_, to_filters, to_bias) = fully_connected(window.patches(x), filters, bias)

    def to_x(gradient: Array) -> Any:
        if window.is_dense and len(weight) <= 2 * x.shape[3]:  # gathering is faster than scattering, unless it is wider
            flipped = weight[:, ::-1, ::-1].transpose(1, 2, 0, 3).reshape(-1, x.shape[3])
            patches = window.reverse_patches(gradient.reshape(len(x), *window.positions, -1))
            return (patches.reshape(-1, len(flipped)) @ flipped).reshape(x.shape)
        by_tap = weight.reshape(len(weight), -1, x.shape[3]).swapaxes(0, 1)
        return window.scatter(((gradient @ tap).reshape(len(x), *window.positions, -1) for tap in by_tap), x)

    return y, [to_x, lambda gradient: to_filters(gradient).reshape(weight.shape), to_bias]


def _by_rows(patches: Array) -> Array:
    """As [batch, rows, kernel rows, kernel columns, columns * channels], since NumPy is fast on long last axes."""
    moved = patches.transpose(0, 1, 3, 4, 2, 5)
    return moved.reshape(*moved.shape[:4], -1)


def _filter_channels(patches: Array, weight: Array) -> Any:
    sums = np.einsum("nhijk,ijk->nhk", _by_rows(patches), np.tile(weight, patches.shape[2]))
    return sums.reshape(*patches.shape[:3], -1)


def depthwise_conv2d(x: Array, weight: Array, bias: Array | None = None, *, window: Window) -> Step:
    multiplier = weight.shape[3] // x.shape[3]
    repeated = x if multiplier == 1 else x.repeat(multiplier, 3)
    patches = window.patches(repeated)
    y = _filter_channels(patches, weight[0])
    if bias is not None:
        y += bias

    def to_x(gradient: Array) -> Any:
        if window.is_dense:
            total = _filter_channels(window.reverse_patches(gradient), weight[0, ::-1, ::-1])
        else:
            total = window.scatter((gradient * tap for tap in weight.reshape(-1, weight.shape[3])), repeated)
        return total if multiplier == 1 else total.reshape(*x.shape, multiplier).sum(-1)

    def to_weight(gradient: Array) -> Any:
        sums = np.einsum("nhijk,nhk->ijk", _by_rows(patches), gradient.reshape(*gradient.shape[:2], -1))
        return sums.reshape(*weight.shape[:3], -1, weight.shape[3]).sum(3)

    return y, [to_x, to_weight, column_sums]


def resize_bilinear(x: Array, _: Array, *, rows: Array, columns: Array) -> Step:
    """`rows` and `columns` are the matrices that interpolate along each axis."""

    def apply(image: Array, down: Array, across: Array) -> Any:
        return across @ (down @ image.reshape(*image.shape[:2], -1)).reshape(len(image), len(down), *image.shape[2:])

    return apply(x, rows, columns), [lambda gradient: apply(gradient, rows.T, columns.T)]


def max_pool(x: Array, *, window: Window) -> Step:
    padded = window.pad(x, -np.inf)
    seen = np.stack([padded[tap] for tap in window.taps])
    y = seen.max(0)

    def to_x(gradient: Array) -> Any:
        wins = seen == y
        taken = wins[0].copy()
        for later in wins[1:]:  # of equal cells, the first takes all
            np.greater(later, taken, out=later)
            taken |= later
        return window.scatter(wins * gradient, x)

    return y, [to_x]


def average_pool(x: Array, *, window: Window) -> Step:
    padded = window.pad(x)
    y = functools.reduce(np.add, (padded[tap] for tap in window.taps)) / window.cell_counts
    return y, [lambda gradient: window.scatter(itertools.repeat(gradient / window.cell_counts), x)]
