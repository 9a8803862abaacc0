"""What the definitions do with coordinates that are not finite, on which PyTorch's own operators can crash."""

import contextlib

import torch
from torch import Tensor

FAR = 2**22  # float32 still tells a pixel's neighbours apart there


def is_tame(coordinates: Tensor) -> bool:
    """Whether all are known to be of a moderate size. Under vmap that cannot be known."""
    with contextlib.suppress(RuntimeError):
        return coordinates.numel() == 0 or bool(coordinates.detach().abs().amax() < FAR)
    return False


def poison(coordinates: Tensor, is_bad: Tensor) -> Tensor:
    """NaN for the bad ones, and 0 for the others. So are its derivatives."""
    return coordinates.masked_fill(~is_bad, 0) * torch.zeros_like(coordinates).masked_fill(is_bad, torch.nan)


def poisoned(results: Tensor, poisons: Tensor) -> Tensor:
    """Where there is a poison, nothing else gets a gradient."""
    return results.masked_fill(poisons.isnan(), 0) + poisons
