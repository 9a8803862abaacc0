"""Overlap and suppression."""

from typing import Any

import torch
from torch import Tensor

from foveal._accelerate.adapters._boxes import as_compared, at_or_above, from_clockwise_radians, grown
from foveal._accelerate.stand_in import kernels
from foveal._accelerate.stand_ins.mmcv.extension import EXTENSION


@EXTENSION.serves("nms")
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    return kernels.nms(grown(boxes, offset), scores, as_compared(iou_threshold, torch.float32))


def _suppress_outright(boxes: Tensor, scores: Tensor, threshold: float, min_score: float) -> tuple[Tensor, Tensor]:
    """Soft-NMS whose factor is 0 from the threshold on. The first box always stays."""
    kept = kernels.nms(boxes, scores, at_or_above(threshold, torch.float32))
    if min_score > 0:
        kept = torch.cat([kept[:1], kept[1:][scores[kept[1:]] >= min_score]])
        return kept, scores[kept]
    others = torch.ones_like(scores, dtype=torch.bool).index_fill_(0, kept, 0).nonzero()[:, 0]
    return torch.cat([kept, others]), torch.cat([scores[kept], torch.zeros_like(scores[others])])


@EXTENSION.serves("soft_nms")
def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    if method == 0:
        kept, lowered = _suppress_outright(grown(boxes, offset), scores, iou_threshold, min_score)
    else:
        decay = "linear" if method == 1 else "gaussian"
        kept, lowered = kernels.soft_nms(grown(boxes, offset), scores, iou_threshold, sigma, min_score, decay)
        # In mmcv, the first box stays even below min_score.
        first = torch.cat([scores, scores.new_full([1], -torch.inf)]).argmax(0, keepdim=True)[: scores.size(0)]
        kept, lowered = torch.cat([first, kept[1:]]), torch.cat([scores[first], lowered[1:]])
    dets.zero_()  # mmcv returns a slice of this, whose whole storage torch.save() would write
    dets[: kept.size(0)] = torch.cat([boxes[kept], lowered[:, None]], 1)
    return kept


@EXTENSION.serves("nms")
def nms_match(dets: Tensor, iou_threshold: float) -> list[list[int]]:
    """Each kept box, followed by those that it suppresses, by falling score."""
    if torch.jit.is_tracing():
        raise RuntimeError("nms_match: it returns lists of numbers, which a trace would freeze")
    rows = dets.numpy()  # whose small steps cost a tenth of a tensor's
    boxes, scores = torch.from_numpy(rows[:, :4]), torch.from_numpy(rows[:, 4])
    kept = kernels.nms(boxes, scores, at_or_above(iou_threshold, torch.float32)).numpy()
    order = (-rows[:, 4]).argsort(kind="stable")
    is_other = order >= 0
    is_other[kept] = False
    others, groups = order[is_other[order]], kept[:, None].tolist()
    if len(others):  # The first kept box that overlaps another enough is the one that has suppressed it.
        overlaps = kernels.box_iou(torch.from_numpy(rows[others, :4]), torch.from_numpy(rows[kept, :4])).numpy()
        for box, owner in zip(others.tolist(), (overlaps >= iou_threshold).argmax(1).tolist(), strict=True):
            groups[owner].append(box)
    return groups


def _suppress_shapes(boxes: Tensor, scores: Tensor, threshold: float, fmt: str) -> Tensor:
    """mmcv's own take labels, and ignore them. Only on a CPU do they also suppress at the threshold."""
    limit = at_or_above(threshold, torch.float32) if boxes.is_cpu else as_compared(threshold, torch.float32)
    return kernels.nms(boxes, scores, limit, None, fmt)


@EXTENSION.serves("nms")
def nms_rotated(dets: Tensor, scores: Tensor, *others: Any) -> Tensor:
    """After two tensors, or three from 1.7.1 on, come the threshold and whether there are labels."""
    threshold = others[-2]
    return _suppress_shapes(from_clockwise_radians(dets[:, :5]), scores, threshold, "cxcywhr")


@EXTENSION.serves("nms")
def nms_quadri(
    dets: Tensor, scores: Tensor, _order: Tensor, _ranked: Tensor, threshold: float, _has_labels: bool
) -> Tensor:
    return _suppress_shapes(dets[:, :8], scores, threshold, "xyxyxyxy")


def _measure(first: Tensor, second: Tensor, fmt: str, is_over_first: int, aligned: bool, ious: Tensor) -> None:
    ious.copy_(
        kernels.box_iou(first.detach(), second.detach(), fmt, "iof" if is_over_first else "iou", aligned).view(
            ious.shape
        )
    )


@EXTENSION.serves("box_iou")
def bbox_overlaps(boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode: int, aligned: bool, offset: int) -> None:
    _measure(grown(boxes1, offset), grown(boxes2, offset), "xyxy", mode, aligned, ious)


@EXTENSION.serves("box_iou")
def box_iou_rotated(boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool) -> None:
    _measure(
        from_clockwise_radians(boxes1[:, :5]),
        from_clockwise_radians(boxes2[:, :5]),
        "cxcywhr",
        mode_flag,
        aligned,
        ious,
    )


@EXTENSION.serves("box_iou")
def box_iou_quadri(boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool) -> None:
    _measure(boxes1[:, :8], boxes2[:, :8], "xyxyxyxy", mode_flag, aligned, ious)


def _footprints(cuboids: Tensor) -> Tensor:
    """The bird's-eye view of lidar's boxes."""
    return from_clockwise_radians(torch.cat([cuboids[:, :2], cuboids[:, 3:5], cuboids[:, 6:7]], 1).detach())


@EXTENSION.serves("box_iou")
def iou3d_boxes_overlap_bev_forward(boxes1: Tensor, boxes2: Tensor, areas: Tensor) -> None:
    first = _footprints(boxes1)
    areas.copy_(kernels.box_iou(first, _footprints(boxes2), "cxcywhr", "iof").mul_(first[:, 2:3] * first[:, 3:4]))


def _suppress_in_order(boxes: Tensor, fmt: str, threshold: float, kept: Tensor, count: Tensor) -> None:
    ranks = torch.arange(boxes.size(0), 0, -1, device=boxes.device)
    found = kernels.nms(boxes, ranks, as_compared(threshold, torch.float32), None, fmt)
    kept[: found.size(0)] = found
    count.copy_(torch.ones_like(found).sum())  # a number would be frozen in a trace


@EXTENSION.serves("nms")
def iou3d_nms3d_forward(boxes: Tensor, kept: Tensor, count: Tensor, nms_overlap_thresh: float) -> None:
    """Despite its name, it ignores the heights."""
    _suppress_in_order(_footprints(boxes), "cxcywhr", nms_overlap_thresh, kept, count)


@EXTENSION.serves("nms")
def iou3d_nms3d_normal_forward(boxes: Tensor, kept: Tensor, count: Tensor, nms_overlap_thresh: float) -> None:
    _suppress_in_order(_footprints(boxes)[:, :4], "cxcywh", nms_overlap_thresh, kept, count)
