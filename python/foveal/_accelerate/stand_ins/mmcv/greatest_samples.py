"""roi_align with pool_mode="max", which keeps the first greatest of each bin's samples, and where that lies."""

import itertools
from typing import Any

import torch
from torch import Tensor

from foveal._accelerate.adapters._boxes import widened


def _taps(shape: torch.Size, rois: Tensor, y: Tensor, x: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The places in the flat input, and the weights. `y` and `x` broadcast to (K, C, rows, columns)."""
    axes = []
    for position, extent in zip((y, x), shape[2:], strict=True):
        is_read, clamped = (position >= -1) & (position <= extent), position.nan_to_num(0).clamp(0, extent - 1)
        low, fraction = clamped.long(), clamped - clamped.floor()
        axes.append([(low, (1 - fraction) * is_read), ((low + 1).clamp(max=extent - 1), fraction * is_read)])
    planes = rois[:, :1, None, None].long() * shape[1] + torch.arange(shape[1], device=rois.device)[:, None, None]
    return [
        ((planes * shape[2] + row) * shape[3] + column, a * b) for (row, a), (column, b) in itertools.product(*axes)
    ]


def pool(input: Tensor, rois: Tensor, output: Tensor, ys: Tensor, xs: Tensor, options: dict[str, Any]) -> None:
    if torch.jit.is_tracing() and options["sampling_ratio"] <= 0:
        raise RuntimeError("roi_align: a trace would freeze the number of samples in 'max' mode. Set sampling_ratio.")
    pixels, corners = (
        input.flatten(),
        widened(rois[:, 1:, None, None, None]) * options["spatial_scale"] - options["aligned"] / 2,
    )
    positions = []
    for axis in (1, 0):
        bins, side = output.size(3 - axis), corners[:, 2 + axis] - corners[:, axis]
        step = (side if options["aligned"] else side.clamp(min=1)) / bins
        starts = corners[:, axis] + torch.arange(bins, device=rois.device).view(-1, *[1] * axis) * step
        most = count = options["sampling_ratio"]
        if most <= 0:
            count = step.ceil().nan_to_num(0, 0, 0)
            most = int(count.max()) if len(rois) else 0
        positions.append([(starts + (i + 0.5) * step / count, i < count) for i in range(most)])
    output.fill_(max(torch.finfo(output.dtype).min, torch.finfo(torch.float32).min))
    ys.fill_(-1)
    xs.fill_(-1)
    for (y, has_row), (x, has_column) in itertools.product(*positions):
        samples = torch.stack([pixels[places] * weights for places, weights in _taps(input.shape, rois, y, x)]).sum(0)
        is_greater = (samples > output) & has_row & has_column
        for kept, own in ((output, samples), (ys, y), (xs, x)):
            kept.copy_(torch.where(is_greater, own, kept))


def pool_back(grad: Tensor, rois: Tensor, ys: Tensor, xs: Tensor, result: Tensor) -> None:
    sums = widened(result.new_zeros(result.numel()))
    for places, weights in _taps(result.shape, rois, widened(ys), widened(xs)):
        sums.index_add_(0, places.flatten(), (grad * weights * (ys != -1)).flatten())
    result.copy_(sums.view(result.shape))
