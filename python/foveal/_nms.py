"""Non-maximum suppression."""

import torch
from torch import Tensor

from foveal._library import require


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, max_output: int | None = None) -> Tensor:
    """Visits the boxes by falling score, and keeps each unless it overlaps a kept one too much.

    Args:
        boxes: (K, 4), as (x1, y1, x2, y2).
        scores: (K,). NaN ranks first, and ties go to the lower index.
        iou_threshold: A box is dropped if its intersection over union with a kept box is above this.
        max_output: Stop once so many boxes are kept.

    Returns:
        The int64 indices of the kept boxes, best first.
    """
    require()
    return torch.ops.foveal.nms(boxes, scores, iou_threshold, max_output)


def batched_nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float, max_output: int | None = None
) -> Tensor:
    """As :func:`nms`, but a box only suppresses boxes of its own class.

    Args:
        boxes: (K, 4), as (x1, y1, x2, y2).
        scores: (K,).
        idxs: (K,), the class of each box. Any values will do.
        iou_threshold: A box is dropped if its intersection over union with a kept box is above this.
        max_output: Stop once so many boxes are kept, in all classes together.

    Returns:
        The int64 indices of the kept boxes of all classes, best first.
    """
    require()
    return torch.ops.foveal.batched_nms(boxes, scores, idxs, iou_threshold, max_output)
