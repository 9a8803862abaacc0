"""Deformable attention, which several libraries compose from one grid_sample for each level."""

import itertools
from typing import Any

import torch
from torch import Tensor

from foveal._routing import require


def attend(
    value: Tensor,
    shapes: Any,
    locations: Tensor,
    weights: Tensor,
    points_per_level: list[int] | None = None,
    is_discrete: bool = False,
) -> Tensor:
    """`shapes` is a tensor or a list of the levels' (height, width), and the levels follow one another."""
    if torch.is_autocast_enabled("cpu") and not is_discrete:  # under which grid_sample widens its arguments
        value, locations, weights = (x if x.dtype == torch.float64 else x.float() for x in (value, locations, weights))
    require(value.dtype == locations.dtype == weights.dtype, "tensors of several types")
    if isinstance(shapes, Tensor):
        areas = shapes.prod(1)
        starts = areas.cumsum(0) - areas
    else:
        ends = list(itertools.accumulate(height * width for height, width in shapes))
        shapes, starts = torch.tensor(shapes, device="cpu"), torch.tensor([0, *ends[:-1]], device="cpu")
    return torch.ops.foveal.deform_attn(value, shapes, starts, locations, weights, None, points_per_level, is_discrete)


def attend_to_levels(
    value: Tensor, value_spatial_shapes: Any, sampling_locations: Tensor, attention_weights: Tensor
) -> Tensor:
    """The function of Deformable DETR's paper, with the parameters that it has wherever it was taken."""
    return attend(value, value_spatial_shapes, sampling_locations, attention_weights)
