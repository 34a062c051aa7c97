"""What the targets for Circle and TFLite begin with."""

from __future__ import annotations

from nom import Pipeline, TargetOptions

from ..interface.dtypes import widen_interface
from ..interface.layout import nhwc_interface
from ..interface.noise import Noise, expose_noise
from ..legalize.floats import narrow_f64
from ..legalize.non_finite import round_keeping_sign
from ..optimize.attention import drop_nan_guards, fold_norm_into_layer, merge_sibling_layers
from ..optimize.cleanup import cse, dce
from ..optimize.counts import bound_counts
from ..optimize.fold import fold
from ..optimize.slicing import hoist_slices
from ..optimize.stages import fuse, layout, simplify

PORT_SETTINGS = {"noise": Noise, "widen_io": bool}


def adapt_ports(options: TargetOptions) -> Pipeline:
    """The changes of interface that the user asked for, where they must come before all else."""
    noise, widens = options.settings.get("noise"), bool(options.settings.get("widen_io"))
    exposing = [expose_noise.with_options(noise=noise)] if noise else []
    return Pipeline(*[widen_interface] * widens, *exposing, essential=True)


def front_end(options: TargetOptions) -> Pipeline:
    """From any model to a simplified, fused NHWC one, or through the passes that the user chose instead.

    The target runs the extra passes that want the model as exported before all else.
    """
    interface = [nhwc_interface] if options.io_layout else []
    rules, simplified, optimized = (
        options.extra_rules,
        options.extra_passes("simplified"),
        options.extra_passes("optimized"),
    )
    in_f32 = Pipeline(narrow_f64.with_options(approximate=options.approximate), essential=True)
    signs = Pipeline(round_keeping_sign, essential=True)  # here, since legalising makes Rounds whose zero has no sign
    if options.passes is not None:
        return Pipeline(options.passes, rules, simplified, *interface, optimized, fold, in_f32, signs)
    # The user's rules see the model as it was exported, and again once it is tidy.
    early = [dce, rules, *interface, simplify, cse, rules, simplified, in_f32, bound_counts]
    late = [drop_nan_guards, fuse, cse, layout, hoist_slices, fuse, merge_sibling_layers, fuse, optimized]
    # A norm's scale tames the outliers that would otherwise meet the smallest, least exact of the rounded weights.
    return Pipeline(*early, *late, signs, without=[fold_norm_into_layer.name] * bool(options.quantize))
