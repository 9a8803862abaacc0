"""Soft-NMS."""

import torch
from torch import Tensor

from foveal._front import public
from foveal._rules import register_dynamic_length


@public()
def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: str = "linear",
    max_output: int | None = None,
    fmt: str = "xyxy",
    idxs: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Takes the box with the highest score, lowers the scores of those that overlap it, and repeats.

    Args:
        boxes: (K, k), in the format ``fmt``.
        scores: (K,). Ties go to the lower index.
        iou_threshold: The lowest IoU at which the linear method lowers a score.
        sigma: The width of the Gaussian method.
        min_score: A box is dropped as soon as its score is below this.
        method: ``"linear"`` multiplies a score by 1 - IoU, and ``"gaussian"`` by exp(-IoU² / sigma).
        max_output: Stop once this many boxes are taken.
        fmt: As for :func:`box_iou`.
        idxs: (K,), the class of each box. A box then lowers only those of its own class.

    Returns:
        The int64 indices of the boxes in the order taken, and the scores that they had then. Neither has a gradient.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 8], [20, 20, 30, 30]])
        >>> foveal.soft_nms(boxes, torch.tensor([0.9, 0.8, 0.7]))
        (tensor([0, 2, 1]), tensor([0.9000, 0.7000, 0.1600]))
    """
    return torch.ops.foveal.soft_nms(boxes, scores, iou_threshold, sigma, min_score, method, max_output, fmt, idxs)


register_dynamic_length("soft_nms")
