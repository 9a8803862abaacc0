"""The deformable convolutions that mmcv and detectron2 share.

A *window* is the arguments of foveal's operator from stride_h to use_mask.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from foveal._accelerate.adapters._boxes import widened
from foveal._accelerate.stand_in import kernels


def _start_of(planes: Tensor, channels: int, size: torch.Size) -> Tensor:
    """The originals read each image's first numbers of a modulated convolution's offset or mask, whatever its size.

    DyHead and GLIP rely on that: they give a level the offsets of a finer one.
    """
    count = channels * size.numel()
    if (
        planes.shape[1:] == (channels, *size) or planes.shape[1:].numel() < count
    ):  # too few are the operator's to refuse
        return planes
    return planes.flatten(1)[:, :count].unflatten(1, (channels, *size))


def _padded_to(gradient: Tensor, shape: torch.Size) -> Tensor:
    """The transpose of _start_of()."""
    if gradient.shape == shape:
        return gradient
    return torch.nn.functional.pad(gradient.flatten(1), (0, shape[1:].numel() - gradient.shape[1:].numel())).view(shape)


def without_nan(offset: Tensor) -> Tensor:
    """Moves those samples off the map."""
    return offset.nan_to_num(torch.inf)


def _as_read(offset: Tensor, mask: Tensor | None, weight: Tensor, size: torch.Size, window: Sequence[Any]) -> list[Any]:
    offset = without_nan(offset)
    if mask is None:
        return [offset, None]
    taps = window[7] * weight.shape[2:].numel()
    return [_start_of(offset, 2 * taps, size), _start_of(mask, taps, size)]


def is_skipped(offset: Tensor, weight: Tensor, window: Sequence[Any]) -> Tensor:
    """Which samples lie at -1 or below, as (N, offset groups, kH, kW, 1, H', W')."""
    kernel, sizes = weight.shape[2:], offset.shape[2:]
    moves, is_off = offset.unflatten(1, (-1, *kernel, 2)), []
    for axis in range(2):
        stride, padding, dilation = window[axis:6:2]
        taps, places = (torch.arange(count, device=offset.device) for count in (kernel[axis], sizes[axis]))
        starts = (dilation * taps).view(-1, *[1] * (3 - axis)) + (stride * places - padding).view(-1, *[1] * (1 - axis))
        is_off.append(widened(moves[:, :, :, :, axis]) + starts <= -1)
    return (is_off[0] | is_off[1]).unsqueeze(4)


def convolve(factors: Sequence[Any], window: Sequence[Any], output: Tensor) -> None:
    """The factors are the input, the weight, the offset, the mask and the bias. The last two may be None.

    Under autocast, detectron2 passes a 16-bit input with float32 parameters.
    """
    input, weight, offset, mask, bias = factors
    moves = _as_read(offset, mask, weight, output.shape[2:], window)
    weight, bias = (own if own is None else own.to(input.dtype) for own in (weight, bias))
    output.copy_(kernels.deform_conv2d(input, weight, *moves, bias, *window))


def convolve_back(
    grad: Tensor, factors: Sequence[Any], window: Sequence[Any], results: Sequence[Tensor | None]
) -> None:
    """`factors` lacks the bias. `results` has all five, with None for those that are not wanted."""
    input, weight, offset, mask = factors
    moves, wanted = _as_read(offset, mask, weight, grad.shape[2:], window), [own is not None for own in results]
    gradients = kernels.deform_conv2d_backward(
        grad.to(input.dtype), input, weight.to(input.dtype), *moves, *window, wanted
    )
    if wanted[2]:
        gradients[2].unflatten(1, (-1, *weight.shape[2:], 2)).masked_fill_(is_skipped(moves[0], weight, window), 0)
    for result, gradient in zip(results, gradients, strict=True):
        if result is not None:
            result.copy_(_padded_to(gradient, result.shape))


def find_weight_gradient(
    grad: Tensor, input: Tensor, offset: Tensor, window: Sequence[Any], scale: float, result: Tensor
) -> None:
    # It needs only the shape of the weight.
    convolve_back(grad, [input, result, offset, None], window, [None, result, None, None, None])
    result.mul_(scale)


def convolve_modulated(tensors: Sequence[Tensor], window: Sequence[Any], with_bias: bool) -> None:
    input, weight, bias, _, offset, mask, output, _ = tensors
    convolve([input, weight, offset, mask, bias if with_bias else None], window, output)


def convolve_modulated_back(tensors: Sequence[Tensor], window: Sequence[Any], with_bias: bool) -> None:
    input, weight, _, _, offset, mask, _, for_input, for_weight, for_bias, for_offset, for_mask, grad = tensors
    results = [for_input, for_weight, for_offset, for_mask, for_bias if with_bias else None]
    convolve_back(grad, [input, weight, offset, mask], window, results)
