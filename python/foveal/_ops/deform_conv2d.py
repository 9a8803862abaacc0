"""Deformable convolution."""

import torch
from torch import Tensor

from foveal._arguments import _size_2_t, pair
from foveal._front import constructor, public
from foveal._ops._convolutions import ConvolutionModule, _count_groups, is_same_padding, vmap_as_groups
from foveal._rules import Policy, policies, register_vmap


@public()
def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: tuple[int, int] = (1, 1),
    padding: tuple[int, int] | str = (0, 0),
    dilation: tuple[int, int] = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """A convolution whose taps move by learned offsets, and are scaled by an optional mask (Deformable ConvNets v2).

    Differentiable to any order in all five tensors. The groups and the offset groups follow from the shapes.

    Args:
        input: (N, C, H, W).
        offset: (N, offset_groups * KH * KW * 2, H', W'), as (dy, dx) in pixels.
        weight: (O, C / groups, KH, KW).
        bias: (O,).
        stride: As for ``conv2d``: (height, width), or one number for both.
        padding: Likewise, or ``"same"`` or ``"valid"``.
        dilation: Likewise.
        mask: (N, offset_groups * KH * KW, H', W').

    Returns:
        (N, O, H', W'), in the type and memory format of ``input``.

    Example:
        >>> offset, weight = torch.randn(1, 18, 8, 8), torch.rand(5, 3, 3, 3)
        >>> foveal.deform_conv2d(torch.rand(1, 3, 8, 8), offset, weight, padding=1).shape
        torch.Size([1, 5, 8, 8])
    """
    stride_h, stride_w = pair("deform_conv2d", "stride", stride)
    if isinstance(padding, str):
        pad_h, pad_w, is_same = 0, 0, is_same_padding("deform_conv2d", padding)
    else:
        (pad_h, pad_w), is_same = pair("deform_conv2d", "padding", padding), False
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
        same_padding=is_same,
    )


class DeformConv2d(ConvolutionModule):
    """:func:`deform_conv2d` with its weight and bias, which are initialised as those of ``nn.Conv2d``."""

    @constructor
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _size_2_t,
        stride: _size_2_t = 1,
        padding: _size_2_t | str = 0,
        dilation: _size_2_t = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(pair, in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias)

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        return deform_conv2d(input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask)


register_vmap(vmap_as_groups, "deform_conv2d", "deform_conv2d_backward")
policies["deform_conv2d"] = Policy(lambda groups, _: groups > 1, "groups")
