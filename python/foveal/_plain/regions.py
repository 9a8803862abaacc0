"""The region operators."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from foveal._ops.multi_scale_roi_align import level_of
from foveal._plain.grids import listed, sample_grid
from foveal._plain.samples import Sample, random_boxes, random_rotated_boxes
from foveal._plain.sampling import Sizes, each_axis


def images_of(rois: Tensor) -> Tensor:
    return (rois[:, 0].detach() + 0.001).floor().long()


def _mean_of_samples(
    input: Tensor,
    rois: Tensor,
    sides: Tensor,
    output_size: int | Sequence[int],
    sampling_ratio: int,
    locate: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """`locate(boxes, offsets)` turns offsets from the boxes' centres along their sides into pixels. x comes first."""
    rank = input.dim() - 2
    bins = each_axis(output_size, rank)
    extent = sides.new_tensor(input.shape[2:][::-1])
    counts = (sides.detach().flip(1) / sides.new_tensor(bins)).ceil().long()
    counts = counts.fill_(sampling_ratio) if sampling_ratio > 0 else counts
    kinds = torch.cat([images_of(rois)[:, None], counts], 1)
    images, members = input.split(1), [(counts.amin(1) <= 0).nonzero()[:, 0]]
    nothing = input.flatten()[:0].sum() + sides[:0].sum()  # by which even zeros have a gradient
    crops = [nothing.expand(len(members[0]), input.size(1), *bins)]
    for kind in kinds[counts.amin(1) > 0].unique(dim=0):
        boxes, (image, *per_bin) = (kinds == kind).all(1).nonzero()[:, 0], listed(kind)
        lattice = [count * samples for count, samples in zip(bins, per_bin, strict=True)]
        fractions = torch.cartesian_prod(*[(torch.arange(n).to(sides) + 0.5) / n - 0.5 for n in lattice]).flip(1)
        points = locate(boxes, fractions * sides[boxes, None])
        grid = ((2 * points + 1) / extent - 1).reshape([1] * (rank - 1) + list(points.shape))
        samples = sample_grid(images[image], grid, padding="border")
        samples = samples.flatten(0, -3) * ((points >= -1) & (points <= extent)).all(2)
        pool = functional.avg_pool2d if rank == 2 else functional.avg_pool3d
        crops.append(pool(samples.transpose(0, 1).unflatten(2, lattice), per_bin))
        members.append(boxes)
    return torch.cat(crops)[torch.cat(members).argsort()]


def roi_align(
    input: Tensor,
    boxes: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    low, high = (boxes[:, 1:] * spatial_scale - aligned / 2).chunk(2, 1)
    sides = high - low if aligned else (high - low).clamp(min=1)
    centres = (low + sides / 2)[:, None]
    return _mean_of_samples(input, boxes, sides, output_size, sampling_ratio, lambda k, d: centres[k] + d)


def roi_align_rotated(
    input: Tensor,
    boxes: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
) -> Tensor:
    centres, sides = (boxes[:, None, 1:3] * spatial_scale - aligned / 2), boxes[:, 3:5] * spatial_scale
    cos, sin = (boxes[:, 5] * (math.pi / 180)).cos(), (boxes[:, 5] * (math.pi / 180)).sin()
    turns = torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)
    sides = sides if aligned else sides.clamp(min=1)
    return _mean_of_samples(input, boxes, sides, output_size, sampling_ratio, lambda k, d: centres[k] + d @ turns[k])


def _own_channels(crops: Tensor) -> Tensor:
    """Each bin of a position-sensitive operator keeps only the channels that are meant for it."""
    count, _, rows, columns = crops.shape
    return crops.reshape(count, -1, rows * columns, rows * columns).diagonal(0, 2, 3).unflatten(2, (rows, columns))


def ps_roi_align(
    input: Tensor, boxes: Tensor, output_size: Sizes, spatial_scale: float = 1.0, sampling_ratio: int = -1
) -> Tensor:
    return _own_channels(roi_align(input, boxes, output_size, spatial_scale, sampling_ratio, aligned=True))


Spans = list[tuple[Tensor, Tensor]]
"""Along y and along x, the first pixel of each box's bins and the one after their last: (K, bins) each."""


def rounded_spans(input: Tensor, boxes: Tensor, output_size: Sizes, spatial_scale: float, margin: int) -> Spans:
    """With a margin of 1, a box includes its high corner, and may read the map's last row and column."""
    scaled, spans = boxes[:, 1:].detach() * spatial_scale, []
    corners = (scaled.abs() + 0.5).floor() * scaled.sign()
    for axis, bins in zip((1, 0), each_axis(output_size, 2), strict=True):
        low, last = corners[:, axis, None], input.size(3 - axis) - 1 + margin
        edges = (corners[:, axis + 2, None] - low + margin).clamp(min=1) / bins * torch.arange(bins + 1).to(low)
        spans.append(((low + edges[:, :-1].floor()).clamp(0, last), (low + edges[:, 1:].ceil()).clamp(0, last)))
    return spans


def unrounded_spans(input: Tensor, boxes: Tensor, output_size: Sizes, spatial_scale: float) -> Spans:
    """mmcv's."""
    corners, spans = boxes[:, 1:].detach(), []
    for axis, bins in zip((1, 0), each_axis(output_size, 2), strict=True):
        low, high = corners[:, axis, None] * spatial_scale, (corners[:, axis + 2, None] + 1) * spatial_scale
        edges = ((high - low) / bins * torch.arange(bins + 1).to(low) + low).clamp(0, input.size(3 - axis))
        spans.append((edges[:, :-1].floor(), edges[:, 1:].ceil() * (high > low)))
    return spans


def greatest_places(input: Tensor, boxes: Tensor, spans: Spans) -> Tensor:
    """Within its plane, the place of each bin's first greatest pixel, or -1."""
    pixels = input.detach().masked_fill(input.isnan(), -math.inf)
    places = pixels.new_full((len(boxes), input.size(1), *(own[0].size(1) for own in spans)), -1, dtype=torch.long)
    bounds = [listed(torch.stack(own, 2).long()) for own in spans]
    for result, image, rows, columns in zip(places, listed(images_of(boxes)), *bounds, strict=True):
        top, bottom = rows[0][0], rows[-1][1]
        used = [(j, left, right) for j, (left, right) in enumerate(columns) if right > left]
        if not used or bottom <= top:
            continue
        along_x = [pixels[image, :, top:bottom, left:right].max(2) for _, left, right in used]
        values, xs = (torch.stack(own, 2) for own in zip(*along_x, strict=True))
        bins, lefts, _ = places.new_tensor(used).T
        for i, (first, end) in enumerate(rows):
            if end > first:
                ys = values[:, first - top : end - top].argmax(1) + first
                result[:, i, bins] = ys * input.size(3) + lefts + xs.gather(1, ys[:, None] - top)[:, 0]
    return places


def pixels_at(input: Tensor, boxes: Tensor, places: Tensor) -> Tensor:
    channels = torch.arange(input.size(1), device=input.device)[:, None, None]
    pixels = input.flatten(2)[images_of(boxes)[:, None, None, None], channels, places.long().clamp(min=0)]
    return pixels.masked_fill(places < 0, 0) + boxes[:0].sum()


def roi_pool(input: Tensor, boxes: Tensor, output_size: Sizes, spatial_scale: float = 1.0) -> Tensor:
    return pixels_at(
        input, boxes, greatest_places(input, boxes, rounded_spans(input, boxes, output_size, spatial_scale, 1))
    )


def ps_roi_pool(input: Tensor, boxes: Tensor, output_size: Sizes, spatial_scale: float = 1.0) -> Tensor:
    """As two matrix products, with the bins' shares of each row and each column."""
    shares, images = [], images_of(boxes)
    for (low, high), extent in zip(
        rounded_spans(input, boxes, output_size, spatial_scale, 0), input.shape[2:], strict=True
    ):
        pixels = torch.arange(extent).to(low)
        shares.append(((pixels >= low[..., None]) & (pixels < high[..., None])) / (high - low).clamp(min=1)[..., None])
    crops, order = [], images.argsort(stable=True)
    for planes, own in zip(input, order.split(listed(images.bincount(minlength=len(input)))), strict=True):
        rows = torch.einsum("cijyx,kjx->kcijy", planes.unflatten(0, (-1, *each_axis(output_size, 2))), shares[1][own])
        crops.append((rows * shares[0][own][:, None, :, None]).sum(4))
    return torch.cat(crops)[order.argsort()] + boxes[:0].sum()


def multi_scale_roi_align(
    names: list[str], output_size: int, sampling_ratio: int, canonical_scale: int, canonical_level: int
) -> Callable[..., Tensor]:
    """It has the arguments of the module, for one image."""

    def forward(x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]) -> Tensor:
        octaves = [round(math.log2(image_shapes[0][0] / x[name].size(2))) for name in names]
        rois, areas = functional.pad(boxes[0], (1, 0)), (boxes[0][:, 2:] - boxes[0][:, :2]).prod(1)
        levels = level_of(torch, areas, octaves[0], octaves[-1], canonical_scale, canonical_level)
        crops = [
            roi_align(x[name], rois, output_size, 2.0**-octave, sampling_ratio) * (levels == octave).view(-1, 1, 1, 1)
            for name, octave in zip(names, octaves, strict=True)
        ]
        return torch.stack(crops).sum(0)

    return forward


def _features_and_rois(scale: int, channels: int = 36) -> list[Tensor]:
    count, side = 12 * scale**2, 20 * scale
    return [
        torch.rand(2, channels * scale, side, side),
        torch.cat([torch.randint(2, (count, 1)), random_boxes(count, side)], 1),
    ]


def _volume_and_boxes(scale: int) -> list[Tensor]:
    count, side = 6 * scale**2, 8 * scale
    low = torch.rand(count, 3) * 0.7 * side
    rois = torch.cat([torch.randint(2, (count, 1)), low, low + 1 + torch.rand(count, 3) * 0.3 * side], 1)
    return [torch.rand(2, 4 * scale, side, side, side), rois]


def _features_and_rotated_rois(scale: int) -> list[Tensor]:
    features, rois = _features_and_rois(scale)
    return [features, torch.cat([rois[:, :1], random_rotated_boxes(len(rois), features.size(2))], 1)]


def _read_pyramid(module: Any, fine: Tensor, coarse: Tensor, boxes: Tensor) -> Tensor:
    side = fine.size(2)
    pool = module(["fine", "coarse"], 7, 2, canonical_scale=side, canonical_level=4)
    return pool({"fine": fine, "coarse": coarse}, [boxes], [(side, side)])


def _pyramid_and_boxes(scale: int) -> list[Tensor]:
    fine, rois = _features_and_rois(scale)
    return [fine, fine[:, :, ::2, ::2].clone(), rois[:, 1:].clone()]


SAMPLES = [
    Sample("roi_align", lambda f, x, rois: f(x, rois, 7, 1.0, 2, True), _features_and_rois, roi_align),
    Sample("roi_align", lambda f, *x: f(*x, 4, 1.0, 2), _volume_and_boxes, roi_align, "of volumes"),
    Sample("roi_align_rotated", lambda f, *x: f(*x, 7, 1.0, 2), _features_and_rotated_rois, roi_align_rotated),
    Sample("MultiScaleRoIAlign", _read_pyramid, _pyramid_and_boxes, multi_scale_roi_align),
    Sample("roi_pool", lambda f, *x: f(*x, 7), _features_and_rois, roi_pool),
    Sample("ps_roi_align", lambda f, *x: f(*x, 7), lambda n: _features_and_rois(n, 7 * 7), ps_roi_align),
    Sample("ps_roi_pool", lambda f, *x: f(*x, 7), lambda n: _features_and_rois(n, 7 * 7), ps_roi_pool),
]
