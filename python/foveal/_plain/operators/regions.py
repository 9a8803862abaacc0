from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from foveal._ops.multi_scale_roi_align import level_of, level_range
from foveal._plain import regions as definitions
from foveal._plain.operators.checks import (
    check,
    check_map,
    check_shape,
    check_sizes,
    like,
    operator,
    widened,
    zeros_from,
)
from foveal._plain.tamed import is_tame, poison, poisoned


def _checked(input: Tensor, rois: Tensor, bins: Sequence[int], width: int, pictures: bool = False) -> list[Tensor]:
    check_map("input", input, [len(bins) + 2], pictures)
    check_shape("boxes", rois, None, width)
    check_sizes("output_size", bins)
    pixels, boxes = widened(input, rois)
    images = definitions.images_of(boxes)
    is_known = boxes[:, 0].isfinite() & (images >= 0) & (images < len(input))
    check(is_known.all(), f"the boxes' batch indices must be in [0, {len(input)})")
    return [pixels, boxes]


def _crops(
    define: Callable[..., Tensor],
    input: Tensor,
    rois: Tensor,
    bins: Sequence[int],
    options: Sequence[Any],
    width: int = 5,
    per_bin: int = 1,
) -> Tensor:
    """`options` are the scale, and perhaps the sampling ratio and `aligned`. `per_bin` channels make one."""
    pixels, boxes = _checked(input, rois, bins, width, pictures=len(options) == 3)
    check(len(options) < 2 or options[1] <= 1024, "sampling_ratio must be at most 1024")
    check(
        input.size(1) % per_bin == 0, f"the channels must be a multiple of the {per_bin} bins, but are {input.size(1)}"
    )
    if len(boxes) * input.size(1) == 0:
        return zeros_from([len(boxes), input.size(1) // per_bin, *bins], pixels, boxes)
    if is_tame(boxes):
        return define(pixels, boxes, bins, *options)
    is_bad = ~boxes.isfinite().all(1, keepdim=True) & (torch.arange(width, device=boxes.device) > 0)
    crops = define(pixels, boxes.masked_fill(is_bad, 0), bins, *options)
    return poisoned(
        crops,
        poison(boxes, is_bad if len(options) > 1 else ~boxes.isfinite()).sum(1).view(-1, *[1] * (crops.dim() - 1)),
    )


@operator
def roi_align(input: Tensor, rois: Tensor, scale: float, rows: int, columns: int, ratio: int, aligned: bool) -> Tensor:
    return like(input, _crops(definitions.roi_align, input, rois, [rows, columns], [scale, ratio, aligned]))


@operator
def roi_align_3d(input: Tensor, rois: Tensor, scale: float, *options: Any) -> Tensor:
    return like(input, _crops(definitions.roi_align, input, rois, options[:3], [scale, *options[3:]], width=7))


@operator
def roi_align_rotated(
    input: Tensor,
    rois: Tensor,
    scale: float,
    rows: int,
    columns: int,
    ratio: int,
    aligned: bool,
    _: None = None,
    contiguous: bool = False,
) -> Tensor:
    crops = _crops(definitions.roi_align_rotated, input, rois, [rows, columns], [scale, ratio, aligned], width=6)
    return like(input, crops, contiguous)


@operator
def ps_roi_align(input: Tensor, rois: Tensor, scale: float, rows: int, columns: int, ratio: int) -> tuple[Tensor]:
    return (
        like(
            input,
            _crops(definitions.ps_roi_align, input, rois, [rows, columns], [scale, ratio], per_bin=rows * columns),
        ),
    )


@operator
def ps_roi_pool(input: Tensor, rois: Tensor, scale: float, rows: int, columns: int) -> tuple[Tensor]:
    return (
        like(input, _crops(definitions.ps_roi_pool, input, rois, [rows, columns], [scale], per_bin=rows * columns)),
    )


@operator
def roi_pool_values(input: Tensor, rois: Tensor, scale: float, rows: int, columns: int) -> Tensor:
    return like(input, _crops(definitions.roi_pool, input, rois, [rows, columns], [scale]))


def _with_places(spans_of: Callable[..., definitions.Spans], input: Tensor, rois: Tensor, *options: Any) -> Any:
    pixels, boxes = _checked(input, rois, options[0], 5)
    places = definitions.greatest_places(pixels, boxes, spans_of(pixels, boxes.nan_to_num(-9, -9, -9), *options))
    return like(input, definitions.pixels_at(pixels, boxes, places)), places.int()


@operator
def roi_pool(input: Tensor, rois: Tensor, scale: float, rows: int, columns: int) -> tuple[Tensor, Tensor]:
    return _with_places(definitions.rounded_spans, input, rois, [rows, columns], scale, 1)


@operator
def unrounded_roi_pool(input: Tensor, rois: Tensor, scale: float, rows: int, columns: int) -> tuple[Tensor, Tensor]:
    return _with_places(definitions.unrounded_spans, input, rois, [rows, columns], scale)


@operator
def multi_scale_roi_align(
    features: list[Tensor],
    rois: Tensor,
    scales: list[float],
    rows: int,
    columns: int,
    ratio: int,
    side: int,
    level: int,
) -> Tensor:
    check(
        all(own.shape[:2] == features[0].shape[:2] for own in features),
        "the levels must have the same images and channels",
    )
    check_shape("boxes", rois, None, 5)
    boxes, (finest, coarsest) = widened(features[0], rois)[1], level_range(scales)
    areas = (boxes[:, 3:] - boxes[:, 1:3]).detach().prod(1)
    levels = (level_of(torch, areas, finest, coarsest, side, level) - finest).nan_to_num(0).clamp(max=len(features) - 1)
    members = [(levels == index).nonzero()[:, 0] for index in range(len(features))]
    crops = [
        _crops(definitions.roi_align, maps, boxes[own], [rows, columns], [scale, ratio, False])
        for maps, own, scale in zip(features, members, scales, strict=True)
    ]
    is_inverted = (areas < 0) & areas.isfinite() & (len(features) > 1)
    return like(
        features[0], torch.cat(crops)[torch.cat(members).argsort()].masked_fill(is_inverted.view(-1, 1, 1, 1), 0)
    )
