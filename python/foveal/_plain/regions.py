"""The region operators."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from foveal._ops.multi_scale_roi_align import level_of
from foveal._plain.samples import Sample, random_boxes, random_rotated_boxes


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
    bins = [output_size] * rank if isinstance(output_size, int) else list(output_size)
    extent = sides.new_tensor(input.shape[2:][::-1])
    counts = (sides.detach().flip(1) / sides.new_tensor(bins)).ceil().long()
    counts = counts.fill_(sampling_ratio) if sampling_ratio > 0 else counts
    kinds = torch.cat([rois[:, :1].detach().round().long(), counts], 1)
    result = input.new_zeros(len(rois), input.size(1), *bins)
    for kind in kinds[counts.amin(1) > 0].unique(dim=0):
        boxes, (image, *per_bin) = (kinds == kind).all(1).nonzero()[:, 0], kind.tolist()
        lattice = [count * samples for count, samples in zip(bins, per_bin, strict=True)]
        fractions = torch.cartesian_prod(*[(torch.arange(n).to(sides) + 0.5) / n - 0.5 for n in lattice]).flip(1)
        points = locate(boxes, fractions * sides[boxes, None])
        grid = ((2 * points + 1) / extent - 1).reshape([1] * (rank - 1) + list(points.shape))
        samples = functional.grid_sample(input[None, image], grid, padding_mode="border", align_corners=False)
        samples = samples.flatten(0, -3) * ((points >= -1) & (points <= extent)).all(2)
        pool = functional.avg_pool2d if rank == 2 else functional.avg_pool3d
        result = result.index_copy(0, boxes, pool(samples.transpose(0, 1).unflatten(2, lattice), per_bin))
    return result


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


def ps_roi_align(input: Tensor, boxes: Tensor, output_size: int) -> Tensor:
    return _own_channels(roi_align(input, boxes, output_size, aligned=True))


def _pool(input: Tensor, boxes: Tensor, bins: int, margin: int, reduce: Callable[[Tensor], Tensor]) -> Tensor:
    """With a margin of 1, a box includes its high corner, and may read the map's last row and column."""
    corners = (boxes[:, 1:].detach().abs() + 0.5).floor() * boxes[:, 1:].detach().sign()
    steps = ((corners[:, 2:] - corners[:, :2] + margin).clamp(min=1) / bins)[..., None]
    edges, last = steps * torch.arange(bins + 1).to(steps), steps.new_tensor(input.shape[:1:-1])[:, None] - 1 + margin
    low, high = (
        (corners[:, :2, None] + own).clamp(min=0).minimum(last).long().tolist()
        for own in (edges[..., :-1].floor(), edges[..., 1:].ceil())
    )
    values = []
    for image, (lefts, tops), (rights, bottoms) in zip(boxes[:, 0].long().tolist(), low, high, strict=True):
        for i, j in itertools.product(range(bins), repeat=2):
            pixels = input[image, :, tops[i] : bottoms[i], lefts[j] : rights[j]].flatten(1)
            values.append(reduce(pixels) if pixels.numel() else pixels.sum(1))
    return torch.stack(values).view(-1, bins, bins, input.size(1)).permute(0, 3, 1, 2)


def roi_pool(input: Tensor, boxes: Tensor, output_size: int) -> Tensor:
    return _pool(input, boxes, output_size, 1, lambda pixels: pixels.max(1).values)


def ps_roi_pool(input: Tensor, boxes: Tensor, output_size: int) -> Tensor:
    return _own_channels(_pool(input, boxes, output_size, 0, lambda pixels: pixels.mean(1)))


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
