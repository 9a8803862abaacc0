"""The kinds of call that accelerate() takes over on a GPU. All others stay with the original.

A kind is listed if its kernel, or that kernel's ancestor, has been 1.5 times as fast as the original on a GPU: in the
whole call and in the device's own time, forward and with backward. It is also listed if it replaces several of
PyTorch's kernels, and moves under a third of their bytes.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch


class Route(NamedTuple):
    # Whether a call gains, by its *selection*. That is the argument `selector` of a native operator, or a number that
    # the adapter of a Python function computes.
    gains: Callable[[int, torch.device], bool] = lambda selection, device: True
    selector: str = ""


def _volume_would_not_fit(peak_bytes: int, device: torch.device) -> bool:
    """By the total memory and not the free, so that checkpointing's second pass takes the same route."""
    return 2 * peak_bytes > torch.cuda.get_device_properties(device).total_memory


_BICUBIC = 2

ROUTES = {
    # Measured
    "deform_attn": Route(),
    "nms": Route(),
    "batched_nms": Route(),
    "roi_align": Route(),
    "multi_scale_roi_align": Route(),
    "deform_conv2d": Route(lambda groups, _: groups > 1, "groups"),
    "grid_sample": Route(lambda mode, _: mode == _BICUBIC, "interpolation_mode"),
    # Fused
    "box_iou": Route(),
    "paste_masks": Route(),
    "warp": Route(),
    "flow_warp": Route(),
    "correlation": Route(_volume_would_not_fit),
}
