"""RAFT's extension. Its maps are (N, H, W, C), and its coordinates are (N, sets, H, W, 2)."""

import torch
from torch import Tensor

from foveal._accelerate.stand_in import StandIn, kernels

_EXTENSION = StandIn("alt_cuda_corr")


@_EXTENSION.serves("correlation")
def forward(fmap1: Tensor, fmap2: Tensor, coords: Tensor, radius: int) -> list[Tensor]:
    """Returns (N, sets, steps, H, W), in which the step along x counts slowest."""
    maps = fmap1.movedim(3, 1), fmap2.movedim(3, 1)
    sets = [kernels.correlation(*maps, radius, own.movedim(3, 1), 1).transpose(1, 2) for own in coords.unbind(1)]
    return [torch.stack(sets, 1).flatten(2, 3).contiguous()]


@_EXTENSION.serves("correlation")
def backward(fmap1: Tensor, fmap2: Tensor, coords: Tensor, corr_grad: Tensor, radius: int) -> list[Tensor]:
    """As in the original, the coordinates get zeros."""
    maps = fmap1.movedim(3, 1), fmap2.movedim(3, 1)
    sums: list[Tensor] = []
    for own, grad in zip(coords.unbind(1), corr_grad.unbind(1), strict=True):
        steps = grad.unflatten(1, (2 * radius + 1, -1)).transpose(1, 2)
        terms = kernels.correlation_backward(steps, *maps, radius, own.movedim(3, 1), 1, [True, True, False])[:2]
        sums = [total.add_(term) for total, term in zip(sums, terms, strict=True)] if sums else list(terms)
    return [*(total.movedim(1, 3).contiguous() for total in sums), torch.zeros_like(coords)]


PATCHES = [_EXTENSION]
