"""Multi-scale deformable attention."""

from typing import Any

import torch
from torch import Tensor

from foveal import _sampling_definitions
from foveal._fake import register_host_arguments
from foveal._front import public
from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._sampling import NEAREST, grid_of, sampling_node
from foveal._samples import SAMPLES, Sample
from foveal._trees import tree_map
from foveal._vmap import MappedCall, register_vmap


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
            level, and gives the locations no slope.

    Returns:
        (N, queries, heads * depth), in the type of ``value``.

    Example:
        >>> shapes, starts = torch.tensor([[8, 8], [4, 4]]), torch.tensor([0, 64])
        >>> locations, weights = torch.rand(1, 10, 8, 2, 4, 2), torch.rand(1, 10, 8, 2, 4)
        >>> foveal.deform_attn(torch.rand(1, 80, 8, 32), shapes, starts, locations, weights).shape
        torch.Size([1, 10, 256])
    """
    if mode not in ("bilinear", "discrete"):
        raise ValueError(f"deform_attn: mode must be 'bilinear' or 'discrete', but is '{mode}'")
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


def _batched(call: MappedCall) -> Any:
    if call.is_mapped("spatial_shapes") or call.is_mapped("level_start_index"):
        raise RuntimeError("deform_attn: vmap cannot map over spatial_shapes or level_start_index")
    for name in ("grad", "value", "sampling_locations", "attention_weights"):
        call.fold(name)
    call.fold("directions", axis=1)
    return tree_map(call.unfold, call.run())


@onnx_mapping("deform_attn")
def _to_onnx(
    g: Graph,
    value: Value,
    shapes: Value,
    starts: Value,
    locations: Value,
    weights: Value,
    counts: list[int] | None,
    is_discrete: bool,
) -> Value:
    """One GridSample for each level, with the heads on the batch axis."""
    levels = g.sizes(shapes)[0] or g.sizes(locations)[3] if counts is None else len(counts)
    if levels is None:
        raise g.refuse("the number of levels must be fixed, but spatial_shapes has a dynamic length")
    m = Arithmetic(g, g.compute_type(value))
    images, heads, depth = (g.size(value, axis) for axis in (0, 2, 3))
    sheets, queries = g.Mul(images, heads), g.size(locations, 1)
    maps = g.Transpose(m.term(value).value, perm=[0, 2, 3, 1])

    def of_level(samples: Value, level: int) -> Value:
        """(N, queries, heads, points, ...)"""
        if counts is None:
            return g.Gather(m.term(samples).value, level, axis=3)
        return g.Slice(m.term(samples).value, [sum(counts[:level])], [sum(counts[: level + 1])], [3])

    terms = []
    for level in range(levels):
        points = g.size(locations, 4) if counts is None else counts[level]
        extent, start = g.indices(g.Gather(shapes, level, axis=0)), g.indices(g.Gather(starts, [level], axis=0))
        sizes = [g.Gather(extent, [axis], axis=0) for axis in range(2)]
        own = g.reshape(g.Slice(maps, start, g.Add(start, g.Mul(*sizes)), [3]), sheets, depth, extent)
        places = g.reshape(g.Transpose(of_level(locations, level), perm=[0, 2, 1, 3, 4]), sheets, queries, points, 2)
        if is_discrete:
            pixels = [
                m.floor(x * m.term(size) + 0.5) for x, size in zip(m.columns(places, 2), sizes[::-1], strict=True)
            ]
            samples = sampling_node(g, own, grid_of(m, pixels, sizes), NEAREST, padding=1)
        else:
            samples = sampling_node(g, own, (2 * m.term(places) - 1).value)
        factors = g.reshape(g.Transpose(of_level(weights, level), perm=[0, 2, 1, 3]), sheets, 1, queries, points)
        terms.append(g.ReduceSum(g.Mul(samples, factors), [3], keepdims=0))
    total = g.reshape(g.Sum(*terms), images, g.Mul(heads, depth), queries)
    return g.cast(g.Transpose(total, perm=[0, 2, 1]), g.dtype(value))


def attention_by_grid_sample(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    places: Tensor,
    weights: Tensor,
    points_per_level: list[int] | None = None,
    mode: str = "bilinear",
) -> Tensor:
    """Deformable attention as DETR models compute it without a compiled kernel: one grid_sample for each level."""
    batch, _, heads, depth = value.shape
    queries = places.size(1)
    places, weights = (x.transpose(1, 2).flatten(0, 1) for x in (places, weights))
    of_level = [x.unbind(2) if points_per_level is None else x.split(points_per_level, 2) for x in (places, weights)]
    total = value.new_zeros(())
    for (height, width), start, place, weight in zip(shapes.tolist(), starts.tolist(), *of_level, strict=True):
        plane = (
            value[:, start : start + height * width].permute(0, 2, 3, 1).reshape(batch * heads, depth, height, width)
        )
        if mode == "discrete":
            pixels = (place * place.new_tensor([width, height]) + 0.5).trunc()
            samples = _sampling_definitions.read_at(plane, pixels.movedim(3, 1), "nearest", "border")
        else:
            samples = torch.nn.functional.grid_sample(plane, 2 * place - 1, align_corners=False)
        total = total + (samples * weight[:, None]).sum(-1)
    return total.reshape(batch, heads * depth, queries).transpose(1, 2)


def _sample_inputs(scale: int) -> list[Tensor]:
    shapes = torch.tensor([[6, 5], [3, 2]]) * scale
    areas, samples = shapes.prod(1), (2, 30 * scale**2, 8, 2, 4)
    value = torch.rand(2, int(areas.sum()), 8, 4 * scale)
    return [value, shapes, areas.cumsum(0) - areas, torch.rand(*samples, 2), torch.rand(samples)]


register_host_arguments(("spatial_shapes", "level_start_index"), "deform_attn", "deform_attn_backward")
register_vmap(_batched, "deform_attn", "deform_attn_backward")
SAMPLES.append(Sample(deform_attn, lambda attend, *inputs: attend(*inputs), _sample_inputs, attention_by_grid_sample))
