"""Which rule mends which of onert's problems."""

from __future__ import annotations

from nom import Pipeline, Rewrite

from ..canonical import conv_as_depthwise, squeeze_as_reshape, unfuse_activation
from ..cleanup import dce
from ..fold import fold
from ..layouts import image_to_nhwc
from ..movement import tidy
from . import legalize, legalize_images, legalize_types
from .legality import Cause, mending
from .onert_legality import judge

_FLOAT_CAUSES = (Cause.MISSING, Cause.DTYPE, Cause.RANK, Cause.FORM)

_rules = Rewrite(
    fold,
    tidy,
    image_to_nhwc,
    conv_as_depthwise,
    *mending(
        judge,
        Cause.MISSING,
        legalize.axis_to_last,
        legalize.wrap_indices,
        legalize.gather_nd_as_gather,
        squeeze_as_reshape,
        legalize.unsqueeze_singly,
        legalize_images.pad_explicitly,
        legalize_images.pad_average_explicitly,
    ),
    *mending(
        judge,
        Cause.FORM,
        legalize.reduce_keeping_dims,
        legalize_images.split_groups,
        legalize_images.add_zero_bias,
        legalize_types.narrow_sizes,
    ),
    *mending(
        judge,
        Cause.DTYPE,
        legalize_types.bool_as_integer,
        legalize_types.choose_by_arithmetic,
        legalize_types.maximum_by_minimum,
    ),
    *mending(judge, _FLOAT_CAUSES, unfuse_activation, legalize.expand_operator),
    name="legalize",
    purpose="Rewrite what the runtime lacks or gets wrong.",
    essential=True,
)

legalize_for_onert = Pipeline(_rules, legalize_types.int64_narrowing(judge), dce, repeat=True)
