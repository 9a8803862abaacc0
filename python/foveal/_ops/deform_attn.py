"""Multi-scale deformable attention."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from foveal._fake import register_host_arguments
from foveal._front import public
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops.grid_sample import sampling_node
from foveal._samples import SAMPLES, Sample
from foveal._vmap import MappedCall, register_vmap


@public()
def deform_attn(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    """Multi-scale deformable attention, as in Deformable DETR: weighted sums of bilinear samples of all levels.

    Differentiable to any order in ``value``, ``sampling_locations`` and ``attention_weights``.

    Args:
        value: (N, pixels, heads, depth), with the row-major pixels of one level after the other.
        spatial_shapes: (levels, 2) integers, as (H, W).
        level_start_index: (levels,) integers: each level's first pixel.
        sampling_locations: (N, queries, heads, levels, points, 2), as (x, y). A level spans 0 to 1, with zeros beyond.
        attention_weights: (N, queries, heads, levels, points).

    Returns:
        (N, queries, heads * depth), in the type of ``value``.
    """
    return torch.ops.foveal.deform_attn(value, spatial_shapes, level_start_index, sampling_locations, attention_weights)


def _batched(call: MappedCall) -> Any:
    if call.is_mapped("spatial_shapes") or call.is_mapped("level_start_index"):
        raise RuntimeError("deform_attn: vmap cannot map over spatial_shapes or level_start_index")
    for name in ("grad", "value", "sampling_locations", "attention_weights"):
        call.fold(name)
    call.fold("directions", axis=1)
    return tree_map(call.unfold, call.run())


@onnx_mapping("deform_attn")
def _to_onnx(g: Graph, value: Value, shapes: Value, starts: Value, locations: Value, weights: Value) -> Value:
    """One GridSample for each level, with the heads on the batch axis."""
    levels = g.sizes(shapes)[0] or g.sizes(locations)[3]
    if levels is None:
        raise g.refuse("the number of levels must be fixed, but spatial_shapes has a dynamic length")
    dtype = g.compute_type(value)
    images, heads, depth = (g.size(value, axis) for axis in (0, 2, 3))
    sheets, queries, points = g.Mul(images, heads), g.size(locations, 1), g.size(locations, 4)
    maps = g.Transpose(g.cast(value, dtype), perm=[0, 2, 3, 1])
    grids = g.Sub(g.Mul(g.cast(locations, dtype), g.constant(2, dtype)), g.constant(1, dtype))
    grids = g.Transpose(grids, perm=[3, 0, 2, 1, 4, 5])
    factors = g.Transpose(g.cast(weights, dtype), perm=[3, 0, 2, 1, 4])

    terms = []
    for level in range(levels):
        extent, start = g.indices(g.Gather(shapes, level, axis=0)), g.indices(g.Gather(starts, [level], axis=0))
        area = g.Mul(g.Gather(extent, [0], axis=0), g.Gather(extent, [1], axis=0))
        own = g.reshape(g.Slice(maps, start, g.Add(start, area), [3]), sheets, depth, extent)
        samples = sampling_node(g, own, g.reshape(g.Gather(grids, level, axis=0), sheets, queries, points, 2))
        terms.append(g.Mul(samples, g.reshape(g.Gather(factors, level, axis=0), sheets, 1, queries, points)))
    total = g.reshape(g.ReduceSum(g.Sum(*terms), [3], keepdims=0), images, g.Mul(heads, depth), queries)
    return g.cast(g.Transpose(total, perm=[0, 2, 1]), g.dtype(value))


def attention_by_grid_sample(value: Tensor, shapes: Tensor, starts: Tensor, places: Tensor, weights: Tensor) -> Tensor:
    """Deformable attention as DETR models compute it without a compiled kernel: one grid_sample for each level."""
    batch, _, heads, depth = value.shape
    queries = places.size(1)
    grids = (2 * places - 1).transpose(1, 2).flatten(0, 1)
    weights = weights.transpose(1, 2).flatten(0, 1)
    total = value.new_zeros(())
    for level, ((height, width), start) in enumerate(zip(shapes.tolist(), starts.tolist(), strict=True)):
        plane = (
            value[:, start : start + height * width].permute(0, 2, 3, 1).reshape(batch * heads, depth, height, width)
        )
        samples = torch.nn.functional.grid_sample(plane, grids[:, :, level], align_corners=False)
        total = total + (samples * weights[:, None, :, level]).sum(-1)
    return total.reshape(batch, heads * depth, queries).transpose(1, 2)


def _sample_inputs(scale: int) -> list[Tensor]:
    shapes = torch.tensor([[6, 5], [3, 2]]) * scale
    areas, samples = shapes.prod(1), (2, 30 * scale**2, 8, 2, 4)
    value = torch.rand(2, int(areas.sum()), 8, 4 * scale)
    return [value, shapes, areas.cumsum(0) - areas, torch.rand(*samples, 2), torch.rand(samples)]


register_host_arguments(("spatial_shapes", "level_start_index"), "deform_attn", "deform_attn_backward")
register_vmap(_batched, "deform_attn", "deform_attn_backward")
SAMPLES.append(Sample(deform_attn, lambda attend, *inputs: attend(*inputs), _sample_inputs, attention_by_grid_sample))
