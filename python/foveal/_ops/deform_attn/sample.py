"""Sample calls of deform_attn."""

import torch
from torch import Tensor

from foveal import _sampling_definitions
from foveal._ops._sample import Sample
from foveal._ops.deform_attn import deform_attn


def _sample_inputs(scale: int) -> list[Tensor]:
    shapes = torch.tensor([[6, 5], [3, 2]]) * scale
    areas, samples = shapes.prod(1), (2, 30 * scale**2, 8, 2, 4)
    value = torch.rand(2, int(areas.sum()), 8, 4 * scale)
    return [value, shapes, areas.cumsum(0) - areas, torch.rand(*samples, 2), torch.rand(samples)]


SAMPLES = [Sample(deform_attn, lambda f, *inputs: f(*inputs), _sample_inputs, _sampling_definitions.deform_attn)]
