"""The overlap of upright, rotated and three-dimensional boxes."""

from typing import Any

import torch
from torch import Tensor

from foveal._front import public
from foveal._rules import BatchedCall, Policy, always, policies, register_vmap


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


def _vmap_rule(call: BatchedCall) -> Any:
    """The vmap dimension becomes the first broadcast dimension."""
    shapes = [call.batch_first(name).shape for name in ("boxes1", "boxes2")]
    rank = max(map(len, shapes))
    for boxes, directions, shape in zip(("boxes1", "boxes2"), ("directions", "other_directions"), shapes, strict=True):
        padded = (call.vmap_size, *[1] * (rank - len(shape)), *shape[1:])
        call.args[boxes] = call.batch_first(boxes).reshape(padded)
        if call.args[directions] is not None:
            stack = call.batch_first(directions).movedim(0, 1)
            call.args[directions] = stack.reshape(len(stack), *padded)
    if "grad" not in call.args:
        return call.run()
    call.args["grad"] = call.batch_first("grad")
    return tuple(None if x is None else x.view(shape) for x, shape in zip(call.run(), shapes, strict=True))


register_vmap(_vmap_rule, "box_iou", "box_iou_backward")
policies["box_iou"] = Policy(always)
