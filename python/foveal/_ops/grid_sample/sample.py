"""Sample calls of grid_sample."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from foveal._ops._sample import Sample
from foveal._ops.grid_sample import grid_sample


def _sample_inputs(rank: int, channels: int, side: int) -> list[Tensor]:
    shape = [2, channels, *[side] * rank]
    theta = torch.eye(rank, rank + 1) + 0.2 * torch.rand(2, rank, rank + 1)
    return [torch.rand(shape), nn.functional.affine_grid(theta, shape, align_corners=False)]


def _sample(label: str, mode: str, padding: str, inputs: Callable[[int], list[Tensor]]) -> Sample:
    return Sample(grid_sample, lambda f, *x: f(*x, mode, padding, False), inputs, nn.functional.grid_sample, label)


SAMPLES = [
    _sample("of features", "bilinear", "zeros", lambda scale: _sample_inputs(2, 8 * scale, 24 * scale)),
    _sample("of photos", "bicubic", "reflection", lambda scale: _sample_inputs(2, 3, 20 * scale + 8 * scale**2)),
    _sample("of volumes", "bilinear", "border", lambda scale: _sample_inputs(3, 2, 12 * scale)),
]
