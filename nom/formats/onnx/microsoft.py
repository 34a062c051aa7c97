"""onnxruntime's fused operators, which its transformer optimiser and Optimum leave in a model."""

from __future__ import annotations

import numpy as np

from nom import ops
from nom.errors import UnsupportedError
from nom.formats.onnx.build import along_axis, cast, concat, move_axis, positions, scaled, transpose, unsqueeze
from nom.formats.onnx.linear import matmul
from nom.formats.onnx.node import Node, Result, converts
from nom.formats.onnx.normalization import group_norm
from nom.ir.operator import as_tensor
from nom.ir.types import DType
from nom.ir.value import Const, Tensor, TensorLike


def _plus(x: TensorLike, *addends: Tensor | None) -> Tensor:
    total = as_tensor(x)
    for addend in filter(None, addends):
        total = (total + addend).result
    return total


def _refuse_inputs_from(node: Node, place: int) -> None:
    if any(node.inputs[place:]):
        raise UnsupportedError(f"nom knows only its first {place} inputs")


@converts("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def gelu(node: Node) -> Result:
    return ops.Gelu(_plus(node[0], node.optional(1)), node.op_type == "FastGelu")


@converts("com.microsoft.QuickGelu")
def quick_gelu(node: Node) -> Result:
    return node[0] * ops.Sigmoid(scaled(node[0], node.get("alpha", 1.702)))


@converts("com.microsoft.FusedMatMul")
def fused_matmul(node: Node) -> Result:
    a, b = (
        move_axis(x, 0, -2) if node.get(f"transBatch{side}", 0) else x
        for x, side in zip(node.tensors, "AB", strict=True)
    )
    a, b = (move_axis(x, -1, -2) if node.get(f"trans{side}", 0) and x.rank > 1 else x for x, side in zip((a, b), "AB"))
    return scaled(matmul(a, b), node.get("alpha", 1.0))


@converts("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def skip_norm(node: Node) -> list[Result]:
    if node.wants(1) or node.wants(2):
        raise UnsupportedError("its statistics are outputs")
    epsilon, simplified = node.get("epsilon", 1e-12), "Simplified" in node.op_type
    total = _plus(node[0], node.optional(3 if simplified else 4), node[1])
    normal = (
        ops.RMSNorm(total, node[2], epsilon) if simplified else ops.LayerNorm(total, node[2], node.optional(3), epsilon)
    )
    return [normal, None, None, total]


@converts("com.microsoft.GroupNorm")
def grouped_norm(node: Node) -> Result:
    channels = -1 if node.get("channels_last", 1) else 1
    scale, bias = (cast(node[index], node[0].dtype) for index in (1, 2))
    normal = group_norm(move_axis(node[0], channels, 1), node.get("groups"), scale, bias, node.get("epsilon", 1e-5))
    return move_axis(ops.SiLU(normal) if node.get("activation") else normal, 1, channels)


@converts("com.microsoft.EmbedLayerNormalization")
def embed(node: Node) -> list[Result]:
    node.ignore("mask_index_type")
    batch, length = ops.sizes_of(node[0])
    segments = node.optional(1) and ops.Gather(node[4], node[1]).result
    total = _plus(
        ops.Gather(node[2], node[0]), ops.Gather(node[3], node.optional(8) or positions(length)).result, segments
    )
    mask = node.optional(7)
    lengths = ops.broadcast_to(np.int32(0), [batch]) if mask is None else ops.ReduceSum(mask, (1,))
    return [ops.LayerNorm(total, node[5], node[6], node.get("epsilon", 1e-12)), lengths, total]


def _split_heads(x: Tensor, heads: int) -> Tensor:
    if x.rank == 4:
        return x
    return transpose(ops.reshape_to(x, [*ops.sizes_of(x)[:2], heads, x.dim(2) // heads]), (0, 2, 1, 3))


def _merge_heads(x: TensorLike) -> Tensor:
    batch, heads, length, size = ops.sizes_of(x)
    return ops.reshape_to(transpose(x, (0, 2, 1, 3)), [batch, length, ops.size_product([heads, size])])


def _attend(node: Node, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, bias: Tensor | None) -> Tensor:
    queries, keys, penalty = ops.sizes_of(query)[2], ops.sizes_of(key)[2], node.get("mask_filter_value", -10000.0)
    if mask is not None:
        if mask.rank > 3 or (mask.rank == 1 and mask.shape[0] not in (query.shape[0], None)):
            raise UnsupportedError(f"its mask has the shape {list(mask.shape)}")
        hidden = ops.GreaterOrEqual(positions(keys), unsqueeze(mask, 1)) if mask.rank == 1 else ops.LessOrEqual(mask, 0)
        bias = _plus(unsqueeze(cast(hidden, query.dtype) * penalty, *range(1, 5 - hidden.rank)), bias)
    if node.get("unidirectional", 0):
        future = ops.Greater(positions(keys), along_axis(positions(queries) + (keys - queries), 0, 2))
        bias = _plus(ops.Where(future, Const(np.array(-np.inf, query.dtype.numpy)), 0), bias)
    return _merge_heads(ops.Attention(query, key, value, bias, node.get("scale", 0.0) or query.dim(3) ** -0.5))


@converts("com.microsoft.Attention")
def packed_attention(node: Node) -> list[Result]:
    _refuse_inputs_from(node, 6)
    node.choice("do_rotary", 0)
    sizes = node.get("qkv_hidden_sizes", None) or [node[1].dim(1) // 3] * 3
    projected = ops.Split(_plus(matmul(node[0], node[1]), node.optional(2)), -1, tuple(sizes))
    query, *fresh = (_split_heads(part, node.get("num_heads")) for part in projected.results)
    if past := node.optional(4):
        fresh = [concat([ops.Gather(past, np.int32(place)), x], 2) for place, x in enumerate(fresh)]
    attended = _attend(node, query, fresh[0], fresh[1], node.optional(3), node.optional(5))
    return [attended, concat([unsqueeze(x, 0) for x in fresh], 0) if node.wants(1) else None]


@converts("com.microsoft.MultiHeadAttention")
def multi_head_attention(node: Node) -> list[Result]:
    _refuse_inputs_from(node, 8)
    if not (node.optional(1) and node.optional(2)):
        raise UnsupportedError("its keys and values are packed")
    parts = [node[0], node[1], node[2]]
    if node.optional(3):
        widths = tuple(x.dim(2) if x.rank == 3 else x.dim(1) * x.dim(3) for x in parts)
        parts = [_plus(x, bias) if x.rank == 3 else x for x, bias in zip(parts, ops.Split(node[3], 0, widths).results)]
    query, key, value = (_split_heads(x, node.get("num_heads")) for x in parts)
    if node.optional(6):
        key, value = concat([node[6], key], 2), concat([node[7], value], 2)
    return [_attend(node, query, key, value, node.optional(4), node.optional(5)), key, value]


@converts("com.microsoft.RotaryEmbedding")
def rotary_embedding(node: Node) -> Result:
    x, ids, width = node[0], node[1], 2 * node[2].dim(1)
    node.ignore("rotary_embedding_dim")
    heads = _split_heads(x, node.get("num_heads", 0) or x.dim(-1) // width)
    if ids.rank < 2:
        ids = unsqueeze(cast(ids, DType.i32) + positions(ops.sizes_of(heads)[2]), 0)
    cos, sin = (unsqueeze(ops.Gather(node[index], ids), 1) for index in (2, 3))
    order = np.arange(width).reshape(-1, 2).T.ravel() if node.get("interleaved", 0) else None
    turning = ops.slice_axis(heads, -1, 0, width) if order is None else ops.Gather(heads, order, -1)
    turned = ops.RoPE(turning, concat([cos, cos], -1), concat([sin, sin], -1))
    parts = [turned if order is None else ops.Gather(turned, np.argsort(order), -1)]
    whole = concat([*parts, ops.slice_axis(heads, -1, width, None)] if width < heads.dim(3) else parts, -1)
    return whole if x.rank == 4 else _merge_heads(whole)


@converts("com.microsoft.MatMulNBits")
def blockwise_matmul(node: Node) -> Result:
    node.ignore("accuracy_level")
    if node.optional(4):
        raise UnsupportedError("its blocks are permuted")
    depth, columns, block, bits = node.get("K"), node.get("N"), node.get("block_size"), node.choice("bits", 4, 8, 2)
    blocks = -(-depth // block)

    def unpacked(index: int, count: int) -> Const:
        shifts = np.arange(0, 8, bits, dtype=np.uint8)
        values = node.array(index, "weights").reshape(columns, -1, 1) >> shifts & 2**bits - 1
        return Const(values.reshape(columns, -1)[:, :count].reshape(columns, blocks, -1), copy=False)

    given = node.optional(3)
    zeros = (
        Const(np.uint8(2 ** (bits - 1))) if given is None else given if given.dtype.is_float else unpacked(3, blocks)
    )
    scale, zero_point = (
        ops.reshape(cast(x, DType.f32), [columns, blocks, 1] if x.rank else []) for x in (node[2], zeros)
    )
    weight = ops.reshape(ops.DequantizeLinear(unpacked(1, blocks * block), scale, zero_point), [columns, -1])
    return ops.FullyConnected(node[0], cast(ops.slice_axis(weight, 1, 0, depth), node[0].dtype), node.optional(5))
