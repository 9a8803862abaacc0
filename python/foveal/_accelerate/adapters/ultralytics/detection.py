"""Ultralytics' suppression and box loss, and the attention of its RT-DETR."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from foveal._accelerate.adapters._attention import attend
from foveal._accelerate.adapters._boxes import (
    LEAST_AREA,
    as_compared,
    at_or_above,
    from_clockwise_radians,
    upright_overlap,
)
from foveal._accelerate.adapters._guards import require_finite
from foveal._accelerate.patches import Function, require

_MOST_ASPECT = 100  # above this, the cancellation in its float32 covariances would show
_PAIRS_AT_ONCE = 1 << 16
_METRICS = "ultralytics.utils.metrics"


def _checked_threshold(boxes: Tensor, threshold: float) -> float:
    require(boxes.dtype in (torch.float32, torch.float64), "boxes that are neither float32 nor float64")
    require(threshold >= 0, "a negative threshold")
    return as_compared(threshold, boxes.dtype)


def _ranked(boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Ultralytics' order, the boxes in it, and scores that keep it. Its sort is not stable, so ties need its own."""
    require(boxes.dim() == 2 and scores.shape == boxes.shape[:1], "unusual shapes")
    order = scores.argsort(descending=True)
    return order, boxes.detach()[order], torch.arange(len(order), 0, -1, device=order.device)


def _nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    threshold = _checked_threshold(boxes, iou_threshold)
    require_finite("boxes", boxes)
    order, boxes, ranks = _ranked(boxes, scores)
    return order[torch.ops.foveal.nms(boxes, ranks, threshold)]


@functools.cache
def _suppresses_at_threshold(fast_nms: Callable[..., Tensor]) -> bool:
    """Releases before 8.4.174 do."""
    boxes = torch.tensor([[0, 0, 8, 8], [0, 0, 8, 4]], dtype=torch.float32, device="cpu")
    return len(fast_nms(boxes, boxes[:, 3], 0.5)) == 1


def _suppressed_beside(odd: Tensor, boxes: Tensor, suppresses: Callable[[Tensor], Tensor]) -> Tensor:
    """Which boxes Ultralytics' own overlap suppresses, among the pairs that have one of the `odd` ones."""
    ranks, is_suppressed = torch.arange(len(boxes), device=boxes.device), boxes.new_zeros(len(boxes), dtype=torch.bool)
    for some in odd.split(_PAIRS_AT_ONCE // len(boxes) + 1):
        # The overlap is symmetric, so each pair is computed once.
        exceeds, is_later = suppresses(boxes[some]), ranks > some[:, None]
        is_suppressed |= (exceeds & is_later).any(0)
        is_suppressed[some] |= (exceeds & (ranks < some[:, None])).any(1)
    return is_suppressed


def _has_many_pairs(boxes: Tensor, *_: Any) -> bool:
    """Ultralytics' overlap of rotated boxes is slow even for one."""
    return boxes.numel() > 4 * 32 or boxes.shape[1:] == (5,)


def _fast_nms(
    boxes: Tensor, scores: Tensor, iou_threshold: float, use_triu: bool, iou_func: Any, exit_early: bool
) -> Tensor:
    metrics = sys.modules[_METRICS]
    require(use_triu, "use_triu=False")
    require(iou_func in (metrics.batch_probiou, metrics.box_iou), "an unknown iou_func")
    _checked_threshold(boxes, iou_threshold)
    is_rotated, is_inclusive = iou_func is metrics.batch_probiou, _suppresses_at_threshold(_FAST_NMS.original)
    limit, compare = (at_or_above, torch.ge) if is_inclusive else (as_compared, torch.gt)
    require(boxes.shape[1:] == (4 + is_rotated,), "unusual shapes")
    order, boxes, ranks = _ranked(boxes, scores)
    if is_rotated:
        rows, rule = (
            from_clockwise_radians(boxes),
            (limit(iou_threshold, boxes.dtype), None, "cxcywhr", "probiou", False),
        )
    else:
        rows, rule = boxes.float(), (limit(iou_threshold, torch.float32), None, "xyxy", "iou", False)
    sides = boxes[:, 2:4] if is_rotated else boxes[:, 2:] - boxes[:, :2]
    is_usual = (sides[:, 0] > 0) & (sides[:, 0] * sides[:, 1] >= LEAST_AREA)
    if is_rotated:
        is_usual &= sides.amax(1) <= _MOST_ASPECT * sides.amin(1)
    if is_usual.all():
        return order[torch.ops.foveal.nms(rows, ranks, *rule)]
    # A suppressed box still suppresses, so each pair decides on its own.
    usual, odd = is_usual.nonzero()[:, 0], (~is_usual).nonzero()[:, 0]
    require(len(boxes) > 1000 or len(usual) > 4 * len(odd) + 100, "tiny, thin or empty boxes among few others")
    is_kept = ~is_usual
    is_kept[usual[torch.ops.foveal.nms(rows[usual], ranks[usual], *rule)]] = True
    return order[is_kept & ~_suppressed_beside(odd, boxes, lambda some: compare(iou_func(some, boxes), iou_threshold))]


def _box_iou(box1: Tensor, box2: Tensor, eps: float) -> Tensor:
    require(box1.dim() == box2.dim() == 2, "unusual shapes")
    return upright_overlap(box1.float(), box2.float(), "xyxy", "iou", epsilons=[eps, 0])


def _bbox_iou(box1: Tensor, box2: Tensor, xywh: bool, GIoU: bool, DIoU: bool, CIoU: bool, eps: float) -> Tensor:
    mode = "ciou" if CIoU else "diou" if DIoU else "giou" if GIoU else "iou"
    require(eps > 0 or not (CIoU or DIoU), "an eps of zero or less")
    fmt, epsilons = ("cxcywh", [eps, 0]) if xywh else ("xyxy", [eps, eps])
    if box1.shape == box2.shape:
        return upright_overlap(box1, box2, fmt, mode, True, epsilons).unsqueeze(-1)
    if box1.shape == (1, 4) and box2.dim() == 2:
        return upright_overlap(box1, box2, fmt, mode, False, epsilons).view(-1, 1)
    require(
        min(box1.dim(), box2.dim()) >= 3 and box1.size(-2) == box2.size(-3) == 1, "lists that broadcast to no table"
    )
    return upright_overlap(box1.squeeze(-2), box2.squeeze(-3), fmt, mode, False, epsilons).unsqueeze(-1)


def _attend(value: Tensor, value_spatial_shapes: Any, sampling_locations: Tensor, attention_weights: Tensor) -> Tensor:
    if sampling_locations.dim() == 5:  # the levels and the points share an axis
        levels = len(value_spatial_shapes)
        sampling_locations = sampling_locations.unflatten(3, (levels, -1))
        attention_weights = attention_weights.unflatten(3, (levels, -1))
    return attend(value, value_spatial_shapes, sampling_locations, attention_weights)


_FAST_NMS = Function(
    "ultralytics.utils.nms",
    "TorchNMS.fast_nms",
    "nms",
    _fast_nms,
    pays=_has_many_pairs,
    relies_on=[(_METRICS, "batch_probiou"), (_METRICS, "box_iou")],
)
PATCHES = [
    Function(_METRICS, "box_iou", "box_iou", _box_iou),
    Function(_METRICS, "bbox_iou", "box_iou", _bbox_iou),
    Function("ultralytics.utils.nms", "TorchNMS.nms", "nms", _nms, pays=lambda boxes, *_: boxes.numel() > 4),
    _FAST_NMS,
    Function(
        "ultralytics.nn.modules.utils", "multi_scale_deformable_attn_pytorch", "deform_attn", _attend, compiles=True
    ),
]
