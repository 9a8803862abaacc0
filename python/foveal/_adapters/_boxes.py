"""Other libraries' conventions for boxes, in foveal's."""

import math
import struct

import torch
from torch import Tensor


def from_clockwise_radians(boxes: Tensor) -> Tensor:
    """For boxes whose last number is their angle."""
    return boxes * boxes.new_tensor([*[1.0] * (boxes.size(-1) - 1), -180 / math.pi])


def as_compared(threshold: float, dtype: torch.dtype) -> float:
    """foveal compares an overlap with the threshold as it is. Others first round it to the overlap's type."""
    return threshold if dtype == torch.float64 else struct.unpack("f", struct.pack("f", threshold))[0]
