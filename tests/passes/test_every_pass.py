"""Every built-in graph pass goes through check_pass. A longer hunt: NOM_EXAMPLES=1000 NOM_SEED=1 pytest THIS_FILE"""

import contextlib
import os
import sys

import pytest

import nom
from nom.rewrite.passes import GraphPass
from nom.rewrite.registry import registered_passes
from nom.testing import check_pass
from support.pass_examples import EXAMPLES

COUNT, SEED = int(os.environ.get("NOM_EXAMPLES", 0)), int(os.environ.get("NOM_SEED", 0))
# These rewrite what any model computes, so they get most of the time.
THOROUGH = {
    "dce": 40,
    "cse": 150,
    "drop_nan_guards": 150,
    "merge_sibling_layers": 60,
    "hoist_slices": 300,
    "assign_layouts": 200,
}
# They change no graph, but refuse some or edit what a module holds besides. Their targets' tests cover that.
LEAVE_GRAPHS_ALONE = ("check_", "refuse_", "drop_training_metadata", "choose_opset", "keep_first_graph")
# They declare keeps_values=False, and do change values or replace what nom cannot evaluate.
NO_VALUES = {
    *("remove_fake_quant", "remove_quant_dequant", "remove_redundant_quantize", "set_batch_size", "compute_in_f32"),
    *("admit_custom", "spectra_by_matrices", "detach_recurrent_state", "resolve_variables"),
    *("generate_noise", "expose_noise"),
}
OPTIONS = {
    "preprocess": {"divide": 2.0, "mean": 0.5},
    "fix_cache": {"places": 6},
    "detach_recurrent_state": {"expose": True},
    "resolve_variables": {"expose": True},
}


def builtin_passes():
    registered = list(registered_passes().values())
    defined = [
        each for name, module in sys.modules.items() if name.startswith("nom_passes.") for each in vars(module).values()
    ]
    return dict(sorted({each.name: each for each in registered + defined if isinstance(each, GraphPass)}.items()))


@nom.graph_pass(scope="entries")
def takes_one_sample(graph):
    if not graph.inputs or any(x.type.shape[:1] != (1,) or x.dtype != "f32" for x in graph.inputs):
        raise nom.UnsupportedError("it does not take one sample of floats")
    return 0


PASSES = builtin_passes()
PRECONDITIONS = {"describe_training": [takes_one_sample]}  # what the passes before it in its target see to


def test_the_tables_name_passes():
    assert {*THOROUGH, *NO_VALUES, *OPTIONS, *EXAMPLES} <= PASSES.keys()


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", PASSES)
@pytest.mark.sweep
def test_pass(name):
    expectation = contextlib.nullcontext()
    if name.startswith(LEAVE_GRAPHS_ALONE):
        expectation = pytest.raises(AssertionError, match="never fires")
    elif name in NO_VALUES:
        expectation = pytest.warns(UserWarning, match="no values to compare")
    checked = PASSES[name].with_options(**OPTIONS.get(name, {}))
    with expectation:
        check_pass(
            nom.Pipeline(*PRECONDITIONS.get(name, ()), checked, name=name),
            examples=EXAMPLES.get(name, ()),
            max_examples=COUNT or (1 if name.startswith(LEAVE_GRAPHS_ALONE) else THOROUGH.get(name, 6)),
            seed=SEED,
            quantized=True,
            tolerance=1e-4 if checked.tolerance is None and name not in NO_VALUES else None,
        )
