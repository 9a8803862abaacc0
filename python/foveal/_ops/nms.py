"""Non-maximum suppression."""

import torch
from torch import Tensor

from foveal._front import public
from foveal._rules import Policy, always, policies, register_dynamic_length


@public()
def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int | None = None,
    fmt: str = "xyxy",
    mode: str = "iou",
    greedy: bool = True,
) -> Tensor:
    """Non-maximum suppression: in order of descending score, keeps each box unless a kept one overlaps it too much.

    Args:
        boxes: (K, k), in the format ``fmt``: by default (x1, y1, x2, y2).
        scores: (K,). NaN ranks first, and ties go to the lower index.
        iou_threshold: A box is dropped if its overlap with a kept box is above this.
        max_output: Stop once this many boxes are kept.
        fmt: As for :func:`box_iou`, with the higher-scoring box as ``boxes1``.
        mode: Likewise, but neither ``"giou"`` nor ``"ciou"``.
        greedy: If false, a box that has been suppressed still suppresses others, as in Fast NMS.

    Returns:
        The int64 indices of the kept boxes, best first.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 8], [20, 20, 30, 30]])
        >>> foveal.nms(boxes, torch.tensor([0.9, 0.8, 0.7]), iou_threshold=0.5)
        tensor([0, 2])
    """
    return torch.ops.foveal.nms(boxes, scores, iou_threshold, max_output, fmt, mode, greedy)


@public()
def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: float,
    max_output: int | None = None,
    fmt: str = "xyxy",
    mode: str = "iou",
    greedy: bool = True,
) -> Tensor:
    """As :func:`nms`, but a box only suppresses boxes of its own class.

    Args:
        boxes: (K, k), in the format ``fmt``: by default (x1, y1, x2, y2).
        scores: (K,).
        idxs: (K,), the class of each box. The values are arbitrary labels.
        iou_threshold: A box is dropped if its overlap with a kept box is above this.
        max_output: Stop once this many boxes are kept, in all classes together.
        fmt: As for :func:`nms`.
        mode: Likewise, but neither ``"giou"`` nor ``"ciou"``.
        greedy: Likewise.

    Returns:
        The int64 indices of the kept boxes of all classes, best first.

    Example:
        >>> boxes, classes = torch.tensor([[0.0, 0, 10, 10]] * 3), torch.tensor([0, 0, 1])
        >>> foveal.batched_nms(boxes, torch.tensor([0.9, 0.8, 0.7]), classes, iou_threshold=0.5)
        tensor([0, 2])
    """
    if iou_threshold is None and boxes.numel() == 0:  # torchvision skips all checks when there are no boxes
        return boxes.new_empty(0, dtype=torch.int64)
    return torch.ops.foveal.batched_nms(boxes, scores, idxs, iou_threshold, max_output, fmt, mode, greedy)


register_dynamic_length("nms", "batched_nms")
policies["nms"] = Policy(always)
policies["batched_nms"] = Policy(always, relies_on=("torchvision::nms",))
