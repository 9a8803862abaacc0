"""Sample calls of deform_conv2d."""

import torch
from torch import Tensor

from foveal import _torchvision_definitions
from foveal._ops._sample import Sample
from foveal._ops.deform_conv2d import deform_conv2d


def _sample_inputs(scale: int) -> list[Tensor]:
    channels, side = 16 * scale, 8 * scale
    offset, weight = torch.rand(2, 36, side, side) * 6 - 3, torch.rand(channels, channels, 3, 3) / (4 * channels)
    return [torch.rand(2, channels, side, side), offset, weight, torch.rand(channels), torch.rand(2, 18, side, side)]


SAMPLES = [
    Sample(
        deform_conv2d,
        lambda f, *x: f(*x[:4], padding=1, mask=x[4]),
        _sample_inputs,
        _torchvision_definitions.deform_conv2d,
    )
]
