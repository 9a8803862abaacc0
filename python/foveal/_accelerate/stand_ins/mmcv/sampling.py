"""CARAFE's upsampling, R3Det's alignment, PSANet's masks and the cost volume."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from foveal._accelerate.adapters._boxes import widened
from foveal._accelerate.stand_in import kernels, write_into
from foveal._accelerate.stand_ins._shared.correlation import correlate, correlate_back
from foveal._accelerate.stand_ins.mmcv.extension import EXTENSION


def _phases(features: Tensor, masks: Tensor, options: dict[str, int]) -> Iterator[tuple[Any, list[Any]]]:
    """CARAFE is an aggregation without offsets, for each of the fine pixels within a coarse one.

    Yields the index of those fine pixels, and the arguments of deform_aggregate.
    """
    side, scale = options["kernel_size"], options["scale_factor"]
    input = features.movedim(1, 3).contiguous()
    for y, x in itertools.product(range(scale), repeat=2):
        index = ..., slice(y, None, scale), slice(x, None, scale)
        mask = masks[index].unflatten(1, (-1, side, side)).permute(0, 4, 5, 1, 3, 2).flatten(4)
        offset = mask.new_zeros(()).expand(*mask.shape, 2)
        yield index, [input, offset, mask, [side] * 2, [1, 1], [side // 2] * 2, [1, 1], 1.0]


@EXTENSION.serves("deform_aggregate")
def carafe_naive_forward(features: Tensor, masks: Tensor, output: Tensor, **options: int) -> None:
    for index, arguments in _phases(features, masks, options):
        output[index] = kernels.deform_aggregate(*arguments).movedim(3, 1)


@EXTENSION.serves("deform_aggregate")
def carafe_naive_backward(
    grad: Tensor, features: Tensor, masks: Tensor, for_features: Tensor, for_masks: Tensor, **options: int
) -> None:
    sums = widened(torch.zeros_like(features, memory_format=torch.channels_last))
    for index, arguments in _phases(features, masks, options):
        own = grad[index].movedim(1, 3).contiguous()
        for_input, _, for_mask = kernels.deform_aggregate_backward(own, *arguments, [True, False, True])
        sums += for_input.movedim(3, 1)
        for_masks[index] = for_mask.unflatten(4, (options["kernel_size"], -1)).permute(0, 3, 5, 4, 1, 2).flatten(1, 3)
    for_features.copy_(sums)


@EXTENSION.serves("deform_aggregate")
def carafe_forward(features: Tensor, masks: Tensor, kept: Tensor, *others: Tensor, **options: int) -> None:
    """Of its scratch tensors, `kept` comes back in the backward pass."""
    kept.copy_(features)
    carafe_naive_forward(features, masks, others[-1], **options)


@EXTENSION.serves("deform_aggregate")
def carafe_backward(grad: Tensor, kept: Tensor, masks: Tensor, *others: Tensor, **options: int) -> None:
    carafe_naive_backward(grad, kept, masks, others[-2], others[-1], **options)


def _box_points(boxes: Tensor, size: torch.Size, spatial_scale: float, points: int) -> Iterator[tuple[Tensor, Tensor]]:
    """For the centre of each pixel's box, and perhaps its corners: the flow to it, and whether it is read at all.

    A box is (y, x, width, height, angle). As in roi_align, a point within one pixel of the map is moved onto it.
    """
    y, x, width, height, angle = widened(boxes).reshape(-1, *size, 5).unbind(3)
    rows, columns = (torch.arange(extent, device=boxes.device) for extent in size)
    centre = torch.stack([x, y], 1) * spatial_scale
    offsets: list[Any] = [0]
    if points > 1:
        along = torch.stack([angle.cos(), angle.sin()], 1) * (width * spatial_scale / 2)[:, None]
        across = torch.stack([-angle.sin(), angle.cos()], 1) * (height * spatial_scale / 2)[:, None]
        offsets += [along + across, across - along, -along - across, along - across]
    for point in (centre + offset for offset in offsets):
        is_read = (point >= -1).all(1) & (point[:, 0] <= size[1]) & (point[:, 1] <= size[0])
        yield torch.stack([point[:, 0] - columns, point[:, 1] - rows[:, None]], 1).nan_to_num_(), is_read[:, None]


_BORDER = 1


@EXTENSION.serves("flow_warp")
def rotated_feature_align_forward(
    features: Tensor, boxes: Tensor, output: Tensor, *values: Any, **options: Any
) -> None:
    output.copy_(features)
    for flow, is_read in _box_points(boxes, features.shape[2:], *values, **options):
        output.addcmul_(kernels.flow_warp(features, flow, 0, _BORDER), is_read.to(output.dtype))


@EXTENSION.serves("flow_warp")
def rotated_feature_align_backward(grad: Tensor, boxes: Tensor, result: Tensor, *values: Any, **options: Any) -> None:
    result.copy_(grad)
    for flow, is_read in _box_points(boxes, grad.shape[2:], *values, **options):
        result += kernels.flow_warp_backward(grad * is_read, grad, flow, 0, _BORDER, [True, False])[0]


def _mask_channels(device: torch.device, options: dict[str, int]) -> tuple[Tensor, Tensor]:
    """For each pair of pixels, the channel of the second's mask that stands for the first, and whether none does."""
    steps = []
    for axis in "hw":
        places = torch.arange(options[f"{axis}_feature"], device=device)
        step = places[:, None] - places + options[f"half_{axis}_mask"]
        steps.append(step.masked_fill((step < 0) | (step >= options[f"{axis}_mask"]), -(1 << 31)))
    channels = (steps[0][:, None, :, None] * options["w_mask"] + steps[1][None, :, None]).flatten(2).flatten(0, 1)
    return channels.clamp(min=0), channels < 0


@EXTENSION.serves("psamask")
def psamask_forward(input: Tensor, output: Tensor, **options: int) -> None:
    """Type 0 collects, and type 1 distributes, which is its transpose."""
    channels, is_beyond = _mask_channels(input.device, options)
    pairs = input.flatten(2).gather(1, channels.expand(len(input), -1, -1)).masked_fill_(is_beyond, 0)
    output.flatten(2).copy_(pairs.mT if options["psa_type"] else pairs)


@EXTENSION.serves("psamask")
def psamask_backward(grad: Tensor, result: Tensor, **options: int) -> None:
    channels, is_beyond = _mask_channels(grad.device, options)
    pairs = grad.flatten(2).mT if options["psa_type"] else grad.flatten(2)
    result.flatten(2).scatter_add_(1, channels.expand(len(grad), -1, -1), pairs.masked_fill(is_beyond, 0))


def _sizes(options: dict[str, int]) -> list[list[int]]:
    return [
        [options[name + axis] for axis in "HW"] for name in ("k", "patch", "pad", "dilation", "dilation_patch", "d")
    ]


@EXTENSION.serves("correlation")
def correlation_forward(first: Tensor, second: Tensor, output: Tensor, **options: int) -> None:
    output.copy_(correlate(first, second, *_sizes(options)))


@EXTENSION.serves("correlation")
def correlation_backward(
    grad: Tensor, first: Tensor, second: Tensor, for_first: Tensor, for_second: Tensor, **options: int
) -> None:
    write_into([for_first, for_second], correlate_back(grad, first, second, *_sizes(options)))
