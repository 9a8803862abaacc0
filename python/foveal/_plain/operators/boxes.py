import functools
import math
import sys
from typing import Any

import torch
from torch import Tensor

from foveal._plain import boxes as definitions
from foveal._plain.operators.checks import check, check_shape, check_sizes, operator, widened, zeros_from
from foveal._plain.overlaps import ROTATED, WIDTHS
from foveal._plain.tamed import is_tame, poison, poisoned

_UPRIGHT = "xyxy", "xywh", "cxcywh"
_FORMATS = {
    **dict.fromkeys(["iou", "iof"], tuple(WIDTHS)),
    **dict.fromkeys(["giou", "diou"], (*_UPRIGHT, "xyzxyz")),
    "ciou": _UPRIGHT,
    "probiou": ROTATED,
}


def _as_computed(name: str, boxes: Tensor, fmt: str, mode: str, is_wide: bool = False) -> Tensor:
    check(fmt in WIDTHS, f"fmt must be one of {list(WIDTHS)}, but is '{fmt}'")
    check(fmt in _FORMATS.get(mode, ()), f"mode must be one that {fmt} has, but is '{mode}'")
    check(
        boxes.shape[-1:] == (WIDTHS[fmt],), f"{name} must end in an axis of {WIDTHS[fmt]}, but has {list(boxes.shape)}"
    )
    is_converted = fmt not in ("xyxy", "cxcywhr", "xyzxyz") and not boxes.is_mps
    return boxes.double() if is_wide or is_converted else widened(boxes)[0]


@operator
def box_iou(
    boxes1: Tensor,
    boxes2: Tensor,
    fmt: str = "xyxy",
    mode: str = "iou",
    paired: bool = False,
    _: None = None,
    __: None = None,
    epsilons: Any = None,
) -> Tensor:
    is_wide, eps = torch.float64 in (boxes1.dtype, boxes2.dtype), epsilons[0] if epsilons else 0.0
    check(
        paired or min(boxes1.dim(), boxes2.dim()) >= 2,
        "boxes1 and boxes2 must be lists of boxes, unless they are paired",
    )
    check(0 <= eps < math.inf, f"eps must be finite and at least 0, but is {eps}")
    lists = _as_computed("boxes1", boxes1, fmt, mode, is_wide), _as_computed("boxes2", boxes2, fmt, mode, is_wide)

    def overlaps(first: Tensor, second: Tensor) -> Tensor:
        if paired:
            return definitions.box_iou(first, second, fmt, mode, True, eps)
        parts = first.split(definitions.PAIRS_AT_ONCE // max(second.size(-2), 1) + 1, -2)
        return torch.cat([definitions.box_iou(part, second, fmt, mode, False, eps) for part in parts], -2)

    if all(map(is_tame, lists)):
        return overlaps(*lists).to(torch.float64 if is_wide else torch.float32)
    is_bad = [~own.isfinite().all(-1, keepdim=True).expand_as(own) for own in lists]
    first, second = (poison(own, bad).sum(-1) for own, bad in zip(lists, is_bad, strict=True))
    unit = torch.arange(1.0, 1 + WIDTHS[fmt]).square().to(lists[0])  # which is a proper box in every format
    result = overlaps(*(torch.where(bad, unit, own) for own, bad in zip(lists, is_bad, strict=True)))
    result = poisoned(result, first + second if paired else first[..., None] + second[..., None, :])
    return result.to(torch.float64 if is_wide else torch.float32)


def _suppress(
    boxes: Tensor, scores: Tensor, threshold: float, fmt: str, mode: str = "iou", greedy: bool = True
) -> Tensor:
    kernel = getattr(sys.modules.get("torchvision.ops"), "nms", None)
    if kernel and (fmt, mode, greedy) == ("xyxy", "iou", True) and scores.dtype == boxes.dtype and is_tame(boxes):
        return kernel(boxes, scores, threshold)
    return definitions.nms(boxes, scores, threshold, fmt, mode, greedy)


def _checked_list(boxes: Tensor, scores: Tensor, idxs: Tensor | None, most: int | None, fmt: str, mode: str) -> Tensor:
    check(mode not in ("giou", "ciou"), f"mode must be 'iou', 'iof', 'diou' or 'probiou', but is '{mode}'")
    check_sizes("max_output", [min(most or 0, 1)], 0)
    check_shape("boxes", boxes, None, None)
    for name, own in (("scores", scores), ("idxs", scores if idxs is None else idxs)):
        check_shape(name, own, len(boxes))
    return _as_computed("boxes", boxes.detach(), fmt, mode)


@operator
def nms(
    dets: Tensor,
    scores: Tensor,
    threshold: float,
    most: int | None = None,
    fmt: str = "xyxy",
    mode: str = "iou",
    greedy: bool = True,
) -> Tensor:
    return _suppress(
        _checked_list(dets, scores, None, most, fmt, mode), scores.detach(), float(threshold), fmt, mode, greedy
    )[:most].clone()


@operator
def batched_nms(
    dets: Tensor,
    scores: Tensor,
    idxs: Tensor,
    threshold: float,
    most: int | None = None,
    fmt: str = "xyxy",
    mode: str = "iou",
    greedy: bool = True,
) -> Tensor:
    boxes, suppress = (
        _checked_list(dets, scores, idxs, most, fmt, mode),
        functools.partial(_suppress, fmt=fmt, mode=mode, greedy=greedy),
    )
    return definitions.batched_nms(boxes, scores.detach(), idxs, float(threshold), suppress)[:most].clone()


@operator
def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    threshold: float,
    sigma: float,
    min_score: float,
    method: str,
    most: int | None = None,
    fmt: str = "xyxy",
    idxs: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    check(method in ("linear", "gaussian"), f"method must be 'linear' or 'gaussian', but is '{method}'")
    check(sigma > 0 or method == "linear", f"sigma must be positive, but is {sigma}")
    boxes, wide = _checked_list(boxes, scores, idxs, most, fmt, "iou"), widened(scores.detach())[0]
    kept, lowered = definitions.soft_nms(boxes, wide, threshold, sigma, min_score, method, fmt, idxs)
    return kept[:most].clone(), lowered[:most].to(scores if scores.is_floating_point() else wide, copy=True)


@operator
def multiclass_nms(boxes: Tensor, scores: Tensor, least: float, threshold: float, most: int, fmt: str = "xyxy") -> Any:
    check_shape("boxes", boxes, None, None, None)
    check_shape("scores", scores, *boxes.shape[:2], None)
    check_sizes("max_output", [most], 0)
    boxes, suppress = _as_computed("boxes", boxes.detach(), fmt, "iou"), functools.partial(_suppress, fmt=fmt)
    scores = widened(scores.detach())[0] if scores.is_floating_point() else scores.double()
    return definitions.multiclass_nms(boxes, scores, least, threshold, most, suppress)


@operator
def linear_assignment(cost: Tensor, counts: Tensor | None = None, cost_limit: float | None = None) -> Tensor:
    check(cost.dim() >= 2, f"cost must have at least 2 axes, but has {cost.dim()}")
    check(cost_limit is None or not math.isnan(cost_limit), "cost_limit must be a number, but is NaN")
    if counts is not None:
        check_shape("counts", counts, *cost.shape[:-2])
        is_within = not counts.is_floating_point() and ((counts >= 0) & (counts <= cost.size(-1))).all()
        check(is_within, f"counts must be integers from 0 to {cost.size(-1)}")
    return definitions.linear_assignment(cost, counts, cost_limit)


@operator
def connected_components(masks: Tensor, diagonal: bool = True, by_value: bool = False) -> tuple[Tensor, Tensor]:
    check(masks.dim() in (3, 4), f"masks must be (N, H, W) or (N, D, H, W), but has the shape {list(masks.shape)}")
    return definitions.connected_components(masks.detach(), diagonal, by_value)


@operator
def paste_masks(masks: Tensor, boxes: Tensor, height: int, width: int, threshold: float | None = None) -> Tensor:
    check_shape("masks", masks, None, None, None)
    check_shape("boxes", boxes, len(masks), 4)
    check_sizes("size", [height, width], 0)
    check_sizes("the masks' size", masks.shape[1:])
    check(threshold is None or 0 < threshold <= 1, f"threshold must be in (0, 1], but is {threshold}")
    pixels, corners = widened(masks, boxes)
    is_bad = ~corners.isfinite().all(1, keepdim=True).expand_as(corners)
    pasted = definitions.paste_masks(pixels, corners.masked_fill(is_bad, 0), (height, width), threshold)
    if threshold is not None:
        return pasted
    pasted = pasted + (poison(corners, is_bad).sum(1) + zeros_from([1], pixels))[:, None, None]
    return pasted.to(masks.dtype) if masks.is_floating_point() else pasted
