"""Deformable, masked and rotated convolutions, and deformable attention."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from foveal._accelerate.stand_in import write_into
from foveal._accelerate.stand_ins._shared import attention, convolution
from foveal._accelerate.stand_ins.mmcv.extension import EXTENSION


def _window(options: dict[str, Any], is_modulated: bool) -> list[Any]:
    names = (
        "stride_h stride_w pad_h pad_w dilation_h dilation_w" if is_modulated else "dH dW padH padW dilationH dilationW"
    )
    return [*(options[name] for name in names.split()), options["group"], options["deformable_group"], is_modulated]


@EXTENSION.serves("deform_conv2d")
def deform_conv_forward(
    input: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *_buffers: Any, **options: Any
) -> None:
    convolution.convolve([input, weight, offset, None, None], _window(options, False), output)


@EXTENSION.serves("deform_conv2d")
def deform_conv_backward_input(*tensors: Tensor, **options: Any) -> None:
    input, offset, grad, for_input, for_offset, weight, _ = tensors
    results = [for_input, None, for_offset, None, None]
    convolution.convolve_back(grad, [input, weight, offset, None], _window(options, False), results)


@EXTENSION.serves("deform_conv2d")
def deform_conv_backward_parameters(
    input: Tensor, offset: Tensor, grad: Tensor, for_weight: Tensor, *_buffers: Any, **options: Any
) -> None:
    convolution.find_weight_gradient(grad, input, offset, _window(options, False), options["scale"], for_weight)


@EXTENSION.serves("deform_conv2d")
def modulated_deform_conv_forward(*tensors: Tensor, **options: Any) -> None:
    convolution.convolve_modulated(tensors, _window(options, True), options["with_bias"])


@EXTENSION.serves("deform_conv2d")
def modulated_deform_conv_backward(*tensors: Tensor, **options: Any) -> None:
    convolution.convolve_modulated_back(tensors, _window(options, True), options["with_bias"])


EXTENSION.serves("deform_attn")(attention.ms_deform_attn_forward)


@EXTENSION.serves("deform_attn")
def ms_deform_attn_backward(*tensors: Any, **_tuning: int) -> None:
    write_into(tensors[6:], attention.ms_deform_attn_backward(*tensors[:6]))


@EXTENSION.serves("masked_conv2d")
def masked_im2col_forward(input: Tensor, rows: Tensor, columns: Tensor, result: Tensor, **options: int) -> None:
    """`result` is (C * kH * kW, pixels), for the chosen pixels of one image."""
    padded = functional.pad(input[0], [options["pad_w"], options["kernel_w"], options["pad_h"], options["kernel_h"]])
    down, across = (torch.arange(options[name], device=rows.device) for name in ("kernel_h", "kernel_w"))
    places = (rows + down[:, None, None]) * padded.size(2) + (columns + across[:, None])
    result.copy_(padded.flatten(1).index_select(1, places.flatten()).view(result.shape))


@EXTENSION.serves("masked_conv2d")
def masked_col2im_forward(values: Tensor, rows: Tensor, columns: Tensor, output: Tensor, **_sizes: int) -> None:
    output[0, :, rows, columns] = values.to(output.dtype)


def _turned_places(indices: Tensor, filters: Tensor) -> tuple[Tensor, Tensor]:
    """For each rotation, where a filter's entries go, and the filters as (outputs, rotations, inputs, entries)."""
    places = indices.flatten(0, 2).T.long() - 1
    turned = filters.view(filters.size(0) // places.size(0), places.size(0), -1, places.size(1))
    return places[None, :, None].expand(turned.shape), turned


@EXTENSION.serves("active_rotated_filter")
def active_rotated_filter_forward(weight: Tensor, indices: Tensor, output: Tensor) -> None:
    places, turned = _turned_places(indices, output)
    turned.scatter_(3, places, weight.flatten(2)[:, None].expand(turned.shape))


@EXTENSION.serves("active_rotated_filter")
def active_rotated_filter_backward(grad: Tensor, indices: Tensor, result: Tensor) -> None:
    places, turned = _turned_places(indices, grad.contiguous())
    result.copy_(turned.gather(3, places).sum(1).view(result.shape))
