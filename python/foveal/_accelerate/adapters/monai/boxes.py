"""MONAI's suppression and overlaps of rectangles and cuboids. It takes arrays too, and always computes in float32."""

import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from foveal._accelerate.adapters._boxes import LEAST_AREA, as_compared, upright_overlap
from foveal._accelerate.adapters._guards import is_tracked, values_of
from foveal._accelerate.adapters.monai._meta import META_TENSOR, converted, is_meta, without_meta
from foveal._accelerate.patches import Function, require

_BOXES = "monai.data.box_utils"
_FORMATS = {4: "xyxy", 6: "xyzxyz"}


def _as_tensors(*given: Any) -> list[Tensor]:
    given = tuple(map(without_meta, given))
    require(len({type(own) for own in given}) == 1, "both arrays and tensors")
    if isinstance(given[0], Tensor):
        return list(given)
    require(type(given[0]) is sys.modules["numpy"].ndarray, "neither arrays nor tensors")
    require(all(own.dtype in ("float32", "float64") for own in given), "arrays that are neither float32 nor float64")
    return [torch.from_numpy(own.copy()) for own in given]


def _as_given(result: Tensor, given: Any) -> Any:
    if is_meta(given):
        return converted(result, given, result.dtype)
    return result if isinstance(given, Tensor) else result.numpy()


def _checked_areas(boxes: Tensor) -> Tensor:
    """MONAI raises for inverted and infinite boxes. It waits for a GPU to know, too."""
    require(boxes.dtype in (torch.float32, torch.float64), "boxes that are neither float32 nor float64")
    require(boxes.dim() == 2 and boxes.size(1) in _FORMATS and len(boxes) > 0, "no boxes, or unusual shapes")
    low, high = values_of(boxes).float().chunk(2, -1)
    sides = high - low
    least, most = sides.aminmax()
    require(least >= 0 and most < 1e12, "inverted or infinite boxes")
    return sides.prod(-1)


def _overlap(mode: str, paired: bool = False) -> Callable[..., Any]:
    def serve(boxes1: Any, boxes2: Any) -> Any:
        first, second = _as_tensors(boxes1, boxes2)
        require(not paired or first.shape == second.shape, "lists of two shapes")
        areas = [_checked_areas(first), _checked_areas(second)]
        if mode == "giou" and (is_tracked(first) or is_tracked(second)):  # MONAI clamps a side of the enclosing box
            require(any(own.all() for own in areas), "a gradient for flat boxes")
        epsilons = [torch.finfo(torch.float32).eps, 0]
        overlaps = upright_overlap(first.float(), second.float(), _FORMATS[first.size(1)], mode, paired, epsilons)
        return _as_given(overlaps.to(first.dtype), boxes1)

    return serve


def _nms(boxes: Any, scores: Any, nms_thresh: float, max_proposals: int, box_overlap_metric: Any) -> Any:
    require(box_overlap_metric is sys.modules[_BOXES].box_iou, "another box_overlap_metric")
    require(nms_thresh >= 0, "a negative threshold")
    corners, ranks = _as_tensors(boxes, scores)
    areas = _checked_areas(corners)
    require(((areas >= LEAST_AREA) | (areas == 0)).all(), "tiny boxes")
    threshold, fmt = as_compared(nms_thresh, corners.dtype), _FORMATS[corners.size(1)]
    most = math.ceil(max_proposals) if 1 <= max_proposals < len(corners) else None
    return _as_given(torch.ops.foveal.nms(corners.float(), ranks.to(corners.dtype), threshold, most, fmt), boxes)


PATCHES = [
    Function(_BOXES, "box_iou", "box_iou", _overlap("iou"), subclass=META_TENSOR),
    Function(_BOXES, "box_giou", "box_iou", _overlap("giou"), subclass=META_TENSOR),
    Function(_BOXES, "box_pair_giou", "box_iou", _overlap("giou", paired=True), subclass=META_TENSOR),
    Function(_BOXES, "non_max_suppression", "nms", _nms, subclass=META_TENSOR),
]
