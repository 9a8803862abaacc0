"""The deformable attention of transformers, of which each model has its own copy, with its losses and masks."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from foveal._accelerate.adapters._attention import attend, attend_to_levels
from foveal._accelerate.adapters.transformers import losses, masks
from foveal._accelerate.patches import Function, require


def _forward(
    self: Any,
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_spatial_shapes_list: list[tuple[int, int]],
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Tensor:
    return attend(value, value_spatial_shapes_list, sampling_locations, attention_weights)


def _attend_with_counts(
    value: Tensor,
    value_spatial_shapes: Any,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    num_points_list: list[int],
    method: str,
) -> Tensor:
    require(method in ("default", "discrete"), "an unknown method")
    is_discrete = method == "discrete"
    if is_discrete:  # the original rounds them to indices, so they get no gradient at all
        require(sampling_locations.element_size() >= 4, "discrete locations in 16 bits")
        sampling_locations = sampling_locations.detach().nan_to_num(0, 0, 0)  # which all become the index 0
    return attend(value, value_spatial_shapes, sampling_locations, attention_weights, num_points_list, is_discrete)


def _in_models(name: str, serve: Callable[..., Tensor], models: str) -> list[Function]:
    modules = [f"transformers.models.{model}.modeling_{model}" for model in models.split()]
    return [Function(module, name, "deform_attn", serve, compiles=True, in_onnx=serve) for module in modules]


ATTENTION = [
    *_in_models(
        "MultiScaleDeformableAttention.forward",
        _forward,
        "deformable_detr grounding_dino lw_detr mm_grounding_dino omdet_turbo pp_doclayout_v2 pp_doclayout_v3 "
        "pp_doclayout_v4 rf_detr rt_detr",
    ),
    *_in_models("multi_scale_deformable_attention", attend_to_levels, "mask2former oneformer"),
    *_in_models("multi_scale_deformable_attention_v2", _attend_with_counts, "d_fine deimv2 rt_detr_v2"),
]
PATCHES = [*ATTENTION, *losses.PATCHES, *masks.PATCHES]
