import random
import zipfile

import flatbuffers
import numpy as np
import pytest

from nom.errors import ModelError, UnsupportedError
from nom.formats.circle import read, write
from nom.onert.weights import densify, dequantize_blocks
from support.circle_files import adder, pack, rich_model, table


def edit(path, **changes):
    """Change the fields of one table of a model."""

    def apply(model):
        target = model
        for step in path.split():
            target = target[int(step)] if step.isdigit() else getattr(target, step)
        assert changes.keys() <= vars(target).keys()
        vars(target).update(changes)

    return apply


def nest(model):
    def caller(callee):
        options = table(".tflite", "CallOnceOptions", initSubgraphIndex=callee)
        operator = table(".tflite", "Operator", builtinOptionsType=103, builtinOptions=options)
        return table(".tflite", "SubGraph", operators=[operator])

    model.subgraphs[1:] = [*map(caller, range(2, 66)), table(".tflite", "SubGraph")]


TENSORS, OPERATORS = "subgraphs 0 tensors", "subgraphs 0 operators"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (edit("", subgraphs=[], signatureDefs=[]), "no graph"),
        (edit("subgraphs 0", outputs=[99]), "output is tensor 99, but there are 14"),
        (edit(f"{OPERATORS} 0", inputs=[0, -2]), "FULLY_CONNECTED refers to tensor -2"),
        (edit(f"{OPERATORS} 0", opcodeIndex=4), "operator code 4, but there are 4"),
        (edit(f"{OPERATORS} 0", inputs=[13]), "cycle"),
        (edit(f"{OPERATORS} 0", outputs=[13]), "two operators write"),
        (edit(f"{OPERATORS} 0", builtinOptionsType=200), "no BuiltinOptions number 200"),
        (edit(f"{OPERATORS} 2 builtinOptions2", decompositionSubgraphIndex=2), "calls subgraph 2, but there are 2"),
        (edit(f"{OPERATORS} 2 builtinOptions2", decompositionSubgraphIndex=0), "in a cycle: 0 -> 0"),
        (nest, "nested 65 deep; the limit is 64"),
        (edit("operatorCodes 0", builtinCode=5000), "no operator number 5000"),
        (edit(f"{TENSORS} 1", buffer=8), "'weights' refers to buffer 8, but there are 8"),
        (edit(f"{TENSORS} 1", shape=[5]), "needs 20 bytes, but its buffer is too short: 16"),
        (edit(f"{TENSORS} 8", shape=[9]), "needs 5 bytes"),
        (edit(f"{TENSORS} 1", shape=[1], type=5), "corrupt table of strings"),
        (edit(f"{TENSORS} 0", type=99), "no tensor type 99"),
        (edit(f"{TENSORS} 0", shape=[1] * 33), "rank 33; the limit is 32"),
        (edit(f"{TENSORS} 0", shape=[-2]), "negative size"),
        (edit(f"{TENSORS} 0", shape=[2**30] * 3), "limit of 1 TB"),
        (edit(f"{TENSORS} 0", shape=[0] + [2**30] * 3), "limit of 1 TB"),
        (edit(f"{TENSORS} 6 quantization", quantizedDimension=2), "2 scales along axis 2"),
        (edit(f"{TENSORS} 6 quantization", zeroPoint=[0, 0, 0]), "2 scales and 3 zero points"),
        (edit(f"{TENSORS} 8 quantization details", scales=14), "scales in tensor 14"),
        (edit("buffers 1", offset=10**6, size=4), "truncated or corrupt: a buffer stored after the flatbuffer"),
        (edit("metadata 0", buffer=9), "metadata entry refers to buffer 9"),
        (edit("signatureDefs 0", subgraphIndex=2), "'serve' is for subgraph 2"),
        (edit("signatureDefs 0 inputs 0", tensorIndex=14), "'serve' refers to tensor 14"),
    ],
)
def test_the_cause_is_named(damage, cause, tmp_path):
    damage(model := rich_model(".tflite"))
    with pytest.raises(ModelError, match=rf"m\.tflite: .*{cause}"):
        read(pack(model, tmp_path / "m.tflite"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.circle", b"", "is empty"),
        ("m.circle", b"\x08\0\0", "truncated"),
        ("m.tflite", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        ("m.tflite", b"\x08\0\0\0CIR0", "is a Circle file.*rename"),
        ("m.circle", b"\x08\x09\x12\x07pytorch", "looks like ONNX"),
        ("m.circle", b"<!DOCTYPE html>", "not a Circle file"),
        ("m.bin", b"\x08\0\0\0CIR0", "not a .circle file"),
    ],
)
def test_files_that_are_no_models(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=cause):
        read(tmp_path / name)


def test_tflite_under_the_name_circle_is_read_as_onert_would(tmp_path):
    path = pack(rich_model(".tflite"), tmp_path / "m.tflite").rename(tmp_path / "m.CIRCLE")
    assert read(path).main.operands[8].extras["quantization_details"][0] == "BlockwiseQuantization"


def test_every_truncation_is_refused(tmp_path):
    write(adder(np.ones(4, np.float32)), path := tmp_path / "m.circle")
    content = path.read_bytes()
    for size in range(8, len(content)):
        path.write_bytes(content[:size])
        with pytest.raises(ModelError, match="truncated"):
            read(path)


def finish(builder, slot, offset, path):
    builder.StartObject(slot + 1)
    builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    builder.Finish(builder.EndObject(), b"CIR0")
    path.write_bytes(builder.Output())
    return path


def test_a_field_of_a_newer_schema_is_not_dropped_in_silence(tmp_path):
    builder = flatbuffers.Builder()
    with pytest.raises(ModelError, match=r"newer than the installed Circle schema.*field 20 in Model"):
        read(finish(builder, 20, builder.CreateString("new"), tmp_path / "m.circle"))


def test_a_small_file_cannot_unfold_into_a_huge_one(tmp_path):
    def many(item):
        builder.StartVector(4, 2000, 4)
        for _ in range(2000):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    builder = flatbuffers.Builder()
    builder.StartObject(0)
    tensors = many(builder.EndObject())
    builder.StartObject(1)
    builder.PrependUOffsetTRelativeSlot(0, tensors, 0)
    with pytest.raises(ModelError, match=r"more than .* tables"):
        read(finish(builder, 2, many(builder.EndObject()), tmp_path / "m.circle"))


def test_external_data_is_embedded_or_named_as_missing(tmp_path):
    model = rich_model(".tflite")
    edit(f"{TENSORS} 1", buffer=0, externalBuffer=7)(model)
    model.externalBufferGroups = [table(".tflite", "ExternalBufferGroup", name="weights.bin")]
    model.externalBuffers = [table(".tflite", "ExternalBuffer", id=7, offset=4, length=16)]
    path = pack(model, tmp_path / "m.tflite")
    with pytest.raises(ModelError, match=r"external data is missing.*weights\.bin"):
        read(path)
    np.arange(4, dtype=np.float32).tofile(tmp_path / "weights.bin")
    with pytest.raises(ModelError, match="external data is truncated"):
        read(path)
    np.arange(5, dtype=np.float32).tofile(tmp_path / "weights.bin")
    write(read(path), tmp_path / "m.circle")
    assert read(tmp_path / "m.circle").main.operands[1].value.tolist() == [[1, 2], [3, 4]]


def mutate(content, rng):
    mutant = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        place = rng.randrange(len(mutant) - 4)
        match rng.randrange(4):
            case 0:
                mutant[place] ^= 1 << rng.randrange(8)
            case 1:
                mutant[place] = rng.randrange(256)
            case 2:
                word = rng.choice([0, 1, 4, 2**31 - 1, 2**31, 2**32 - 1, rng.randrange(len(mutant))])
                mutant[place & ~3 : (place & ~3) + 4] = word.to_bytes(4, "little")
            case 3:
                del mutant[place : place + rng.choice([0, 1, 4])]
    return mutant


def use(model, directory):
    write(model, directory / "out.circle")
    for operand in model.main.operands.values():
        if "quantization_details" in operand.extras and operand.name != "custom":
            assert dequantize_blocks(model.main, operand).shape == operand.shape
        elif operand.is_constant:
            assert densify(operand).shape == operand.shape
    return read(directory / "out.circle")


@pytest.mark.parametrize("suffix", [".circle", ".tflite"])
def test_a_mutant_is_read_or_refused(suffix, tmp_path):
    path = pack(rich_model(suffix), tmp_path / f"m{suffix}")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(zipfile.ZipInfo("labels.txt"), "cat")
    content, rng, mutants, survivors = path.read_bytes(), random.Random(0), 1000, 0
    for _ in range(mutants):
        path.write_bytes(mutate(content, rng))
        try:
            model = read(path)
            assert len(use(model, tmp_path).main.operations) == len(model.main.operations)
            survivors += 1
        except (ModelError, UnsupportedError):
            pass
    assert mutants / 10 < survivors < mutants * 0.9
