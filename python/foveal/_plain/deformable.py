"""The deformable operators."""

import itertools

import torch
from torch import Tensor

from foveal._plain.grids import listed, sample_grid
from foveal._plain.samples import Sample
from foveal._plain.sampling import Sizes, each_axis, own_places, read_at
from foveal._plain.tamed import is_tame


def deform_conv3d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    mask: Tensor | None = None,
) -> Tensor:
    """For pictures too. The offsets decide the result's size."""
    rank = input.dim() - 2
    step, margin, spacing = (offset.new_tensor(each_axis(v, rank)[::-1])[:, None] for v in (stride, padding, dilation))
    window = own_places(weight.shape[2:], offset).flatten(1) * spacing
    corners = own_places(offset.shape[2:], offset).flatten(1) * step - margin
    moves = offset.flatten(2).unflatten(1, (-1, window.size(1), rank)).flatten(0, 1).transpose(1, 2).flip(1)
    maps = input.unflatten(1, (offset.size(1) // window.numel(), -1)).flatten(0, 1)
    points = corners[:, None] + window[..., None] + moves
    columns = read_at(maps, points[:, :, None] if rank == 3 else points)
    if mask is not None:
        columns = columns * mask.reshape(len(maps), 1, *columns.shape[2:])
    groups = input.size(1) // weight.size(1)
    sums = weight.flatten(1).unflatten(0, (groups, -1)) @ columns.reshape(len(input), groups, -1, corners.size(1))
    sums = sums.flatten(1, 2) if bias is None else sums.flatten(1, 2) + bias[:, None]
    return sums.unflatten(2, offset.shape[2:])


deform_conv2d = deform_conv3d


def _levels_of(value: Tensor, areas: list[int], starts: list[int]) -> list[Tensor]:
    """The gradient of each slice is as large as the whole, so they are split off if they can be."""
    if [0, *itertools.accumulate(areas)] == [*starts, value.size(1)]:
        return list(value.split(areas, 1))
    return [value.narrow(1, start, area) for start, area in zip(starts, areas, strict=True)]


def deform_attn(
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
    # The queries go last, because a sum over a short last axis is slow.
    places, weights = (x.movedim(1, weights.dim() - 1).contiguous().flatten(0, 1) for x in (places, weights))
    of_level = [x.unbind(1) if points_per_level is None else x.split(points_per_level, 1) for x in (places, weights)]
    levels = _levels_of(value, listed(shapes.prod(1)), listed(starts))
    total = value.new_zeros(())
    for (height, width), level, place, weight in zip(listed(shapes), levels, *of_level, strict=True):
        plane = level.permute(0, 2, 3, 1).reshape(batch * heads, depth, height, width)
        if mode == "discrete":
            pixels = (place * place.new_tensor([width, height]) + 0.5).trunc()
            samples = read_at(plane, pixels.movedim(3, 1), "nearest", "border")
        elif is_tame(place):
            samples = sample_grid(plane, 2 * place - 1)
        else:
            samples = read_at(plane, (place * place.new_tensor([width, height]) - 0.5).movedim(3, 1))
        total = total + (samples * weight[:, None]).sum(2)
    return total.reshape(batch, heads * depth, queries).transpose(1, 2)


def deform_aggregate(
    input: Tensor,
    offset: Tensor,
    mask: Tensor,
    kernel_size: Sizes,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    offset_scale: float = 1.0,
) -> Tensor:
    images, rows, columns, groups, _ = mask.shape
    size, step, margin, spacing = (
        offset.new_tensor(each_axis(value, 2)[::-1])[:, None] for value in (kernel_size, stride, padding, dilation)
    )
    half = torch.div(spacing * (size - 1), 2, rounding_mode="floor")
    window = own_places(each_axis(kernel_size, 2), offset).transpose(1, 2).flatten(1) * spacing - half
    centres = own_places([rows, columns], offset).flatten(1) * step + half - margin
    moves = offset.flatten(1, 2).permute(0, 2, 4, 3, 1).contiguous().flatten(0, 1)  # the pixels go last, as above
    points = centres[:, None] + offset_scale * (window[..., None] + moves)
    maps = input.movedim(3, 1).unflatten(1, (groups, -1)).flatten(0, 1)
    sums = (read_at(maps, points) * mask.flatten(1, 2).movedim(1, 3).contiguous().flatten(0, 1)[:, None]).sum(2)
    return sums.view(images, input.size(3), rows, columns).movedim(1, 3).contiguous()


def _conv2d_inputs(scale: int) -> list[Tensor]:
    channels, side = 16 * scale, 8 * scale
    offset, weight = torch.rand(2, 36, side, side) * 6 - 3, torch.rand(channels, channels, 3, 3) / (4 * channels)
    return [torch.rand(2, channels, side, side), offset, weight, torch.rand(channels), torch.rand(2, 18, side, side)]


def _conv3d_inputs(scale: int) -> list[Tensor]:
    channels, sizes = 4 * scale, [2 + 2 * scale] * 3
    weight = torch.rand(channels, channels, 3, 3, 3) / (12 * channels)
    return [torch.rand(1, channels, *sizes), torch.rand(1, 81, *sizes) * 4 - 2, weight]


def _attn_inputs(scale: int) -> list[Tensor]:
    shapes = torch.tensor([[6, 5], [3, 2]]) * scale
    areas, samples = shapes.prod(1), (2, 30 * scale**2, 8, 2, 4)
    value = torch.rand(2, int(areas.sum()), 8, 4 * scale)
    return [value, shapes, areas.cumsum(0) - areas, torch.rand(*samples, 2), torch.rand(samples)]


def _aggregate_inputs(scale: int) -> list[Tensor]:
    steps = 2, 7 * scale, 7 * scale, 4, 9
    return [torch.rand(*steps[:3], 16 * scale), torch.rand(*steps, 2) * 4 - 2, torch.rand(steps)]


SAMPLES = [
    Sample("deform_conv2d", lambda f, *x: f(*x[:4], padding=1, mask=x[4]), _conv2d_inputs, deform_conv2d),
    Sample("deform_conv3d", lambda f, *x: f(*x, padding=1), _conv3d_inputs, deform_conv3d),
    Sample("deform_attn", lambda f, *x: f(*x), _attn_inputs, deform_attn),
    Sample("deform_aggregate", lambda f, *x: f(*x, 3, padding=1), _aggregate_inputs, deform_aggregate),
]
