import ml_dtypes
import numpy as np
import pytest

from nom.errors import ModelError, UnsupportedError
from nom.formats.circle import read, write
from nom.ir.types import DType
from nom.onert.graph import Graph, Model
from nom.onert.operand import Operand
from nom.onert.weights import densify, dequantize_blocks
from nom.runtimes import run_file
from support.circle_files import CORPUS, constant, single


def dense(size):
    return {"format": 0, "dense_size": size}


def rows(segments, indices):
    vectors = [("Int32Vector", {"values": np.int32(values)}) for values in (segments, indices)]
    return {"format": 1, "dense_size": 0, "array_segments": vectors[0], "array_indices": vectors[1]}


def sparse(count, order, levels, block_map=(), shape=(4, 6)):
    sparsity = {"traversal_order": order, "block_map": block_map, "dim_metadata": levels}
    data = np.arange(1, count + 1, dtype=np.float32).view(np.uint8)
    return Operand(shape, data=data, extras={"sparsity": sparsity})


def densified_by_litert(operand, path):
    write(Model([single("DENSIFY", [operand], [Operand(operand.shape, operand.dtype)])]), path)
    return run_file(path, []).outputs[0]


@pytest.mark.parametrize(
    "operand",
    [
        sparse(3, (0, 1), [dense(4), rows([0, 2, 2, 2, 3], [1, 5, 0])]),
        sparse(3, (1, 0), [rows([0, 2], [1, 4]), rows([0, 1, 3], [3, 0, 2])]),
        sparse(12, (0, 1), [rows([0, 2], [0, 3]), dense(6)]),
        sparse(12, (0, 1, 2, 3), [dense(2), rows([0, 1, 2], [1, 0]), dense(2), dense(3)], (0, 1)),
        sparse(6, (0, 1, 2), [dense(4), rows([0, 1, 1, 3, 3], [2, 0, 1]), dense(2)], (1,)),
    ],
    ids=["rows", "columns", "whole rows", "blocks", "strips"],
)
def test_densify_agrees_with_litert(operand, tmp_path):
    expected = densified_by_litert(operand, tmp_path / "m.tflite")
    np.testing.assert_array_equal(densify(read(tmp_path / "m.tflite").main.operands[0]), expected, strict=True)


@pytest.mark.skipif(not CORPUS.exists(), reason="needs the corpus")
def test_densify_on_a_real_model(tmp_path):
    operands = read(CORPUS / "tflite" / "mediapipe_face_detection_full_range_sparse.tflite").main.operands.values()
    for operand in [operand for operand in operands if "sparsity" in operand.extras][::9]:
        alone = Operand(operand.shape, operand.dtype, data=operand.data, extras=operand.extras)
        np.testing.assert_array_equal(densify(operand), densified_by_litert(alone, tmp_path / "m.tflite"), strict=True)


@pytest.mark.parametrize(
    ("operand", "error", "cause"),
    [
        (sparse(1, (0, 0), [dense(4), dense(6)]), ModelError, "traversal order"),
        (sparse(1, (0, 1), [dense(2**30), dense(6)]), ModelError, "axis 0 has size 4"),
        (sparse(1, (0, 1), [dense(4), rows([0, 1], [0])]), ModelError, "segments"),
        (sparse(6, (0, 1), [rows([0, 1], [4]), dense(6)]), ModelError, "out of range"),
        (sparse(5, (0, 1), [rows([0, 1], [3]), dense(6)]), ModelError, "too short"),
        (sparse(1, (0, 1), [rows([0, 0], []), dense(2**18)], shape=(2**18, 2**18)), UnsupportedError, "limit is 4 GB"),
    ],
)
def test_bad_sparse_tensors(operand, error, cause):
    with pytest.raises(error, match=cause):
        densify(operand)


def expand(steps, scales, zero_points=None, kind="BlockwiseQuantization", **details):
    graph = Graph()
    details["scales"] = graph.add_operand(constant(scales, np.float16))
    details["zero_points"] = -1 if zero_points is None else graph.add_operand(constant(zero_points, np.int32))
    steps.extras["quantization_details"] = kind, {"block_size": 0} | details
    return dequantize_blocks(graph, steps).tolist()


def test_blocks():
    def ones():
        return constant(np.ones((2, 4)), ml_dtypes.int4)

    assert expand(ones(), [1, 2, 3, 4], block_size=2) == [[1, 1, 2, 2], [3, 3, 4, 4]]
    assert expand(ones(), [[1, 2], [3, 4]], [[0, 1], [2, 3]], block_size=3) == [[1, 1, 1, 0], [-3, -3, -3, -8]]
    assert expand(ones(), [[1, 2, 3, 4]], block_size=2) == [[1, 2, 3, 4]] * 2
    assert expand(ones(), [[1, 2]], block_shape=(2, 2)) == [[1, 1, 2, 2]] * 2
    assert expand(ones(), [1, 2], kind="MultiAxisQuantization", quantized_dimensions=(0,)) == [[1] * 4, [2] * 4]
    two_bits = Operand((4,), DType.opaque, data=np.uint8([0b11_10_01_00]), extras={"type": "INT2"})
    assert expand(two_bits, [1, 2], block_size=2) == [0, 1, -4, -2]
    with pytest.raises(ModelError, match="4 blocks, but 3 scales"):
        expand(ones(), [1, 2, 3], block_size=2)


def test_blocks_agree_with_litert(tmp_path):
    rng = np.random.default_rng(0)
    details = "BlockwiseQuantization", {"scales": 3, "zero_points": -1, "block_size": 32}
    table = constant(rng.integers(-8, 8, (3, 64)), ml_dtypes.int4, extras={"quantization_details": details})
    graph = single("EMBEDDING_LOOKUP", [Operand((3,), DType.i32), table], [Operand((3, 64))], version=4)
    graph.add_operand(constant(rng.random((3, 2)), np.float16))
    write(Model([graph]), path := tmp_path / "m.tflite")
    graph = read(path).main
    expected = run_file(path, [np.int32([0, 1, 2])]).outputs[0]
    np.testing.assert_allclose(dequantize_blocks(graph, graph.operands[1]), expected, rtol=1e-6)


def ggml(name, fields, size):
    rng = np.random.default_rng(0)
    blocks = [rng.random((4, fields)).astype(np.float16).view(np.uint8), rng.integers(0, 256, (4, size), np.uint8)]
    return Operand((2, 64), DType.opaque, data=np.hstack(blocks).reshape(-1), extras={"type": name})


def test_ggml_agrees_with_onert(tmp_path):
    table = ggml("GGML_Q4_0", 1, 16)
    graph = single("GATHER", [table, Operand((2,), DType.i32)], [Operand((2, 64))], "GatherOptions")
    write(Model([graph]), path := tmp_path / "m.circle")
    np.testing.assert_array_equal(dequantize_blocks(graph, table), run_file(path, [np.int32([0, 1])]).outputs[0])


def test_other_ggml_types():
    table = ggml("GGML_Q8_0", 1, 32)
    expected = table.data[2:34].view(np.int8) * table.data[:2].view(np.float16).astype(np.float32)
    np.testing.assert_array_equal(dequantize_blocks(Graph(), table)[0, :32], expected)
    table = ggml("GGML_Q4_1", 2, 16)
    scale, minimum = table.data[:4].view(np.float16).astype(np.float32)
    np.testing.assert_array_equal(
        dequantize_blocks(Graph(), table)[0, 16:32], (table.data[4:20] >> 4) * scale + minimum
    )
    with pytest.raises(UnsupportedError, match="GGML_Q8_1"):
        dequantize_blocks(Graph(), ggml("GGML_Q8_1", 2, 32))
