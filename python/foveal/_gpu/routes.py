"""The kinds of call that accelerate() takes over on a GPU. All others stay with the original.

A kind is listed if its kernel, or that kernel's ancestor, has been 1.5 times as fast as the original on a GPU. It is
also listed if it replaces several of PyTorch's kernels, and moves under a third of their bytes.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from foveal._gpu import probes


class Route(NamedTuple):
    probes: Callable[[torch.dtype], Iterator[probes.Case]]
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
    "deform_attn": Route(probes.attention),
    "nms": Route(probes.suppression),
    "batched_nms": Route(probes.suppression),
    "roi_align": Route(probes.regions),
    "multi_scale_roi_align": Route(probes.regions),
    "deform_conv2d": Route(probes.convolution, lambda groups, _: groups > 1, "groups"),
    "grid_sample": Route(probes.bicubic, lambda mode, _: mode == _BICUBIC, "interpolation_mode"),
    # Fused
    "box_iou": Route(probes.overlap),
    "paste_masks": Route(probes.pasting),
    "warp": Route(probes.warp),
    "flow_warp": Route(probes.flow_warp),
    "correlation": Route(probes.lookup, _volume_would_not_fit),
}
