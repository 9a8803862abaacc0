"""Sample calls of deform_conv3d."""

import torch
from torch import Tensor

from foveal import _sampling_definitions
from foveal._ops._sample import Sample
from foveal._ops.deform_conv3d import deform_conv3d


def _sample_inputs(scale: int) -> list[Tensor]:
    channels, sizes = 4 * scale, [2 + 2 * scale] * 3
    weight = torch.rand(channels, channels, 3, 3, 3) / (12 * channels)
    return [torch.rand(1, channels, *sizes), torch.rand(1, 81, *sizes) * 4 - 2, weight]


SAMPLES = [Sample(deform_conv3d, lambda f, *x: f(*x, padding=1), _sample_inputs, _sampling_definitions.deform_conv3d)]
