"""Other libraries' conventions for boxes, in foveal's."""

import math
import struct

import torch
from torch import Tensor


def widened(boxes: Tensor) -> Tensor:
    """In at least float32. Converting a convention in 16 bits, or in integers, would round the boxes again."""
    return boxes.to(torch.promote_types(boxes.dtype, torch.float32))


def from_clockwise_radians(boxes: Tensor) -> Tensor:
    """For boxes whose last number is their angle."""
    boxes = widened(boxes)
    return boxes * boxes.new_tensor([*[1.0] * (boxes.size(-1) - 1), -180 / math.pi])


def at_or_above(threshold: float, dtype: torch.dtype) -> float:
    """The threshold with which foveal also suppresses an overlap that equals the given one."""
    return math.nextafter(as_compared(threshold, dtype), -math.inf)


def as_compared(threshold: float, dtype: torch.dtype) -> float:
    """foveal compares an overlap with the threshold as it is. Others first round it to the overlap's type."""
    return float(threshold) if dtype == torch.float64 else struct.unpack("f", struct.pack("f", threshold))[0]
