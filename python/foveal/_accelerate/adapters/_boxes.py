"""Other libraries' conventions for boxes, in foveal's."""

import math
import struct

import torch
from torch import Tensor

from foveal._accelerate import gpu
from foveal._accelerate.adapters._guards import may_have_tangent, require_finite, values_of
from foveal._accelerate.patches import require

LEAST_AREA = 0.25  # below this, the small number that a library's NMS adds to its divisors would show
_HUGE = 1e18  # a coordinate whose square float32 can hold


def require_wide(boxes1: Tensor, boxes2: Tensor) -> None:
    require(boxes1.dtype == boxes2.dtype, "tensors of several types")
    require(boxes1.dtype in (torch.float32, torch.float64), "boxes that are neither float32 nor float64")


def upright_overlap(
    boxes1: Tensor, boxes2: Tensor, fmt: str, mode: str, paired: bool = False, epsilons: list[float] | None = None
) -> Tensor:
    """`epsilons` are what the original adds to the areas that it divides by, and to the boxes' heights."""
    require_wide(boxes1, boxes2)
    if mode == "ciou":  # whose weight others hold constant with no_grad(), which forward mode ignores
        require(not (may_have_tangent(boxes1) or may_have_tangent(boxes2)), "forward mode or torch.func")
    if gpu.is_cuda(boxes1):  # in place of looking for infinite boxes, whose IoU with a finite one is 0 elsewhere
        boxes1, boxes2 = boxes1.clamp(-_HUGE, _HUGE), boxes2.clamp(-_HUGE, _HUGE)
    else:
        require_finite("boxes", boxes1, boxes2)
        if epsilons and mode != "iou":  # around two inverted boxes, a loss lets the enclosing one be inverted too
            first, second = values_of(boxes2).chunk(2, -1)
            require((second >= (0 if fmt == "cxcywh" else first)).all(), "inverted boxes")
    return torch.ops.foveal.box_iou(boxes1, boxes2, fmt, mode, paired, None, None, epsilons)


def require_usual_eps(eps: float) -> None:
    """For DIoU and CIoU, whose penalties have it built in."""
    require(eps == 1e-7, "an eps other than the default")


def widened(boxes: Tensor) -> Tensor:
    """In at least float32. Converting a convention in 16 bits, or in integers, would round the boxes again."""
    return boxes.to(torch.promote_types(boxes.dtype, torch.float32))


def grown(boxes: Tensor, offset: int) -> Tensor:
    """With an offset of 1, a box includes the pixel at its high corner."""
    return torch.cat([widened(boxes[:, :2]), widened(boxes[:, 2:]) + offset], 1) if offset else boxes


def with_angles_times(boxes: Tensor, factor: float) -> Tensor:
    """For boxes whose last number is their angle. A tensor of factors would be copied to a GPU, and wait for it."""
    boxes = widened(boxes)
    return torch.cat([boxes[..., :-1], boxes[..., -1:] * factor], -1)


def from_clockwise_radians(boxes: Tensor) -> Tensor:
    return with_angles_times(boxes, -180 / math.pi)


def at_or_above(threshold: float, dtype: torch.dtype) -> float:
    """The threshold with which foveal also suppresses an overlap that equals the given one."""
    return math.nextafter(as_compared(threshold, dtype), -math.inf)


def as_compared(threshold: float, dtype: torch.dtype) -> float:
    """foveal compares an overlap with the threshold as it is. Others first round it to the overlap's type."""
    return float(threshold) if dtype == torch.float64 else struct.unpack("f", struct.pack("f", threshold))[0]
