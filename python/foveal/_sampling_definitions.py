"""Warps, flow and the deformable operators in plain tensor operations, for the same uses as `_definitions`."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Sizes = int | Sequence[int]
Fill = float | Sequence[float]


def _each_axis(value: Sizes, rank: int) -> list[int]:
    return [value] * rank if isinstance(value, int) else list(value)


def own_places(sizes: Sequence[int], like: Tensor) -> Tensor:
    """(rank, *sizes), with x first."""
    return torch.stack(torch.meshgrid([torch.arange(n).to(like) for n in sizes], indexing="ij")).flip(0)


def tricubic(x: Tensor, grid: Tensor, mode: str, padding: str, corners: bool) -> Tensor:
    """PyTorch's bicubic on every slice, and then along z, as an image of one column."""
    images, channels, depth = x.shape[:3]
    points = grid.flatten(1, 3)
    slices = functional.grid_sample(x.flatten(1, 2), points[:, None, :, :2], mode, padding, corners)
    columns = slices.view(images, channels, depth, -1).permute(0, 3, 1, 2).flatten(0, 1)[..., None]
    along_z = functional.pad(points[..., 2].reshape(-1, 1, 1, 1), (1, 0))
    values = functional.grid_sample(columns, along_z, mode, padding, corners)
    return values.view(images, -1, channels).transpose(1, 2).reshape(images, channels, *grid.shape[1:4])


def read_at(input: Tensor, points: Tensor, mode: str = "bilinear", padding: str = "zeros", fill: Fill = 0.0) -> Tensor:
    """`points` is (N, rank, ...), in pixels."""
    pixels = input if input.is_floating_point() else input.float()
    points = points.movedim(1, -1).to(pixels)
    if padding == "circular":
        points = (points + (points.round() - points).detach() if mode == "nearest" else points) % _extents(pixels) + 2
        for axis in range(2, input.dim()):
            pixels = pixels.index_select(
                axis, torch.arange(-2, input.size(axis) + 3).to(input.device) % input.size(axis)
            )
        padding, fill = "zeros", 0.0
    grid = (points + 0.5) * (2 / _extents(pixels)) - 1
    torch_lacks_it = mode == "bicubic" and input.dim() == 5 and torch.__version__ < "2.16"
    sample = tricubic if torch_lacks_it else functional.grid_sample
    if fill != 0:
        backdrop = pixels.new_tensor(fill).view([-1] + [1] * (input.dim() - 2))
        samples = sample(pixels - backdrop, grid, mode, padding, False) + backdrop
    else:
        samples = sample(pixels, grid, mode, padding, False)
    return _rounded_to(input.dtype, samples)


def _extents(maps: Tensor) -> Tensor:
    return maps.new_tensor(maps.shape[2:][::-1])


def _rounded_to(dtype: torch.dtype, samples: Tensor) -> Tensor:
    if dtype.is_floating_point:
        return samples
    return samples.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)


def _transformed(matrix: Tensor, places: Tensor) -> Tensor:
    """`places` is (rank, P)."""
    rank = len(places)
    points = matrix[..., :rank] @ places + matrix[..., rank:]
    return points[..., :rank, :] / points[..., rank:, :] if matrix.size(-2) > rank else points


def _antialiased(image: Tensor, matrix: Tensor, size: list[int], *options: Any) -> Tensor:
    """Samples one image more finely, and averages."""
    exact = matrix.detach().double()
    pixels, nudges = own_places(size, exact).flatten(1), 1e-4 * torch.eye(len(size)).to(exact)[..., None]
    ahead, behind = (_transformed(exact, pixels + sign * nudges) for sign in (1, -1))
    counts = ((ahead - behind).norm(dim=1).amax(1) / 2e-4 * (1 - 2**-16)).ceil().clamp(1, 64)
    depths = exact[len(size) :, :-1] @ pixels + exact[len(size) :, -1:]
    if len(depths) and depths.min() <= 0 <= depths.max():  # the horizon crosses the result
        counts.fill_(64)
    layout = list(zip(size, counts.flip(0).long().tolist(), strict=True))
    finer = [extent * count for extent, count in layout]
    places = (own_places(finer, matrix).flatten(1) + 0.5) / counts[:, None].to(matrix) - 0.5
    samples = read_at(image[None], _transformed(matrix, places).unflatten(1, finer)[None], *options)
    return samples.view(len(image), *itertools.chain(*layout)).mean(list(range(2, 1 + 2 * len(size), 2)))


def warp(
    input: Tensor,
    matrix: Tensor,
    size: Sizes,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    fill: Fill = 0.0,
    antialias: bool = False,
) -> Tensor:
    size, matrix = _each_axis(size, input.dim() - 2), matrix.expand(len(input), -1, -1)
    if antialias:
        pairs = zip(input if input.is_floating_point() else input.float(), matrix, strict=True)
        return _rounded_to(
            input.dtype, torch.stack([_antialiased(*own, size, mode, padding_mode, fill) for own in pairs])
        )
    points = _transformed(matrix, own_places(size, matrix).flatten(1))
    return read_at(input, points.unflatten(2, size), mode, padding_mode, fill)


def flow_warp(
    input: Tensor, flow: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", fill: Fill = 0.0
) -> Tensor:
    return read_at(input, own_places(flow.shape[2:], flow) + flow, mode, padding_mode, fill)


def splat(input: Tensor, flow: Tensor, weight: Tensor | None = None) -> Tensor:
    if weight is not None:
        shares = splat(weight, flow)
        return splat(input * weight, flow) / shares.masked_fill(shares == 0, math.inf)
    sizes = input.shape[2:]
    targets = (own_places(sizes, flow) + flow).flatten(2)
    extents = flow.new_tensor(sizes[::-1])[:, None]
    strides = extents.long().cumprod(0) // extents.long()
    low, sums = targets.detach().floor(), input.new_zeros(input.shape).flatten(2)
    for corner in itertools.product([False, True], repeat=len(sizes)):
        is_high = flow.new_tensor(corner)[:, None]
        pixel = low + is_high
        shares = ((targets - low) * (2 * is_high - 1) + 1 - is_high) * ((pixel >= 0) & (pixel < extents))
        places = (pixel.clamp(min=0).minimum(extents - 1).long() * strides).sum(1, keepdim=True)
        sums = sums.scatter_add(2, places.expand_as(sums), input.flatten(2) * math.prod(shares.split(1, 1)))
    return sums.view(input.shape)


def correlation(
    input1: Tensor, input2: Tensor, radius: Sizes, coordinates: Tensor | None = None, dilation: int = 1
) -> Tensor:
    """With coordinates it reads a volume of all pairs, as RAFT does."""
    images, _, rows, columns = input1.shape
    radii = _each_axis(radius, 2)
    sides, reaches = [2 * own + 1 for own in radii], [own * dilation for own in radii[::-1]]
    if coordinates is None:
        windows = functional.pad(input2, [reaches[0]] * 2 + [reaches[1]] * 2)
        shifted = [
            windows.narrow(2, dy * dilation, rows).narrow(3, dx * dilation, columns)
            for dy, dx in itertools.product(*map(range, sides))
        ]
        return torch.stack([(input1 * own).sum(1) for own in shifted], 1).view(images, *sides, rows, columns)
    pairs = torch.einsum("ncp,ncyx->npyx", input1.flatten(2), input2).flatten(0, 1)[:, None]
    steps = own_places(sides, coordinates) * dilation - coordinates.new_tensor(reaches)[:, None, None]
    read = read_at(pairs, coordinates.flatten(2).mT.flatten(0, 1)[..., None, None] + steps)
    return read.view(images, rows * columns, *sides).movedim(1, 3).unflatten(3, (rows, columns)).contiguous()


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
        offset.new_tensor(_each_axis(value, 2)[::-1]) for value in (kernel_size, stride, padding, dilation)
    )
    half = torch.div(spacing * (size - 1), 2, rounding_mode="floor")
    window = own_places(_each_axis(kernel_size, 2), offset).permute(2, 1, 0).flatten(0, 1) * spacing - half
    centres = own_places([rows, columns], offset).flatten(1).T * step + half - margin
    points = centres[:, None, None] + offset_scale * (window + offset.flatten(1, 2))
    maps = input.movedim(3, 1).unflatten(1, (groups, -1)).flatten(0, 1)
    samples = read_at(maps, points.permute(0, 2, 4, 1, 3).flatten(0, 1))
    sums = (samples * mask.flatten(1, 2).transpose(1, 2).flatten(0, 1)[:, None]).sum(3)
    return sums.view(images, input.size(3), rows, columns).movedim(1, 3).contiguous()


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
    step, margin, spacing = (offset.new_tensor(_each_axis(v, 3)[::-1])[:, None] for v in (stride, padding, dilation))
    window = own_places(weight.shape[2:], offset).flatten(1) * spacing
    corners = own_places(offset.shape[2:], offset).flatten(1) * step - margin
    moves = offset.flatten(2).unflatten(1, (-1, window.size(1), 3)).flatten(0, 1).transpose(1, 2).flip(1)
    maps = input.unflatten(1, (offset.size(1) // window.numel(), -1)).flatten(0, 1)
    columns = read_at(maps, (corners[:, None] + window[..., None] + moves)[:, :, None])
    if mask is not None:
        columns = columns * mask.reshape(len(maps), 1, *columns.shape[2:])
    columns = columns.view(len(input), input.size(1) * window.size(1), *offset.shape[2:])
    return functional.conv3d(
        columns, weight.flatten(1)[..., None, None, None], bias, groups=input.size(1) // weight.size(1)
    )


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
    places, weights = (x.transpose(1, 2).flatten(0, 1) for x in (places, weights))
    of_level = [x.unbind(2) if points_per_level is None else x.split(points_per_level, 2) for x in (places, weights)]
    total = value.new_zeros(())
    for (height, width), start, place, weight in zip(shapes.tolist(), starts.tolist(), *of_level, strict=True):
        plane = (
            value[:, start : start + height * width].permute(0, 2, 3, 1).reshape(batch * heads, depth, height, width)
        )
        if mode == "discrete":
            pixels = (place * place.new_tensor([width, height]) + 0.5).trunc()
            samples = read_at(plane, pixels.movedim(3, 1), "nearest", "border")
        else:
            samples = functional.grid_sample(plane, 2 * place - 1, align_corners=False)
        total = total + (samples * weight[:, None]).sum(-1)
    return total.reshape(batch, heads * depth, queries).transpose(1, 2)
