"""The stages that all targets begin with."""

from __future__ import annotations

from nom import Pipeline, Rewrite, TargetOptions

from .algebra import simplify_algebra
from .attention import drop_nan_guards, fold_norm_into_layer, merge_sibling_layers, transformer
from .canonical import canonicalize
from .cleanup import cse, dce
from .composites import recognize
from .fold import fold
from .layers import fuse_layers
from .layouts import assign_layouts, nhwc_interface, to_nhwc
from .movement import simplify_movement, tidy
from .slicing import hoist_slices

simplify = Rewrite(
    fold,
    canonicalize,
    recognize,
    simplify_movement,
    simplify_algebra,
    name="simplify",
    purpose="Fold constants, canonicalise, and apply identities.",
)
fuse = Rewrite(
    simplify,
    transformer,
    fuse_layers,
    fold_norm_into_layer,
    name="fuse",
    purpose="Simplify, and fold what can be into layers.",
)
layout = Pipeline(
    Rewrite(to_nhwc, fold, tidy, name="move_to_nhwc", purpose="Make image operators NHWC, and cancel Transposes."),
    Pipeline(assign_layouts, fuse, cse, repeat=True),
    name="layout",
    purpose="Move to NHWC with as few Transposes as can be.",
)


def front_end(options: TargetOptions) -> Pipeline:
    """From any model to a simplified, fused NHWC one, or through the passes that the user chose instead."""
    interface = [nhwc_interface] if options.io_layout else []
    if options.passes is not None:
        return Pipeline(options.passes, options.extra, *interface)
    # The user's rules see the model as it was exported, and again once it is tidy.
    early = [dce, options.extra, *interface, simplify, cse, options.extra]
    return Pipeline(*early, drop_nan_guards, fuse, cse, layout, hoist_slices, fuse, merge_sibling_layers, fuse)
