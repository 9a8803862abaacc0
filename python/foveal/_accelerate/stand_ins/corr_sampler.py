"""RAFT-Stereo's extension. Its volume is (N, H, W, W'), and is read along the last axis."""

import torch
from torch import Tensor

from foveal._accelerate.stand_in import StandIn

_EXTENSION = StandIn("corr_sampler")


def _taps(volume: Tensor, coords: Tensor, radius: int) -> tuple[Tensor, Tensor, Tensor]:
    """The pixels under a window and the one after them, whether each is off the volume, and the fraction they share."""
    centres = coords[:, 0, :, :, None]
    places = centres.floor() + torch.arange(-radius, radius + 2, device=coords.device)
    is_off = ~((places >= 0) & (places < volume.size(3)))
    return places.masked_fill(is_off, 0).long(), is_off, (centres - centres.floor()).nan_to_num(0).to(volume.dtype)


@_EXTENSION.serves("correlation")
def forward(volume: Tensor, coords: Tensor, radius: int) -> list[Tensor]:
    places, is_off, fraction = _taps(volume, coords, radius)
    pixels = volume.gather(3, places).masked_fill(is_off, 0)
    return [(pixels[..., :-1] * (1 - fraction) + pixels[..., 1:] * fraction).permute(0, 3, 1, 2).contiguous()]


@_EXTENSION.serves("correlation")
def backward(volume: Tensor, coords: Tensor, grad: Tensor, radius: int) -> list[Tensor]:
    places, is_off, fraction = _taps(volume, coords, radius)
    steps = torch.nn.functional.pad(grad.permute(0, 2, 3, 1), (1, 1))
    shares = steps[..., 1:] * (1 - fraction) + steps[..., :-1] * fraction
    return [torch.zeros_like(volume).scatter_add_(3, places, shares.masked_fill(is_off, 0).to(volume.dtype))]


PATCHES = [_EXTENSION]
