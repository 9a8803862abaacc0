"""Deformable convolution."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from foveal._arguments import _size_2_t, pair
from foveal._front import public
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._samples import SAMPLES, Sample
from foveal._vmap import MappedCall, register_vmap


def _count_groups(input: Tensor, offset: Tensor, weight: Tensor) -> tuple[int, int]:
    """(groups, offset groups). Where the shapes allow none, the operator says which is wrong."""
    if input.dim() != 4 or offset.dim() != 4 or weight.dim() != 4:
        return 1, 1
    groups = int(input.size(1)) // max(int(weight.size(1)), 1)
    offset_groups = int(offset.size(1)) // max(2 * int(weight.size(2)) * int(weight.size(3)), 1)
    return max(groups, 1), max(offset_groups, 1)


@public()
def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: tuple[int, int] = (1, 1),
    padding: tuple[int, int] = (0, 0),
    dilation: tuple[int, int] = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """A convolution whose taps move by learned offsets, and with a mask are weighed too (Deformable ConvNets v2).

    Differentiable to any order in all five tensors. The groups and the offset groups follow from the shapes.

    Args:
        input: (N, C, H, W).
        offset: (N, offset_groups * KH * KW * 2, H', W'), as (dy, dx) in pixels.
        weight: (O, C / groups, KH, KW).
        bias: (O,).
        stride: As for ``conv2d``: (height, width), or one number for both.
        padding: Likewise.
        dilation: Likewise.
        mask: (N, offset_groups * KH * KW, H', W').

    Returns:
        (N, O, H', W'), in the type and memory format of ``input``.
    """
    stride_h, stride_w = pair("deform_conv2d", "stride", stride)
    pad_h, pad_w = pair("deform_conv2d", "padding", padding)
    dilation_h, dilation_w = pair("deform_conv2d", "dilation", dilation)
    groups, offset_groups = _count_groups(input, offset, weight)
    return torch.ops.foveal.deform_conv2d(
        input,
        weight,
        offset,
        mask,
        bias,
        stride_h,
        stride_w,
        pad_h,
        pad_w,
        dilation_h,
        dilation_w,
        groups,
        offset_groups,
        mask is not None,
    )


class DeformConv2d(nn.Module):
    """:func:`deform_conv2d` with its weight and bias, which are initialised as those of ``nn.Conv2d``."""

    @public("DeformConv2d")
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _size_2_t,
        stride: _size_2_t = 1,
        padding: _size_2_t = 0,
        dilation: _size_2_t = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups != 0 or out_channels % groups != 0:
            raise ValueError(
                f"DeformConv2d: groups must divide in_channels ({in_channels}) and out_channels ({out_channels}), "
                f"but is {groups}"
            )
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = pair("DeformConv2d", "kernel_size", kernel_size)
        self.stride = pair("DeformConv2d", "stride", stride)
        self.padding = pair("DeformConv2d", "padding", padding)
        self.dilation = pair("DeformConv2d", "dilation", dilation)
        self.groups = groups
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels // groups, *self.kernel_size))
        self.bias: nn.Parameter | None
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(max(math.prod(self.weight.shape[1:]), 1))
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        return deform_conv2d(input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask)

    def extra_repr(self) -> str:
        options = [
            ("padding", self.padding, (0, 0)),
            ("dilation", self.dilation, (1, 1)),
            ("groups", self.groups, 1),
            ("bias", self.bias is not None, True),
        ]
        unusual = "".join(f", {name}={value}" for name, value, default in options if value != default)
        return f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}{unusual}"


def _batched(call: MappedCall) -> Any:
    """Each entry becomes groups of its own, so it may have its own weights and gets its own gradient for them."""
    if not call.values["use_mask"]:
        call.values["mask"] = None
    axes = {"input": 1, "weight": 0, "offset": 1, "mask": 1, "bias": 0}
    for name, axis in (axes | {"grad": 1, "directions": 2}).items():
        call.fold(name, axis)
    call.values["groups"] *= call.size
    call.values["offset_groups"] *= call.size
    return tuple(map(call.unfold, call.run(), axes.values())) if "grad" in call.values else call.unfold(call.run(), 1)


@onnx_mapping("deform_conv2d")
def _to_onnx(g: Graph, input: Value, weight: Value, offset: Value, mask: Value, bias: Value, *options: int) -> Value:
    g.need_opset(19, "DeformConv")
    stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w, groups, offset_groups, use_mask = options
    dtype = g.compute_type(input)
    tensors = [
        input,
        weight,
        offset,
        g.zeros(g.size(weight, 0), dtype) if bias is None else bias,
        *([mask] if use_mask else []),
    ]
    result = g.DeformConv(
        *(g.cast(tensor, dtype) for tensor in tensors),
        strides=[stride_h, stride_w],
        pads=[pad_h, pad_w, pad_h, pad_w],
        dilations=[dilation_h, dilation_w],
        group=groups,
        offset_group=offset_groups,
    )
    return g.cast(result, g.dtype(input))


def _sample_inputs(scale: int) -> list[Tensor]:
    channels, side = 16 * scale, 8 * scale
    offset, weight = torch.rand(2, 36, side, side) * 6 - 3, torch.rand(channels, channels, 3, 3) / (4 * channels)
    return [torch.rand(2, channels, side, side), offset, weight, torch.rand(channels), torch.rand(2, 18, side, side)]


register_vmap(_batched, "deform_conv2d", "deform_conv2d_backward")
SAMPLES.append(Sample(deform_conv2d, lambda convolve, *x: convolve(*x[:4], padding=1, mask=x[4]), _sample_inputs))
