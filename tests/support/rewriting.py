"""Building small graphs, and running passes on them with every rewrite checked."""

import numpy as np

import nom
from nom.ir.interpreter import same_values
from nom.runtimes import run_file


def weights(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(0.2, 1, shape).astype(np.float32) * _signs(shape, seed)


def _signs(shape, seed):
    return np.random.default_rng([seed + 1, *shape]).choice(np.float32([-1, 1]), shape)


def graph_of(types, build):
    """`types` is a type for each input, separated by spaces. `build` returns an output or a list of them."""
    graph = nom.Graph()
    made = build(*(graph.input(f"x{place}", type) for place, type in enumerate(types.split())))
    for value in made if isinstance(made, list) else [made]:
        graph.output(value)
    return graph


def kinds(graph):
    return " ".join(op.kind.name for op in graph.operators)


def checked(pipeline, graph, **options):
    """The pipeline's result, after making sure that it gives the graph's values."""
    result = pipeline(graph, check="numeric", **options).result
    inputs = nom.sample_inputs(graph, seed=1)
    for actual, expected in zip(
        nom.evaluate(result, inputs).values(), nom.evaluate(graph, inputs).values(), strict=True
    ):
        assert same_values(actual, expected, 1e-5)
    return result


def checked_on_onert(graph, directory, inputs=None, tolerance=2e-5, **options):
    """The onert target's run, after making sure that its file gives the graph's values on onert."""
    run = nom.optimize(graph, **options)
    nom.save(run.result, path := directory / "model.circle")
    inputs = inputs or nom.sample_inputs(graph)
    for actual, expected in zip(run_file(path, inputs).outputs, nom.evaluate(graph, inputs).values(), strict=True):
        assert same_values(actual, expected, tolerance), np.abs(actual - expected).max()
    return run
