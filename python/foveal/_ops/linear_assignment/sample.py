"""Sample calls of linear_assignment."""

import torch

from foveal import _definitions
from foveal._ops._sample import Sample
from foveal._ops.linear_assignment import linear_assignment

SAMPLES = [
    Sample(
        linear_assignment,
        lambda f, cost: f(cost),
        lambda scale: [torch.rand(2, 20 * scale, 9)],
        _definitions.linear_assignment,
    )
]
