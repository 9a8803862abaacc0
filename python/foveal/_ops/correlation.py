"""Cost volumes for optical flow and stereo."""

import torch
from torch import Tensor

from foveal._arguments import _size_2_t, pair
from foveal._front import public
from foveal._rules import GRID_SAMPLERS, Policy, policies, register_vmap, vmap_along_batch


@public()
def correlation(
    input1: Tensor, input2: Tensor, radius: _size_2_t, coordinates: Tensor | None = None, dilation: int = 1
) -> Tensor:
    """The dot products over channels of each pixel of one map with a window of another, which is zero beyond its edges.

    Without coordinates this is PWC-Net's cost volume, and with them RAFT's lookup. No volume of all pairs is built.
    Differentiable to any order in all three tensors.

    Args:
        input1: (N, C, H, W).
        input2: The same shape, or with coordinates (N, C, H2, W2).
        radius: One number, or (ry, rx). A window has ``2 * r + 1`` steps on an axis. Stereo matching has ``(0, r)``.
        coordinates: (N, 2, H, W), as (x, y) in pixels of ``input2``: the windows' centres, which are read bilinearly.
            By default they are the pixels' own positions.
        dilation: The distance between steps, in pixels.

    Returns:
        (N, steps along y, steps along x, H, W), in the type of ``input1``.

    Example:
        >>> first, second = torch.rand(2, 1, 16, 24, 32)
        >>> foveal.correlation(first, second, radius=4).shape
        torch.Size([1, 9, 9, 24, 32])
    """
    along_y, along_x = pair("correlation", "radius", radius)
    return torch.ops.foveal.correlation(input1, input2, along_y, coordinates, dilation, None, along_x)


def _volume_would_not_fit(peak_bytes: int, device: torch.device) -> bool:
    """By the total memory and not the free, so that checkpointing's second pass takes the same route."""
    return 2 * peak_bytes > torch.cuda.get_device_properties(device).total_memory


register_vmap(vmap_along_batch, "correlation", "correlation_backward")
policies["correlation"] = Policy(_volume_would_not_fit, relies_on=GRID_SAMPLERS)
