"""Which rule mends which of onert's problems."""

from __future__ import annotations

from nom import Pipeline, Rewrite

from ..algebra import drop_neutral_operand
from ..canonical import conv_as_depthwise, gather_constant_indices, squeeze_as_reshape, unfuse_activation
from ..cleanup import dce
from ..fold import fold
from ..layouts import image_to_nhwc
from ..movement import merge_casts, tidy
from . import (
    legalize,
    legalize_images,
    legalize_indexing,
    legalize_math,
    legalize_ranks,
    legalize_types,
    onert_legality,
)
from .legality import Cause, Judge, mending
from .onert_tflite import legalize_tflite

_FLOAT_CAUSES = (Cause.MISSING, Cause.DTYPE, Cause.RANK, Cause.FORM)


def legalization(judge: Judge, own: Rewrite) -> Pipeline:
    """The rules that targets share, each applied where the judge objects, and then a target's own."""
    rules = Rewrite(
        fold,
        tidy,
        image_to_nhwc,
        conv_as_depthwise,
        merge_casts,
        drop_neutral_operand,
        gather_constant_indices,
        legalize.drop_empty_tensors,
        legalize.maximum_is_minus_infinity,
        *mending(
            judge,
            Cause.MISSING,
            legalize.axis_to_last,
            squeeze_as_reshape,
            legalize.unsqueeze_singly,
            legalize.cumulative_sum_by_doubling,
            legalize.cumulative_sum_by_mask,
            legalize_indexing.wrap_indices,
            legalize_indexing.gather_nd_as_gather,
            legalize_indexing.gather_elements_as_gather,
            legalize_indexing.scatter_at_constant_places,
            legalize_indexing.scatter_by_matching,
            legalize_indexing.pad_by_copying,
            legalize_images.transposed_as_subpixel,
            legalize_images.nearest_as_gathers,
            legalize_math.expand_function,
            legalize_math.sign_by_comparing,
            legalize_math.bitwise_by_logic,
            legalize_math.shift_by_power,
        ),
        *mending(
            judge,
            Cause.RANK,
            legalize_ranks.merge_elementwise_axes,
            legalize_ranks.merge_batch_axes,
            legalize_ranks.as_matrix,
            legalize_ranks.reduce_merged_axes,
            legalize_ranks.resize_axis_by_axis,
            legalize_ranks.concatenate_merged_axes,
            legalize_ranks.search_merged_axes,
            legalize_ranks.gather_merged_axes,
            legalize_ranks.transpose_merged_axes,
            legalize_ranks.skip_reshape,
            legalize_ranks.shape_of_reshape,
        ),
        *mending(
            judge,
            Cause.FORM,
            legalize.reduce_keeping_dims,
            legalize.constant_to_the_right,
            legalize.top_k_by_counting,
            legalize_images.split_groups,
            legalize_images.add_zero_bias,
            legalize_images.blocks_by_transposing,
            legalize_types.narrow_sizes,
            legalize_types.narrow_bounds,
        ),
        *mending(
            judge,
            Cause.DTYPE,
            legalize_types.widen_constant,
            legalize_types.skip_narrow_integer,
            legalize_types.choose_by_arithmetic,
            legalize_types.maximum_by_minimum,
            legalize_math.integer_extreme_by_comparing,
            legalize_math.integer_division_by_flooring,
            legalize_math.integer_power_by_squaring,
            legalize.integer_matmul_as_sum,
            legalize.integer_mean_as_sum,
            legalize.top_k_by_counting,
            legalize_indexing.pad_by_concatenating,
            legalize_indexing.tile_by_copying,
        ),
        *mending(judge, (Cause.DTYPE, Cause.FORM), legalize_types.narrow_indices),
        legalize_types.delay_narrowing,
        *mending(
            judge, (Cause.MISSING, Cause.DTYPE), legalize_types.bool_as_integer, legalize_types.small_integer_as_i32
        ),
        *mending(
            judge,
            _FLOAT_CAUSES,
            legalize_math.remainder_by_floored,
            legalize_images.pad_explicitly,
            legalize_images.pad_average_explicitly,
            legalize_images.dilated_pool_by_slices,
            legalize_indexing.broadcast_by_multiplying,
            unfuse_activation,
            legalize.expand_operator,
        ),
        *mending(judge, (Cause.DTYPE, Cause.RANK), legalize_indexing.dynamic_slice_as_gathers),
        own,
        name="legalize",
        purpose="Rewrite what the runtime lacks or gets wrong.",
        essential=True,
    )
    return Pipeline(rules, legalize_types.int64_narrowing(judge), dce, repeat=True)


legalize_for_onert = legalization(onert_legality.judge, legalize_tflite)
