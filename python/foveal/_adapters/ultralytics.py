"""Ultralytics' suppression, and the attention of its RT-DETR."""

import sys
from typing import Any

import torch
from torch import Tensor

from foveal._adapters._attention import attend
from foveal._adapters._boxes import as_compared, from_clockwise_radians
from foveal._routing import Function, require

_LEAST_AREA = 0.25  # below this, the small number that Ultralytics adds to its divisors would show


def _checked_threshold(boxes: Tensor, threshold: float) -> float:
    require(boxes.dtype in (torch.float32, torch.float64), "boxes that are neither float32 nor float64")
    require(threshold >= 0, "a negative threshold")
    return as_compared(threshold, boxes.dtype)


def _nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    threshold = _checked_threshold(boxes, iou_threshold)
    require(boxes.isfinite().all(), "boxes that are not finite")
    return torch.ops.foveal.nms(boxes, scores, threshold)


def _fast_nms(
    boxes: Tensor, scores: Tensor, iou_threshold: float, use_triu: bool, iou_func: Any, exit_early: bool
) -> Tensor:
    metrics = sys.modules["ultralytics.utils.metrics"]
    require(use_triu, "use_triu=False")
    require(iou_func in (metrics.batch_probiou, metrics.box_iou), "an unknown iou_func")
    threshold, is_rotated = _checked_threshold(boxes, iou_threshold), iou_func is metrics.batch_probiou
    sides = boxes[:, 2:4] if is_rotated else boxes[:, 2:] - boxes[:, :2]
    require(len(boxes) == 0 or (sides.min() > 0 and sides.prod(1).min() >= _LEAST_AREA), "a tiny or empty box")
    if is_rotated:
        return torch.ops.foveal.nms(from_clockwise_radians(boxes), scores, threshold, None, "cxcywhr", "probiou", False)
    return torch.ops.foveal.nms(boxes.float(), scores, as_compared(threshold, torch.float32), greedy=False)


def _attend(value: Tensor, value_spatial_shapes: Any, sampling_locations: Tensor, attention_weights: Tensor) -> Tensor:
    if sampling_locations.dim() == 5:  # the levels and the points share an axis
        levels = len(value_spatial_shapes)
        sampling_locations = sampling_locations.unflatten(3, (levels, -1))
        attention_weights = attention_weights.unflatten(3, (levels, -1))
    return attend(value, value_spatial_shapes, sampling_locations, attention_weights)


PATCHES = [
    Function("ultralytics.utils.nms", "TorchNMS.nms", "nms", _nms),
    Function("ultralytics.utils.nms", "TorchNMS.fast_nms", "nms", _fast_nms),
    Function(
        "ultralytics.nn.modules.utils", "multi_scale_deformable_attn_pytorch", "deform_attn", _attend, compiles=True
    ),
]
