"""Nothing is lost between reading and writing, as the schemas' own bindings see it."""

import pickle
import struct
import zipfile

import numpy as np
import pytest

from nom.errors import UnsupportedError
from nom.formats.circle import read, write
from nom.formats.circle.schema import BY_SUFFIX
from nom.ir.types import DType, Quantization
from nom.runtimes import run_file
from support.circle_files import CORPUS, adder, appended_files, bindings, fields, pack, rich_model, table, unpack

SUFFIXES = [".circle", ".tflite"]
OTHER = dict(zip(SUFFIXES, reversed(SUFFIXES)))


def convert(source, target):
    write(read(source), target)
    return target


@pytest.mark.parametrize("source", sorted(CORPUS.glob("[ct]*/*")), ids=lambda path: path.name)
def test_corpus_keeps_every_field(source, tmp_path):
    own = ".tflite" if source.read_bytes()[4:8] == b"TFL3" else ".circle"
    result = convert(source, tmp_path / f"out{own}")
    assert fields(unpack(result)) == fields(unpack(source))
    assert appended_files(result) == appended_files(source)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_field_survives_both_formats(suffix, tmp_path):
    source = pack(rich_model(suffix), tmp_path / f"in{suffix}")
    halfway = convert(source, tmp_path / f"halfway{OTHER[suffix]}")
    assert fields(unpack(convert(source, tmp_path / f"same{suffix}"))) == fields(unpack(source))
    assert fields(unpack(halfway)) == fields(unpack(pack(rich_model(OTHER[suffix]), tmp_path / f"x{OTHER[suffix]}")))
    assert fields(unpack(convert(halfway, tmp_path / f"back{suffix}"))) == fields(unpack(source))


def test_what_the_ir_holds(tmp_path):
    model = read(pack(rich_model(".tflite"), tmp_path / "in.tflite"))
    operands = {operand.name: operand for operand in model.main.operands.values()}
    dense, custom, composite = model.main.operations.values()
    assert (dense.name, dense.version, dense.inputs, dense.options["keep_num_dims"]) == (
        "FullyConnected",
        5,
        [0, 1, -1],
        True,
    )
    assert (custom.label, custom.custom_options, custom.intermediates) == ("Mine", b"\0\xff\7", [5])
    assert composite.options["composite_attributes"] == b"\x09\x08"
    assert operands["weights"].value.tolist() == [[1, 2], [3, 4]]
    assert operands["weights"].data is operands["same weights"].data
    assert operands["per channel"].quantization == Quantization([0.5, 0.25], [0, 1], 1)
    assert operands["y"].quantization is None
    assert operands["blocks"].quantization is None
    assert operands["blocks"].extras["quantization_details"][1]["block_size"] == 2
    assert not operands["intermediate"].is_constant
    assert (operands[""].shape, operands[""].shape_signature) == ((1, 2), (-1, 2))
    assert model.metadata == [("min_runtime_version", b"1.5.0")]


def test_a_pickled_model_gives_the_same_bytes(tmp_path):
    first = convert(pack(rich_model(".circle"), tmp_path / "in.circle"), tmp_path / "first.circle")
    write(pickle.loads(pickle.dumps(read(first))), tmp_path / "second.circle")
    assert (tmp_path / "second.circle").read_bytes() == first.read_bytes()


def test_edits_win_over_what_the_file_had(tmp_path):
    model = read(pack(rich_model(".tflite"), tmp_path / "in.tflite"))
    operands = list(model.main.operands.values())
    operands[2].data = np.zeros(4, np.float32)
    operands[3].quantization = Quantization(2)
    operands[12].name, operands[12].shape = "named", (3, 2)
    next(iter(model.main.operations.values())).version = 6
    write(model, tmp_path / "out.tflite")
    result = read(tmp_path / "out.tflite")
    operands = list(result.main.operands.values())
    assert (operands[1].value.sum(), operands[2].value.sum()) == (10, 0)
    assert (operands[3].quantization, operands[12].name, operands[12].shape) == (Quantization(2), "named", (3, 2))
    assert next(iter(result.main.operations.values())).version == 6


def filled_options(suffix, name):
    """The table with every field away from its default."""
    options = table(suffix, name)
    for attribute, field in zip(vars(options), BY_SUFFIX[suffix].fields(name).values(), strict=True):
        scalar = (
            not field.default if field.target == "?" else 0.75 if field.target == "f" else 1 + 2 * bool(field.default)
        )
        setattr(options, attribute, {"scalar": scalar, "string": "text", "numbers": [1, 1]}[field.kind])
    return options


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_operator_and_every_table_of_options(suffix, tmp_path):
    def members(enum):
        return {name: number for name, number in vars(bindings(suffix, enum)).items() if name[0] != "_"}

    model = rich_model(suffix)
    model.operatorCodes = [
        table(suffix, "OperatorCode", builtinCode=number, deprecatedBuiltinCode=min(number, 127), version=2)
        for number in members("BuiltinOperator").values()
    ]
    operators = [table(suffix, "Operator", opcodeIndex=index) for index in range(len(model.operatorCodes))]
    for union, field in (("BuiltinOptions", "builtinOptions"), ("BuiltinOptions2", "builtinOptions2")):
        operators += [
            table(suffix, "Operator", **{f"{field}Type": tag, field: filled_options(suffix, name)})
            for name, tag in members(union).items()
            if tag
        ]
    model.subgraphs[0].operators = operators
    source = pack(model, tmp_path / f"in{suffix}")
    assert len(operators) > 350
    assert fields(unpack(convert(source, tmp_path / f"out{suffix}"))) == fields(unpack(source))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_tensor_type_is_kept_or_refused_by_name(suffix, tmp_path):
    for name, number in BY_SUFFIX[suffix].numbers("TensorType").items():
        model = rich_model(suffix)
        model.subgraphs[1].tensors[0].type = number
        source = pack(model, tmp_path / f"in{suffix}")
        assert unpack(convert(source, tmp_path / f"same{suffix}")).subgraphs[1].tensors[0].type == number
        target = tmp_path / f"other{OTHER[suffix]}"
        if (translated := getattr(bindings(OTHER[suffix], "TensorType"), name, None)) is not None:
            assert unpack(convert(source, target)).subgraphs[1].tensors[0].type == translated
        else:
            assert read(source).subgraphs[1].operands[0].dtype is DType.opaque
            with pytest.raises(UnsupportedError, match=name):
                convert(source, target)


def set_options(model, suffix, name, **values):
    operator = model.subgraphs[0].operators[0]
    operator.builtinOptionsType = getattr(bindings(suffix, "BuiltinOptions"), name)
    operator.builtinOptions = table(suffix, name, **values)


def test_options_that_the_formats_spell_differently(tmp_path):
    for name, given, expected in [
        ("BatchMatMulOptions", {"adjY": True}, {"adjointLhs": False, "adjointRhs": True}),
        ("CastOptions", {"inDataType": 20}, {"inDataType": -1}),
    ]:
        set_options(model := rich_model(".tflite"), ".tflite", name, **given)
        result = unpack(convert(pack(model, tmp_path / "in.tflite"), tmp_path / "out.circle"))
        assert vars(result.subgraphs[0].operators[0].builtinOptions).items() >= expected.items()


def blocks(model):
    return model.subgraphs[0].tensors[8].quantization


@pytest.mark.parametrize(
    ("suffix", "edit", "named"),
    [
        (".circle", lambda m: vars(m.operatorCodes[2]).update(builtinCode=0, deprecatedBuiltinCode=-6), "RMS_NORM"),
        (".circle", lambda m: set_options(m, ".circle", "FullyConnectedOptions", weightsFormat=127), "SHUFFLED16x1"),
        (".circle", lambda m: vars(m.subgraphs[0].tensors[6]).update(compressionType=1), "compression_type"),
        (".circle", lambda m: vars(blocks(m)).update(detailsType=2, details=table(".circle", "MXQuantization")), "MX"),
        (".tflite", lambda m: vars(blocks(m).details).update(blockShape=[2]), "block_shape"),
        (".tflite", lambda m: set_options(m, ".tflite", "FullyConnectedOptions", quantSpec=[1]), "quant_spec"),
    ],
)
def test_what_the_other_format_lacks_is_refused_by_name(suffix, edit, named, tmp_path):
    edit(model := rich_model(suffix))
    source = pack(model, tmp_path / f"in{suffix}")
    assert fields(unpack(convert(source, tmp_path / f"same{suffix}"))) == fields(unpack(source))
    with pytest.raises(UnsupportedError, match=named):
        convert(source, tmp_path / f"other{OTHER[suffix]}")
    assert {path.stem for path in tmp_path.iterdir()} == {"in", "same"}


def test_circle_gets_no_empty_vectors_and_both_code_fields(tmp_path):
    write(adder(np.ones(2, np.float32)), tmp_path / "in.tflite")
    model = unpack(tmp_path / "in.tflite")
    model.buffers[0].data = []
    model.operatorCodes[0].deprecatedBuiltinCode = bindings(".tflite", "BuiltinOperator").SUB
    set_options(model, ".tflite", "SubOptions")
    result = convert(pack(model, tmp_path / "in.tflite"), tmp_path / "out.circle")
    assert unpack(result).buffers[0].data is None
    assert unpack(result).operatorCodes[0].builtinCode == model.operatorCodes[0].deprecatedBuiltinCode
    assert run_file(result, [np.float32([5, 7])]).outputs[0].tolist() == [4, 6]


@pytest.mark.parametrize("files", [{"labels.txt": b"cat\ndog\n", "vocabulaire é": b"a" * 999}, {}])
def test_appended_files_keep_offsets_that_count_from_the_start(files, tmp_path):
    write(adder(np.ones(2, np.float32)), source := tmp_path / "in.tflite")
    with zipfile.ZipFile(source, "a", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    model = read(source)
    model.description = "longer than it was" * 9
    write(model, result := tmp_path / "out.circle")
    content = result.read_bytes()
    size, directory = struct.unpack("<II", content[-10:-2])
    assert directory + size == len(content) - 22
    if files:
        assert content[struct.unpack_from("<I", content, directory + 42)[0] :].startswith(b"PK\3\4")
    assert appended_files(result) == files
    assert run_file(result, [np.float32([1, 2])]).outputs[0].tolist() == [2, 3]
    assert convert(result, tmp_path / "again.circle").read_bytes() == content


def test_other_appended_bytes_are_kept(tmp_path):
    write(adder(np.ones(2, np.float32)), source := tmp_path / "in.tflite")
    source.write_bytes(source.read_bytes() + b"signed by someone")
    assert convert(source, tmp_path / "out.tflite").read_bytes() == source.read_bytes()


def test_data_after_the_flatbuffer_moves_inside(tmp_path):
    model = rich_model(".tflite")
    model.buffers[1].offset = 1
    model.buffers[2] = table(".tflite", "Buffer", offset=4096, size=16)
    vars(model.subgraphs[0].operators[1]).update(
        customOptions=None, largeCustomOptionsOffset=4112, largeCustomOptionsSize=3
    )
    source = pack(model, tmp_path / "in.tflite")
    source.write_bytes(source.read_bytes().ljust(4096, b"\0") + np.float32([1, 2, 3, 4]).tobytes() + b"\0\xff\7")
    expected = pack(rich_model(".circle"), tmp_path / "expected.circle")
    assert fields(unpack(convert(source, tmp_path / "out.circle"))) == fields(unpack(expected))
    assert "appended" not in read(source).extras


def test_buffers_on_the_same_bytes_are_written_once(tmp_path):
    model, weights = rich_model(".tflite"), np.arange(1000, dtype=np.float32).tobytes()
    model.buffers[2], model.buffers[5] = (table(".tflite", "Buffer", offset=4096, size=4000) for _ in range(2))
    source = pack(model, tmp_path / "in.tflite")
    source.write_bytes(source.read_bytes().ljust(4096, b"\0") + weights)
    result = convert(source, tmp_path / "out.circle")
    assert [unpack(result).buffers[index].data.tobytes() for index in (2, 5)] == [weights] * 2
    assert result.read_bytes().count(weights) == 1
