"""Deformable attention, which several libraries compose from one grid_sample for each level."""

import itertools
from typing import Any

import torch
from torch import Tensor

from foveal._accelerate import gpu
from foveal._accelerate.patches import require
from foveal._tracing import integers


def attend(
    value: Tensor,
    shapes: Any,
    locations: Tensor,
    weights: Tensor,
    points_per_level: list[int] | None = None,
    is_discrete: bool = False,
) -> Tensor:
    """`shapes` is a tensor or a list of the levels' (height, width), and the levels follow one another."""
    on_gpu, is_autocast = gpu.is_cuda(value), torch.is_autocast_enabled(value.device.type)
    if is_autocast and not on_gpu and not is_discrete:  # under which grid_sample widens its arguments
        value, locations, weights = (x if x.dtype == torch.float64 else x.float() for x in (value, locations, weights))
    # On a GPU the value stays in 16 bits. Autocast makes the original's sum float32, for a layer that narrows it again.
    is_mixed = is_autocast and on_gpu and torch.float64 not in (value.dtype, locations.dtype, weights.dtype)
    require(is_mixed or value.dtype == locations.dtype == weights.dtype, "tensors of several types")
    if isinstance(shapes, Tensor) and not torch.jit.is_tracing():  # a trace must show the number of levels
        areas = shapes.prod(1)
        starts = areas.cumsum(0) - areas
    else:
        shapes = [(height, width) for height, width in shapes]
        ends = list(itertools.accumulate(height * width for height, width in shapes))
        # A kernel takes sizes on the host as arguments, but a compiled graph that has a CPU tensor cannot be captured.
        device = value.device if torch.compiler.is_compiling() else "cpu"
        shapes, starts = integers(shapes, device), integers([0, *ends[:-1]], device)
    options = points_per_level, is_discrete, not on_gpu  # PyTorch's CUDA kernel takes a NaN to lie off the map
    result = torch.ops.foveal.deform_attn(value, shapes, starts, locations, weights, None, *options)
    return result.float() if is_mixed else result


def attend_to_levels(
    value: Tensor, value_spatial_shapes: Any, sampling_locations: Tensor, attention_weights: Tensor
) -> Tensor:
    """The function of Deformable DETR's paper, with the parameters that it has wherever it was taken."""
    return attend(value, value_spatial_shapes, sampling_locations, attention_weights)
