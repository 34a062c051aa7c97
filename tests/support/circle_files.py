"""Small models for the tests of the file formats, and files made and compared with the schemas' own bindings."""

import io
import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as tflite
from circle_schema import circle

from nom.ir.types import DType
from nom.onert.graph import Graph, Model
from nom.onert.index import OperandIndex
from nom.onert.operand import Operand
from nom.onert.operations import Operation

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
IDENTIFIERS = {".circle": b"CIR0", ".tflite": b"TFL3"}


def constant(value, dtype=None, name="constant", **fields):
    array = np.asarray(value, dtype)
    return Operand(array.shape, DType.of(array.dtype), name, data=array, **fields)


def single(code, inputs, outputs, table=None, options=None, *, used=None, **fields):
    """A graph of one operator. Its inputs are those that are not constant, its outputs those that `used` lists."""
    graph = Graph()
    operands = [OperandIndex(-1) if operand is None else graph.add_operand(operand) for operand in inputs]
    results = [graph.add_operand(operand) for operand in outputs]
    for index, operand in graph.operands.items():
        operand.name = operand.name or f"t{index}"
    graph.inputs = [i for i, x in zip(operands, inputs) if x and not x.is_constant and not x.is_variable]
    graph.outputs = list(results) if used is None else [results[place] for place in used]
    graph.add_operation(Operation.create(code, operands, results, options_table=table, options=options or {}, **fields))
    return graph


def adder(addend):
    """y = x + addend"""
    x, y = (Operand(addend.shape, DType.of(addend.dtype), name) for name in "xy")
    return Model([single("ADD", [x, constant(addend)], [y], "AddOptions")])


def bindings(suffix, name):
    """A class of the object API, or an enum."""
    return getattr(tflite if suffix == ".tflite" else getattr(circle, name.removesuffix("T")), name)


def table(suffix, kind, /, **fields):
    made = bindings(suffix, f"{kind}T")()
    assert fields.keys() <= vars(made).keys()
    vars(made).update(fields)
    return made


def pack(model, path):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), IDENTIFIERS[path.suffix])
    path.write_bytes(builder.Output())
    return path


def unpack(path):
    content = path.read_bytes()
    return bindings(".tflite" if content[4:8] == b"TFL3" else ".circle", "ModelT").InitFromPackedBuf(content)


def fields(value):
    """Every field of an unpacked table, as plain data. A list that is absent equals one that is empty."""
    if isinstance(value, np.ndarray):
        return value.tobytes() or None
    if isinstance(value, list):
        return [fields(item) for item in value] or None
    if hasattr(value, "Pack"):
        return {"table": type(value).__name__} | {name: fields(item) for name, item in vars(value).items()}
    return value


def appended_files(path):
    content = io.BytesIO(path.read_bytes())
    if not zipfile.is_zipfile(content):
        return None
    with zipfile.ZipFile(content) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rich_model(suffix):
    """A model with something in every field that both formats have."""

    def make(kind, /, **values):
        return table(suffix, kind, **values)

    def tensor(name, shape, type=0, **values):
        return make("Tensor", name=name, shape=shape, type=type, **values)

    def blob(values, dtype):
        return make("Buffer", data=np.array(values, dtype).view(np.uint8))

    def code(number, **values):
        return make("OperatorCode", builtinCode=number, deprecatedBuiltinCode=min(number, 127), **values)

    def options(name, union="BuiltinOptions", /, **values):
        field = f"b{union[1:]}"
        return {f"{field}Type": getattr(bindings(suffix, union), name), field: make(name, **values)}

    def details(name, **values):
        tag = getattr(bindings(suffix, "QuantizationDetails"), name)
        return make("QuantizationParameters", detailsType=tag, details=make(name, **values))

    rows = make("DimensionMetadata", format=1, arraySegmentsType=1, arrayIndicesType=2)
    rows.arraySegments, rows.arrayIndices = make("Int32Vector", values=[0, 1, 2]), make("Uint16Vector", values=[1, 0])
    sparsity = make(
        "SparsityParameters", traversalOrder=[0, 1], dimMetadata=[make("DimensionMetadata", denseSize=2), rows]
    )
    per_channel = make("QuantizationParameters", scale=[0.5, 0.25], zeroPoint=[0, 1], quantizedDimension=1)
    tensors = [
        tensor("x", [1, 2], shapeSignature=[-1, 2], hasRank=True),
        tensor("weights", [2, 2], buffer=2),
        tensor("same weights", [4], buffer=2),
        tensor("y", [1, 2], buffer=1, quantization=make("QuantizationParameters", min=[-1], max=[6])),
        tensor("state", [2], isVariable=True),
        tensor("intermediate", [0], 9, quantization=make("QuantizationParameters", scale=[0.1], zeroPoint=[-3])),
        tensor("per channel", [2, 2], 9, buffer=3, quantization=per_channel),
        tensor(
            "one zero point",
            [4],
            9,
            buffer=3,
            quantization=make("QuantizationParameters", scale=[1] * 4, zeroPoint=[0]),
        ),
        tensor(
            "blocks",
            [8],
            17,
            buffer=3,
            quantization=details("BlockwiseQuantization", scales=2, zeroPoints=-1, blockSize=2),
        ),
        tensor("custom", [4], 3, buffer=3, quantization=details("CustomQuantization", custom=[1, 2, 3])),
        tensor("sparse", [2, 2], buffer=5, sparsity=sparsity),
        tensor(b"caf\xe9 \x1b[0m", None, 14, variantTensors=[make("VariantSubType", shape=[3], type=2, hasRank=True)]),
        tensor(None, [-1, 2]),
        tensor("résultat", [1, 2]),
    ]
    operators = [
        make(
            "Operator",
            opcodeIndex=2,
            inputs=[0, 1, -1],
            outputs=[3],
            **options("FullyConnectedOptions", keepNumDims=True),
        ),
        make("Operator", opcodeIndex=0, inputs=[3, 4], outputs=[11, 12], customOptions=[0, 255, 7], intermediates=[5]),
        make("Operator", opcodeIndex=3, inputs=[12], outputs=[13], debugMetadataIndex=4),
    ]
    operators[1].mutatingVariableInputs = [False, True]
    composite = {"name": "odml.copy", "decompositionSubgraphIndex": 1, "compositeAttributes": [9, 8], "version": 2}
    vars(operators[2]).update(options("StableHLOCompositeOptions", "BuiltinOptions2", **composite))
    ports = {
        side: [make("TensorMap", name=side, tensorIndex=index)] for side, index in (("inputs", 0), ("outputs", 13))
    }
    return make(
        "Model",
        version=3 if suffix == ".tflite" else 0,
        description="everything",
        operatorCodes=[code(32, customCode="Mine"), code(18), code(9, version=5), code(206)],
        subgraphs=[
            make("SubGraph", name="main", tensors=tensors, inputs=[0], outputs=[13], operators=operators),
            make("SubGraph", tensors=[tensor("a", [1, 2])], inputs=[0], outputs=[0], debugMetadataIndex=1),
        ],
        buffers=[
            *(make("Buffer"), make("Buffer"), blob([1, 2, 3, 4], "f"), blob([1, 2, 3, 4], "b")),
            *(blob(list(b"unused"), "B"), blob([5, 6], "f"), blob(list(b"1.5.0"), "B"), blob([7], "B")),
        ],
        metadata=[make("Metadata", name="min_runtime_version", buffer=6)],
        metadataBuffer=[7],
        signatureDefs=[make("SignatureDef", signatureKey="serve", **ports)],
    )
