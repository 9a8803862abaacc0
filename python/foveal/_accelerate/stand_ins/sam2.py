"""SAM 2's extension, without which it leaves the holes in its masks."""

import torch
from torch import Tensor

from foveal._accelerate.stand_in import StandIn, kernels

_EXTENSION = StandIn("sam2._C")


@_EXTENSION.serves("connected_components")
def get_connected_componnets(masks: Tensor) -> list[Tensor]:
    """The labels and the areas of (N, 1, H, W) masks. The name is spelt as in the original."""
    if masks.dim() != 4 or (not torch.jit.is_tracing() and masks.size(1) != 1):
        raise ValueError(f"get_connected_componnets: masks must be (N, 1, H, W), but are {list(masks.shape)}")
    return [own[:, None] for own in kernels.connected_components(masks.reshape(masks.size(0), *masks.shape[2:]))]


PATCHES = [_EXTENSION]
