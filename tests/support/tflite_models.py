"""TFLite files of one operator, and holding what nom makes of a file against LiteRT."""

import numpy as np

import nom
from nom import DType
from nom.formats import circle
from nom.onert import Model, Operand
from nom.runtimes import run_file
from support.circle_files import constant, single

SUFFIXES = {"onert": ".circle", "litert": ".tflite"}


class Fed:
    """An operand that is an input of the model. `open` lists the axes whose size the file leaves open."""

    def __init__(self, value, dtype=None, *, open=(), **fields):
        self.array = array = np.asarray(value, dtype)
        signature = tuple(-1 if axis in open else size for axis, size in enumerate(array.shape)) if open else None
        self.operand = Operand(array.shape, DType.of(array.dtype), shape_signature=signature, **fields)


def noise(*shape, seed=0, reach=1.0):
    return np.random.default_rng([seed, *shape]).uniform(-reach, reach, shape).astype(np.float32)


def result(rank, dtype="f32", **fields):
    """A result of which the file tells only the rank."""
    return Operand((1,) * rank, DType(dtype), shape_signature=(-1,) * rank or None, **fields)


def one_operator(code, operands, results, table=None, options=None, *, intermediates=(), **fields):
    """The model and its inputs. Arrays are constants, and lists are i32 constants."""

    def convert(value):
        if isinstance(value, Fed):
            return value.operand
        if value is None or isinstance(value, Operand):
            return value
        return constant(value, None if isinstance(value, np.ndarray | np.generic) else np.int32, name="")

    results = results if isinstance(results, list) else [results]
    graph = single(code, list(map(convert, operands)), results, table and f"{table}Options", options, **fields)
    graph.operations[0].intermediates = [graph.add_operand(operand) for operand in intermediates]
    return Model([graph]), [value.array for value in operands if isinstance(value, Fed)]


def written(model, path):
    circle.write(model, path)
    return path


def optimized(source, target="onert", **options):
    """The run, and the file that it gives."""
    run = nom.optimize(nom.load(source), target, check="structure", **options)
    nom.save(run.result, path := source.with_name(f"{source.stem}.{target}{SUFFIXES[target]}"))
    return run, path


def assert_close(actual, expected, steps=0, tolerance=1e-5):
    """`steps` is for integers, and `tolerance` a share of the largest magnitude for floats."""
    assert [(x.dtype, x.shape) for x in actual] == [(y.dtype, y.shape) for y in expected]
    for x, y in zip(actual, expected):
        limit = tolerance * np.abs(y[np.isfinite(y)]).max(initial=0) + 1e-7 if y.dtype.kind == "f" else steps
        np.testing.assert_allclose(x.astype(float), y.astype(float), rtol=0, atol=limit)


def agrees_with_litert(model, inputs, directory, target="onert", steps=0, tolerance=1e-5, **options):
    source = written(model, directory / "source.tflite")
    run, path = optimized(source, target, **options)
    assert_close(run_file(path, inputs).outputs, run_file(source, inputs).outputs, steps, tolerance)
    return run
