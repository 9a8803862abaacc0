"""Conditions under which several adapters leave a call to the original."""

import math

import torch
from torch import Tensor

from foveal._accelerate import gpu
from foveal._accelerate.patches import require


def require_no_autocast(tensor: Tensor) -> None:
    require(not torch.is_autocast_enabled(tensor.device.type), "autocast")


def require_on_host(tensor: Tensor, what: str) -> None:
    """Before a guard reads values where the original does not."""
    require(not gpu.is_cuda(tensor), f"{what}, for which foveal would wait for the GPU")


def may_have_tangent(tensor: Tensor) -> bool:
    """Whether it is a dual tensor, or torch.func has wrapped it."""
    is_wrapped = torch.func.debug_unwrap(tensor) is not tensor
    return is_wrapped or torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None


def is_tracked(tensor: Tensor) -> bool:
    """Whether a derivative may be taken through it, or torch.func has wrapped it."""
    return (tensor.requires_grad and torch.is_grad_enabled()) or may_have_tangent(tensor)


def values_of(tensor: Tensor) -> Tensor:
    """Something to branch on. Under vmap, that is all the mapped entries together."""
    return torch.func.debug_unwrap(tensor).detach()


def require_finite(what: str, *tensors: Tensor) -> None:
    """foveal answers such coordinates with NaN, where the original may not."""
    require(all(math.isfinite(values_of(tensor).sum()) for tensor in tensors), f"{what} that are not finite")


def require_unambiguous_derivatives(places: Tensor) -> None:
    """On a whole pixel a derivative has two sides, and only the original's own grid repeats its choice between them.

    A learned flow often starts there with all its points. One point in a thousand may be there by chance.
    """
    if is_tracked(places):
        require_on_host(places, "a gradient for points")
        values = values_of(places)
        require(1000 * (values == values.round()).sum() <= values.numel(), "a gradient for points on whole pixels")
