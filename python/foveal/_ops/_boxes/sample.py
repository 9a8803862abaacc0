"""Sample inputs shared by the region operators."""

import torch
from torch import Tensor

from foveal._ops._sample import random_boxes


def features_and_rois(scale: int, channels: int = 36) -> list[Tensor]:
    count, side = 12 * scale**2, 20 * scale
    return [
        torch.rand(2, channels * scale, side, side),
        torch.cat([torch.randint(2, (count, 1)), random_boxes(count, side)], 1),
    ]
