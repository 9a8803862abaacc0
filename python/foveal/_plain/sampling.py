"""Resizing, warps, flow and correlation."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from foveal._plain.grids import listed, sample_grid
from foveal._plain.samples import Sample
from foveal._plain.tamed import FAR, is_tame, poison, poisoned
from foveal._plain.taps import read_labels, read_spline, read_taps

Sizes = int | Sequence[int]
Fill = float | Sequence[float]


def each_axis(value: Sizes, rank: int) -> list[int]:
    return [value] * rank if isinstance(value, int) else list(value)


def own_places(sizes: Sequence[int], like: Tensor) -> Tensor:
    """(rank, *sizes), with x first."""
    return torch.stack(torch.meshgrid([torch.arange(n).to(like) for n in sizes], indexing="ij")).flip(0)


def _by_grid(pixels: Tensor, points: Tensor, mode: str, padding: str) -> Tensor:
    if padding in ("zeros", "border") and mode == "bilinear" and points.requires_grad:
        if padding == "border":
            last, padding = _extents(pixels).view([-1] + [1] * (points.dim() - 2)) - 1, "zeros"
            points = points.where((points > 0) & (points < last), points.detach().clamp(min=0).minimum(last))
        # With extents that are powers of two, a point on a pixel stays there, and so keeps its right-hand slope.
        margins = [(0, (1 << (extent - 1).bit_length()) - extent) for extent in reversed(pixels.shape[2:])]
        pixels = functional.pad(pixels, list(itertools.chain(*margins)))
    points, extents = points.movedim(1, -1), _extents(pixels)
    if padding == "mirror":
        return sample_grid(pixels, points * (2 / (extents - 1).clamp(min=1)) - 1, mode, "reflection", corners=True)
    return sample_grid(pixels, (points + 0.5) * (2 / extents) - 1, mode, padding)


def read_at(input: Tensor, points: Tensor, mode: str = "bilinear", padding: str = "zeros", fill: Fill = 0.0) -> Tensor:
    """`points` is (N, rank, ...), in pixels."""
    if not is_tame(points):
        is_bad = points.isnan() if padding in ("zeros", "border") else ~points.isfinite()
        reach = FAR + max(input.shape[2:]) if padding in ("zeros", "border") else 1e15
        samples = _read_tame(input, points.masked_fill(is_bad, 0).clamp(-reach, reach), mode, padding, fill)
        places = points.detach() if mode == "label" else points  # whose slopes are always zero
        poisons = poison(places, is_bad.any(1, keepdim=True).expand_as(points)).sum(1, keepdim=True)
        return (
            poisoned(samples, poisons)
            if input.is_floating_point()
            else samples.where(~poisons.isnan(), samples.new_zeros(()))
        )
    return _read_tame(input, points, mode, padding, fill)


def _read_tame(input: Tensor, points: Tensor, mode: str, padding: str, fill: Fill) -> Tensor:
    backdrop = torch.tensor(fill, dtype=torch.float64, device="cpu").view([-1] + [1] * (input.dim() - 2))
    if not input.is_floating_point():
        limits = (0, 1) if input.dtype == torch.bool else (torch.iinfo(input.dtype).min, torch.iinfo(input.dtype).max)
        backdrop = backdrop.clamp(*limits)
    if mode == "label" or (mode == "nearest" and not input.is_floating_point()):
        labels = input if input.is_floating_point() else input.long()
        backdrop = (backdrop if input.is_floating_point() else backdrop.round()).to(labels)
        if mode == "nearest":
            return read_taps(labels, points, mode, padding, backdrop).to(input.dtype)
        winners = read_labels(labels, points, points.round().long(), padding, backdrop).to(input.dtype)
        return _flat_in(winners, input, points)
    pixels = input if input.is_floating_point() else input.float()
    points, has_fill = points.to(pixels), padding == "zeros" and bool(backdrop.any())
    if mode == "spline":
        samples = read_spline(pixels, points, padding, backdrop.to(pixels))
    elif padding == "circular" or has_fill or mode == "nearest":
        samples = read_taps(pixels, points, mode, padding, backdrop.to(pixels))
    else:
        samples = _by_grid(pixels, points, mode, padding)
    return _rounded_to(input.dtype, samples)


def _flat_in(result: Tensor, *arguments: Tensor) -> Tensor:
    """With derivatives of zero."""
    zeros = [own.flatten()[:0].sum().to(result.dtype) for own in arguments if own.is_floating_point()]
    return sum(zeros, result) if result.is_floating_point() else result


def _extents(maps: Tensor) -> Tensor:
    return maps.new_tensor(maps.shape[2:][::-1])


def _rounded_to(dtype: torch.dtype, samples: Tensor) -> Tensor:
    if dtype.is_floating_point:
        return samples
    return samples.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)


def _resized(input: Tensor, size: list[int], mode: str, align_corners: bool, antialias: bool) -> Tensor:
    if mode in ("label", "spline"):
        places = own_places(size, input.new_empty(0, dtype=torch.float64))[None].expand(len(input), -1, *size)
        old, new = (places.new_tensor(x[::-1]).view([-1] + [1] * len(size)) for x in (input.shape[2:], size))
        points = (
            places * (old - 1) / (new - 1).clamp(min=1) if align_corners else ((2 * places + 1) * old - new) / (2 * new)
        )
        if mode == "spline":
            return read_at(input, points, mode, "border")
        if align_corners:
            return _flat_in(read_labels(input, points, (points + 0.5).long(), "border", input), input)
        nearest = _resized(
            own_places(input.shape[2:], torch.empty(0, device=input.device))[None], size, "nearest-exact", False, False
        )
        return _flat_in(read_labels(input, points, nearest.long().expand_as(points), "border", input), input)
    pixels = input if input.is_floating_point() else input.double()
    options: dict[str, Any] = {"align_corners": align_corners or None, "antialias": antialias}
    saturates = mode == "bicubic" and input.dtype == torch.uint8
    if mode in ("bilinear", "trilinear", "bicubic") and (len(size) == 3 or saturates):
        for axis in range(-1, -1 - len(size), -1):  # as pictures of one row
            rows = pixels.movedim(axis, -1)
            lines = functional.interpolate(
                rows.flatten(1, -2)[:, :, None], (1, size[axis]), mode=mode.replace("tri", "bi"), **options
            )
            pixels = lines.view(*rows.shape[:-1], size[axis]).movedim(-1, axis)
            pixels = pixels.clamp(0, 255) if saturates and axis == -1 else pixels
        return _rounded_to(input.dtype, pixels.contiguous())
    pixels = functional.interpolate(pixels, size, mode=mode, **options)
    return pixels.to(input.dtype) if mode.startswith("nearest") else _rounded_to(input.dtype, pixels)


def resize(
    input: Tensor,
    size: Sizes,
    mode: str = "bilinear",
    align_corners: bool = False,
    antialias: bool = False,
    threshold: float | None = None,
    argmax: bool = False,
) -> Tensor:
    resized = _resized(input, each_axis(size, input.dim() - 2), mode, align_corners, antialias)
    return resized > threshold if threshold is not None else resized.argmax(1) if argmax else resized


def _transformed(matrix: Tensor, places: Tensor) -> Tensor:
    """`places` is (rank, P)."""
    rank = len(places)
    points = matrix[..., :rank] @ places + matrix[..., rank:]
    if matrix.size(-2) == rank or rank == 3:
        return points[..., :rank, :]
    is_horizon = points[..., rank:, :] == 0
    return (points[..., :rank, :] / points[..., rank:, :].masked_fill(is_horizon, 1)).masked_fill(is_horizon, 1e7)


def _antialiased(image: Tensor, matrix: Tensor, size: list[int], *options: Any) -> Tensor:
    """Samples one image more finely, and averages."""
    exact = matrix.detach().double()
    pixels, nudges = own_places(size, exact).flatten(1), 1e-4 * torch.eye(len(size)).to(exact)[..., None]
    ahead, behind = (_transformed(exact, pixels + sign * nudges) for sign in (1, -1))
    counts = ((ahead - behind).norm(dim=1).amax(1) / 2e-4 * (1 - 2**-16)).ceil().clamp(1, 64)
    depths = exact[len(size) :, :-1] @ pixels + exact[len(size) :, -1:]
    if len(depths) and depths.min() <= 0 <= depths.max():  # the horizon crosses the result
        counts.fill_(64)
    layout = list(zip(size, listed(counts.flip(0).long()), strict=True))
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
    size, matrix = each_axis(size, input.dim() - 2), matrix.expand(len(input), -1, -1)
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
    targets = (own_places(sizes, flow) + flow.nan_to_num(-1e8).clamp(-1e8, 1e8)).flatten(2)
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
    images, _, rows, columns = input1.shape
    radii = each_axis(radius, 2)
    sides, reaches = [2 * own + 1 for own in radii], [own * dilation for own in radii[::-1]]
    if coordinates is None:
        windows = functional.pad(input2, [reaches[0]] * 2 + [reaches[1]] * 2)
        shifted = [
            windows.narrow(2, dy * dilation, rows).narrow(3, dx * dilation, columns)
            for dy, dx in itertools.product(*map(range, sides))
        ]
        return torch.stack([(input1 * own).sum(1) for own in shifted], 1).view(images, *sides, rows, columns)
    poisons = poison(coordinates, coordinates.isnan().any(1, keepdim=True).expand_as(coordinates)).sum(1)
    coordinates = coordinates.masked_fill(coordinates.isnan(), 0)
    steps = own_places(sides, coordinates) * dilation - coordinates.new_tensor(reaches)[:, None, None]
    products = [
        (
            input1[:, :, None]
            * read_at(input2, (coordinates[:, :, None] + row[..., None, None]).flatten(2, 3)).unflatten(2, (-1, rows))
        ).sum(1)
        for row in steps.unbind(1)
    ]
    return poisoned(torch.stack(products, 1), poisons[:, None, None])


def _grid_sample(label: str, mode: str, padding: str, shape: Callable[[int], list[int]]) -> Sample:
    def inputs(scale: int) -> list[Tensor]:
        sizes = [2, *shape(scale)]
        rank = len(sizes) - 2
        theta = torch.eye(rank, rank + 1) + 0.2 * torch.rand(2, rank, rank + 1)
        return [torch.rand(sizes), functional.affine_grid(theta, sizes, align_corners=False)]

    return Sample("grid_sample", lambda f, *x: f(*x, mode, padding, False), inputs, functional.grid_sample, label)


def _photos_and_matrices(scale: int) -> list[Tensor]:
    side = 20 * scale + 8 * scale**2
    return [
        torch.rand(2, 3, side, side),
        torch.eye(3) + torch.rand(2, 3, 3) * torch.tensor([[0.2], [0.2], [0.1 / side]]),
    ]


def _frames_and_flow(scale: int) -> list[Tensor]:
    side = 16 * scale + 4 * scale**2
    flow = functional.interpolate(4 * torch.randn(2, 2, 4, 4), (side, side), mode="bilinear")
    return [torch.rand(2, 4, side, side), flow]


def _maps_and_centres(scale: int) -> list[Tensor]:
    first, second = torch.rand(2, 2, 8 * scale, 8 * scale, 10 * scale)
    places = own_places(first.shape[2:], first)
    return [first, second, places + torch.rand(2, *places.shape)]


SAMPLES = [
    _grid_sample("of features", "bilinear", "zeros", lambda n: [8 * n, 24 * n, 24 * n]),
    _grid_sample("of photos", "bicubic", "reflection", lambda n: [3, *[20 * n + 8 * n**2] * 2]),
    _grid_sample("of volumes", "bilinear", "border", lambda n: [2, *[12 * n] * 3]),
    Sample(
        "resize", lambda f, x: f(x, (2 * x.size(2) - 1, x.size(3) - 3)), lambda n: _photos_and_matrices(n)[:1], resize
    ),
    Sample("warp", lambda f, x, matrix: f(x, matrix, tuple(x.shape[2:])), _photos_and_matrices, warp),
    Sample("flow_warp", lambda f, *x: f(*x), _frames_and_flow, flow_warp),
    Sample("splat", lambda f, *x: f(*x), _frames_and_flow, splat),
    Sample("correlation", lambda f, *x: f(*x, 2), lambda n: _maps_and_centres(n)[:2], correlation),
    Sample("correlation", lambda f, a, b, at: f(a, b, 2, at), _maps_and_centres, correlation, "as a lookup"),
]
