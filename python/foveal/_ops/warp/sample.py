"""Sample calls of warp."""

import torch
from torch import Tensor

from foveal import _sampling_definitions
from foveal._ops._sample import Sample
from foveal._ops.warp import warp


def _sample_inputs(scale: int) -> list[Tensor]:
    side = 20 * scale + 8 * scale**2
    return [
        torch.rand(2, 3, side, side),
        torch.eye(3) + torch.rand(2, 3, 3) * torch.tensor([[0.2], [0.2], [0.1 / side]]),
    ]


SAMPLES = [
    Sample(warp, lambda f, x, matrix: f(x, matrix, tuple(x.shape[2:])), _sample_inputs, _sampling_definitions.warp)
]
