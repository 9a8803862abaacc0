"""Per-class NMS for a batch, with fixed output shapes."""

import torch
from torch import Tensor

from foveal._front import public
from foveal._rules import register_vmap, vmap_along_batch


@public()
def multiclass_nms(
    boxes: Tensor, scores: Tensor, score_threshold: float, iou_threshold: float, max_output: int, fmt: str = "xyxy"
) -> tuple[Tensor, Tensor, Tensor]:
    """Runs :func:`nms` within each class of each image, and keeps the image's best detections.

    Its results have fixed shapes, so a whole detector can compile and export as one graph.

    Args:
        boxes: (B, N, k), in the format ``fmt``.
        scores: (B, N, C), with any strides.
        score_threshold: A box is a candidate in every class in which its score is above this.
        iou_threshold: A candidate is dropped if its IoU with a kept one of its class is above this.
        max_output: The most detections in an image. Ties go to the lower box, and then to the lower class.
        fmt: As for :func:`box_iou`.

    Returns:
        The detections' box indices and classes, best first, each (B, max_output) and padded with -1; and their counts,
        (B,). All are int64.

    Example:
        >>> boxes = torch.tensor([[[0.0, 0, 10, 10], [0, 0, 10, 8]]])
        >>> scores = torch.tensor([[[0.9, 0.1], [0.8, 0.7]]])
        >>> foveal.multiclass_nms(boxes, scores, score_threshold=0.2, iou_threshold=0.5, max_output=3)
        (tensor([[ 0,  1, -1]]), tensor([[ 0,  1, -1]]), tensor([2]))
    """
    return torch.ops.foveal.multiclass_nms(boxes, scores, score_threshold, iou_threshold, max_output, fmt)


register_vmap(vmap_along_batch, "multiclass_nms")
