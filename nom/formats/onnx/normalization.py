"""Normalisations, Softmax among them."""

from __future__ import annotations

from nom import ops
from nom.formats.onnx.build import along_axis, cast, flatten_at, move_axis, positions, squeeze, unsqueeze, widest
from nom.formats.onnx.node import OnnxNode, Result, converts
from nom.formats.onnx.tensors import dtype_of
from nom.ir.dims import normalize_axis
from nom.ir.types import DType
from nom.ir.value import Tensor, TensorLike
from nom.ops.normalization import in_full_precision


@converts("BatchNormalization")
def batch_norm(node: OnnxNode) -> list[Result]:
    """Statistics may be of a wider type than the data, and too large for that."""
    dtype = widest(*(tensor.dtype for tensor in node.tensors))
    is_plain = not node.get("training_mode", 0) and node.get("spatial", 1)
    x, *vectors = (cast(tensor, dtype) for tensor in node.tensors)
    results = _batch_norm(node, node[0] if is_plain else x, *vectors)
    return [cast(result, node[index].dtype) for result, index in zip(results, (0, 3, 4))]


def _batch_norm(
    node: OnnxNode, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> list[TensorLike]:
    epsilon, momentum = node.get("epsilon", 1e-5), node.get("momentum", 0.9)
    if not node.get("spatial", 1) and scale.rank > 1:
        return [(x - mean) * (scale / ops.Sqrt(variance + epsilon)) + bias]
    if node.get("training_mode", 0):
        axes = (0, *range(2, x.rank))
        batch_mean = ops.ReduceMean(x, axes)
        batch_variance = ops.ReduceMean(ops.Square(x - along_axis(batch_mean, 1, x.rank)), axes)
        pairs = ((mean, batch_mean), (variance, batch_variance))
        running = [old * momentum + new * (1 - momentum) for old, new in pairs]
        return [ops.BatchNorm(x, scale, bias, batch_mean, batch_variance, epsilon), *running]
    if x.rank == 1:
        return [squeeze(ops.BatchNorm(unsqueeze(x, 1), scale, bias, mean, variance, epsilon), 1)]
    return [ops.BatchNorm(x, scale, bias, mean, variance, epsilon)]


def _affine(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if scale is None else (cast(x, scale.dtype) * scale).result
    return x if bias is None else (x + bias).result


def _fits_last_axis(x: Tensor, axis: int, *vectors: Tensor | None) -> bool:
    fitting = (vector is None or (vector.shape, vector.dtype) == (x.shape[-1:], x.dtype) for vector in vectors)
    return axis == x.rank - 1 and all(fitting)


def _as_last_axis(x: Tensor, axis: int) -> Tensor:
    sizes = ops.sizes_of(x)
    return x if axis == x.rank - 1 else ops.reshape_to(x, [*sizes[:axis], ops.size_product(sizes[axis:])])


def _shaped_like(value: TensorLike, x: Tensor) -> Tensor:
    return ops.reshape_to(value, ops.sizes_of(x))


@converts("LayerNormalization")
def layer_norm(node: OnnxNode) -> list[Result]:
    stash = dtype_of(node.get("stash_type", 1))
    x, scale, bias, epsilon = node[0], node[1], node.optional(2), node.get("epsilon", 1e-5)
    axis = normalize_axis(node.get("axis", -1), x.rank)
    if _fits_last_axis(x, axis, scale, bias):
        normal = ops.LayerNorm(x, scale, bias, epsilon).result
    else:
        normal = _affine(_shaped_like(ops.LayerNorm(_as_last_axis(x, axis), epsilon=epsilon), x), scale, bias)
    if not (node.wants(1) or node.wants(2)):
        return [normal]
    mean, variance = _moments(cast(x, widest(x.dtype, DType.f32)), tuple(range(axis, x.rank)))
    return [normal, cast(mean, stash), cast(ops.Rsqrt(variance + epsilon), stash)]


def _moments(x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The standard functions take the variance as a difference of squares, which cancels."""
    mean = ops.ReduceMean(x, axes, True).result
    centred = x - mean
    return mean, ops.ReduceMean(centred * centred, axes, True).result


@converts("MeanVarianceNormalization")
def standardize(node: OnnxNode) -> Result:
    axes = node.get("axes", (0, 1, 2, 3) if node.get("across_channels", 0) else (0, 2, 3))  # the latter before opset 9

    def standardized(x: Tensor) -> TensorLike:
        mean, variance = _moments(x, tuple(axes))
        if not node.get("normalize_variance", 1):
            return x - mean
        epsilon: float = node.get("epsilon", 1e-9)
        return (x - mean) / (ops.Sqrt(variance) + epsilon)

    return in_full_precision(node[0], standardized)


@converts("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(node: OnnxNode) -> Result:
    node.ignore("stash_type")
    x, scale, epsilon = node[0], node[1], node.get("epsilon", 1e-5)
    axis = normalize_axis(node.get("axis", -1), x.rank)
    if _fits_last_axis(x, axis, scale):
        return ops.RMSNorm(x, scale, epsilon)
    return _affine(_shaped_like(ops.RMSNorm(_as_last_axis(x, axis), epsilon=epsilon), x), scale, None)


def group_norm(x: Tensor, groups: int, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    """Scale and bias run over the channels or, as in opset 18, over the groups."""
    batch, channels, *image = ops.sizes_of(x)
    grouped = ops.reshape_to(x, [batch, groups, ops.size_product([x.dim(1) // groups, *image])])
    standard = ops.LayerNorm(grouped, epsilon=epsilon).result
    if scale.dim(0) != channels:
        return _shaped_like(_affine(standard, along_axis(scale, 1, 3), along_axis(bias, 1, 3)), x)
    return _affine(_shaped_like(standard, x), along_axis(scale, 1, x.rank), along_axis(bias, 1, x.rank))


@converts("GroupNormalization")
def group_normalization(node: OnnxNode) -> Result:
    node.ignore("stash_type")
    return group_norm(node[0], node.get("num_groups"), node[1], node[2], node.get("epsilon", 1e-5))


@converts("LpNormalization")
def lp_norm(node: OnnxNode) -> Result:
    p, axes = node.choice("p", 2, 1), (node.get("axis", -1),)

    def normalized(x: Tensor) -> TensorLike:
        total = ops.ReduceSum(ops.Abs(x) if p == 1 else x * x, axes, True)
        length = total if p == 1 else ops.Sqrt(total)
        return x / ops.Where(ops.Equal(length, 0), 1, length)

    return in_full_precision(node[0], normalized)


@converts("LRN")
def local_response_norm(node: OnnxNode) -> Result:
    return in_full_precision(node[0], lambda x: _local_response_norm(node, x))


def _local_response_norm(node: OnnxNode, x: Tensor) -> TensorLike:
    size = node.get("size")
    batch, channels, *image = ops.sizes_of(x)
    squares = ops.reshape_to(x * x, [batch, 1, channels, ops.size_product(image)])
    means = ops.AveragePool(ops.pad_axis(squares, 2, (size - 1) // 2, size // 2), (size, 1))
    return x * ops.Pow(
        _shaped_like(means, x) * node.get("alpha", 1e-4) + node.get("bias", 1.0), -node.get("beta", 0.75)
    )


def _hardmax(x: Tensor, axis: int) -> Tensor:
    winners = unsqueeze(ops.ArgMax(x, axis, DType.i32), -1)
    return move_axis(cast(ops.Equal(winners, positions(ops.sizes_of(x)[axis])), x.dtype), -1, axis)


@converts("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: OnnxNode) -> Result:
    def apply(x: Tensor, axis: int) -> Tensor:
        return _hardmax(x, axis) if node.op_type == "Hardmax" else getattr(ops, node.op_type)(x, axis).result

    x, axis = node[0], node.get("axis", -1 if node.opset >= 13 else 1)
    if node.opset >= 13 or axis == -1:
        return apply(x, axis)
    axis = normalize_axis(axis, x.rank)  # before opset 13, all axes from this one on count as one
    if all(size == 1 for size in x.shape[axis + 1 :]):
        return apply(x, axis)
    return _shaped_like(apply(flatten_at(x, axis), -1), x)
