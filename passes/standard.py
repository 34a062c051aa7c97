"""The stages that all targets begin with."""

from __future__ import annotations

from nom import Pipeline, Rewrite, TargetOptions

from .algebra import simplify_algebra
from .canonical import canonicalize
from .cleanup import cse, dce
from .fold import fold
from .layers import fuse_layers
from .layouts import assign_layouts, nhwc_interface, to_nhwc
from .movement import simplify_movement, tidy

simplify = Rewrite(
    fold,
    canonicalize,
    simplify_movement,
    simplify_algebra,
    name="simplify",
    purpose="Fold constants, canonicalise, and apply identities.",
)
fuse = Rewrite(simplify, fuse_layers, name="fuse", purpose="Simplify, and fold what can be into layers.")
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
    return Pipeline(dce, options.extra, *interface, simplify, cse, options.extra, fuse, cse, layout)
