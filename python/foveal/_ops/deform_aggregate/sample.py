"""Sample calls of deform_aggregate."""

import torch
from torch import Tensor

from foveal import _sampling_definitions
from foveal._ops._sample import Sample
from foveal._ops.deform_aggregate import deform_aggregate


def _sample_inputs(scale: int) -> list[Tensor]:
    steps = 2, 7 * scale, 7 * scale, 4, 9
    return [torch.rand(*steps[:3], 16 * scale), torch.rand(*steps, 2) * 4 - 2, torch.rand(steps)]


SAMPLES = [
    Sample(deform_aggregate, lambda f, *x: f(*x, 3, padding=1), _sample_inputs, _sampling_definitions.deform_aggregate)
]
