"""Multi-scale deformable attention."""

from typing import Any

import torch
from torch import Tensor

from foveal._front import ArgumentError, public
from foveal._rules import (
    GRID_SAMPLERS,
    BatchedCall,
    Policy,
    always,
    policies,
    register_host_arguments,
    register_vmap,
    vmap_along_batch,
)


@public()
def deform_attn(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    points_per_level: list[int] | None = None,
    mode: str = "bilinear",
) -> Tensor:
    """Multi-scale deformable attention, as in Deformable DETR: weighted sums of bilinear samples of all levels.

    Differentiable to any order in ``value``, ``sampling_locations`` and ``attention_weights``.

    Args:
        value: (N, pixels, heads, depth), with the row-major pixels of one level after the other.
        spatial_shapes: (levels, 2) integers, as (H, W).
        level_start_index: (levels,) integers: each level's first pixel.
        sampling_locations: (N, queries, heads, levels, points, 2), as (x, y). A level spans 0 to 1, with zeros beyond.
        attention_weights: (N, queries, heads, levels, points).
        points_per_level: A count for each level, as in RT-DETRv2 and D-FINE. The two tensors before it then have one
            axis for all points, level after level, in place of the levels and the points.
        mode: ``"bilinear"``, or ``"discrete"``, which reads the pixel ``trunc(location * size + 0.5)``, clamped to its
            level, and gives the locations a zero gradient.

    Returns:
        (N, queries, heads * depth), in the type of ``value``.

    Example:
        >>> shapes, starts = torch.tensor([[8, 8], [4, 4]]), torch.tensor([0, 64])
        >>> locations, weights = torch.rand(1, 10, 8, 2, 4, 2), torch.rand(1, 10, 8, 2, 4)
        >>> foveal.deform_attn(torch.rand(1, 80, 8, 32), shapes, starts, locations, weights).shape
        torch.Size([1, 10, 256])
    """
    if mode not in ("bilinear", "discrete"):
        raise ArgumentError(f"deform_attn: mode must be 'bilinear' or 'discrete', but is '{mode}'")
    return torch.ops.foveal.deform_attn(
        value,
        spatial_shapes,
        level_start_index,
        sampling_locations,
        attention_weights,
        None,
        points_per_level,
        mode == "discrete",
    )


_LEVELS = "spatial_shapes", "level_start_index"


def _vmap_rule(call: BatchedCall) -> Any:
    for name in _LEVELS:
        if call.is_batched(name):
            raise ArgumentError(f"deform_attn: {name} must be the same for all entries of vmap, but is batched")
    return vmap_along_batch(call, shared=_LEVELS)


register_host_arguments(_LEVELS, "deform_attn", "deform_attn_backward")
register_vmap(_vmap_rule, "deform_attn", "deform_attn_backward")
policies["deform_attn"] = Policy(always, relies_on=GRID_SAMPLERS)
