"""The overlap of upright, rotated and three-dimensional boxes."""

import torch
from torch import Tensor

from foveal._front import public


@public()
def box_iou(
    boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy", mode: str = "iou", paired: bool = False, eps: float = 0.0
) -> Tensor:
    """How much each box of one list overlaps each box of another.

    Differentiable to any order in both, so that it can serve as a loss.

    Args:
        boxes1: (..., N, k).
        boxes2: (..., M, k). The leading axes broadcast.
        fmt: ``"xyxy"``, ``"xywh"`` or ``"cxcywh"`` for upright boxes; ``"cxcywhr"`` or ``"xywhr"`` for rotated
            ones, with angles in degrees, anticlockwise; ``"xyxyxyxy"`` for the convex hull of four corners in any
            order; ``"xyzxyz"`` for cuboids; or ``"cxcyczwhdr"`` for cuboids that are turned about z.
        mode: ``"iou"`` divides the intersection by the union, and ``"iof"`` by the first box's area. ``"probiou"`` is
            the overlap of Gaussians that stand for rotated boxes or four corners. ``"giou"``, ``"diou"`` and
            ``"ciou"`` are the generalized, distance and complete IoU of upright boxes. The first two also take
            ``"xyzxyz"``.
        paired: Whether to compare the lists elementwise, with broadcasting, instead of all pairs.
        eps: Added to the union, and to the enclosing box's area or diagonal, so that a loss stays finite on padded and
            flat boxes. torchvision's losses use 1e-7.

    Returns:
        (..., N, M), or (..., N) if ``paired``. It is float64 if either list is, and otherwise float32.

    Example:
        >>> a, b = torch.tensor([[0.0, 0, 4, 2, 0]]), torch.tensor([[0.0, 0, 4, 2, 90]])
        >>> foveal.box_iou(a, b, fmt="cxcywhr")
        tensor([[0.3333]])
    """
    return torch.ops.foveal.box_iou(
        boxes1, boxes2, fmt, mode, paired, None, None, None if eps == 0 else [float(eps), 0.0]
    )
