"""torchvision's operators in plain tensor operations, for `foveal check`, which must work without torchvision."""

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from foveal import _definitions, _sampling_definitions


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    is_kept = torch.zeros_like(idxs, dtype=torch.bool)
    for label in idxs.unique():
        own = (idxs == label).nonzero()[:, 0]
        is_kept[own[_definitions.nms(boxes[own], scores[own], iou_threshold)]] = True
    return is_kept.nonzero()[scores[is_kept].argsort(descending=True, stable=True), 0]


def _own_channels(crops: Tensor) -> Tensor:
    """Each bin of a position-sensitive operator keeps only the channels that are meant for it."""
    count, _, rows, columns = crops.shape
    return crops.reshape(count, -1, rows * columns, rows * columns).diagonal(0, 2, 3).unflatten(2, (rows, columns))


def ps_roi_align(input: Tensor, boxes: Tensor, output_size: int) -> Tensor:
    return _own_channels(_definitions.roi_align(input, boxes, output_size, aligned=True))


def _pool(input: Tensor, boxes: Tensor, bins: int, margin: int, reduce: Callable[[Tensor], Tensor]) -> Tensor:
    """With a margin of 1, a box includes its high corner, and may read the map's last row and column."""
    corners = (boxes[:, 1:].detach().abs() + 0.5).floor() * boxes[:, 1:].detach().sign()
    steps = ((corners[:, 2:] - corners[:, :2] + margin).clamp(min=1) / bins)[..., None]
    edges, last = steps * torch.arange(bins + 1).to(steps), steps.new_tensor(input.shape[:1:-1])[:, None] - 1 + margin
    low, high = (
        (corners[:, :2, None] + own).clamp(min=0).minimum(last).long().tolist()
        for own in (edges[..., :-1].floor(), edges[..., 1:].ceil())
    )
    values = []
    for image, (lefts, tops), (rights, bottoms) in zip(boxes[:, 0].long().tolist(), low, high, strict=True):
        for i, j in itertools.product(range(bins), repeat=2):
            pixels = input[image, :, tops[i] : bottoms[i], lefts[j] : rights[j]].flatten(1)
            values.append(reduce(pixels) if pixels.numel() else pixels.sum(1))
    return torch.stack(values).view(-1, bins, bins, input.size(1)).permute(0, 3, 1, 2)


def roi_pool(input: Tensor, boxes: Tensor, output_size: int) -> Tensor:
    return _pool(input, boxes, output_size, 1, lambda pixels: pixels.max(1).values)


def ps_roi_pool(input: Tensor, boxes: Tensor, output_size: int) -> Tensor:
    return _own_channels(_pool(input, boxes, output_size, 0, lambda pixels: pixels.mean(1)))


def multi_scale_roi_align(
    names: list[str], output_size: int, sampling_ratio: int, canonical_scale: int, canonical_level: int
) -> Callable[..., Tensor]:
    """It has the arguments of the module, for one image."""

    def forward(x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]) -> Tensor:
        octaves = [round(math.log2(image_shapes[0][0] / x[name].size(2))) for name in names]
        rois, sides = torch.nn.functional.pad(boxes[0], (1, 0)), (boxes[0][:, 2:] - boxes[0][:, :2]).prod(1).sqrt()
        levels = (canonical_level + (sides / canonical_scale).log2() + 1e-6).floor().clamp(octaves[0], octaves[-1])
        crops = [
            _definitions.roi_align(x[name], rois, output_size, 2.0**-octave, sampling_ratio)
            * (levels == octave).view(-1, 1, 1, 1)
            for name, octave in zip(names, octaves, strict=True)
        ]
        return torch.stack(crops).sum(0)

    return forward


def deform_conv2d(input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor, padding: int, mask: Tensor) -> Tensor:
    """As a volume of one slice."""
    moves = torch.nn.functional.pad(offset.unflatten(1, (-1, 2)), (0, 0, 0, 0, 1, 0)).flatten(1, 2)
    input, moves, weight, mask = (x.unsqueeze(2) for x in (input, moves, weight, mask))
    return _sampling_definitions.deform_conv3d(input, moves, weight, bias, 1, (0, padding, padding), 1, mask)[:, :, 0]
