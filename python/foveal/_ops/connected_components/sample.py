"""Sample calls of connected_components."""

import torch

from foveal import _definitions
from foveal._ops._sample import Sample
from foveal._ops.connected_components import connected_components

SAMPLES = [
    Sample(
        connected_components,
        lambda f, masks: torch.stack(f(masks)),
        lambda scale: [(torch.rand(2, 20 * scale, 30 * scale) < 0.35).float()],
        _definitions.connected_components,
    )
]
