"""Sample calls of correlation."""

import torch
from torch import Tensor

from foveal import _sampling_definitions
from foveal._ops._sample import Sample
from foveal._ops.correlation import correlation


def _sample_maps(scale: int) -> list[Tensor]:
    return list(torch.rand(2, 2, 8 * scale, 8 * scale, 10 * scale))


def _sample_lookup(scale: int) -> list[Tensor]:
    first, second = _sample_maps(scale)
    places = _sampling_definitions.own_places(first.shape[2:], first)
    return [first, second, places + torch.rand(2, *places.shape)]


SAMPLES = [
    Sample(correlation, lambda f, a, b, *at: f(a, b, 2, *at), inputs, _sampling_definitions.correlation, label)
    for label, inputs in (("", _sample_maps), ("as a lookup", _sample_lookup))
]
