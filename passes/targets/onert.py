"""The onert target."""

from __future__ import annotations

from nom import Pipeline, TargetOptions, target

from ..cleanup import cse
from ..layers import fuse_activation
from ..standard import front_end
from .legality import refusal
from .legalize_floats import compute_in_f32
from .legalize_onert import legalize_for_onert
from .onert_control_flow import check_ports, copy_read_outputs, guard_loops, open_branch_results
from .onert_empty import broadcast_before_empty
from .onert_legality import judge
from .onert_tflite import adapt_tflite, declare_unsigned_inputs
from .tflite_custom import admit_custom
from .tune_onert import tune_for_onert


@target("onert", suffix=".circle", judge=judge)
def onert(options: TargetOptions) -> Pipeline:
    """Inference on onert's cpu backend."""
    tune, finish = ([tune_for_onert(options)], [fuse_activation, cse]) if options.passes is None else ([], [])
    return Pipeline(
        adapt_tflite(options),
        compute_in_f32,
        front_end(options),
        *tune,
        guard_loops,
        legalize_for_onert,
        *finish,
        broadcast_before_empty,
        *[admit_custom] * options.allow_custom,
        open_branch_results,
        copy_read_outputs,
        declare_unsigned_inputs,
        refusal("onert", judge),
        check_ports,
    )
