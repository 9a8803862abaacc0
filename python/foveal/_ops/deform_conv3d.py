"""Deformable convolution of volumes."""

import torch
from torch import Tensor

from foveal._arguments import _size_2_t, triple
from foveal._front import constructor, public
from foveal._ops._convolutions import ConvolutionModule, _count_groups, is_same_padding, vmap_as_groups
from foveal._rules import register_vmap


@public()
def deform_conv3d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: tuple[int, int, int] = (1, 1, 1),
    padding: tuple[int, int, int] | str = (0, 0, 0),
    dilation: tuple[int, int, int] = (1, 1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """:func:`deform_conv2d` with a third axis.

    Differentiable to any order in all five tensors. The groups and the offset groups follow from the shapes.

    Args:
        input: (N, C, D, H, W).
        offset: (N, offset_groups * KD * KH * KW * 3, D', H', W'), as (dz, dy, dx) in pixels.
        weight: (O, C / groups, KD, KH, KW).
        bias: (O,).
        stride: As for ``conv3d``: (depth, height, width), or one number for all.
        padding: Likewise, or ``"same"`` or ``"valid"``.
        dilation: Likewise.
        mask: (N, offset_groups * KD * KH * KW, D', H', W').

    Returns:
        (N, O, D', H', W'), in the type and memory format of ``input``.

    Example:
        >>> offset, weight = torch.randn(1, 81, 4, 8, 8), torch.rand(5, 2, 3, 3, 3)
        >>> foveal.deform_conv3d(torch.rand(1, 2, 4, 8, 8), offset, weight, padding="same").shape
        torch.Size([1, 5, 4, 8, 8])
    """
    if isinstance(padding, str):
        pads, is_same = [0, 0, 0], is_same_padding("deform_conv3d", padding)
    else:
        pads, is_same = list(triple("deform_conv3d", "padding", padding)), False
    strides = list(triple("deform_conv3d", "stride", stride))
    dilations = list(triple("deform_conv3d", "dilation", dilation))
    groups, offset_groups = _count_groups(input, offset, weight)
    return torch.ops.foveal.deform_conv3d(
        input, weight, offset, mask, bias, strides, pads, dilations, groups, offset_groups, mask is not None, is_same
    )


class DeformConv3d(ConvolutionModule):
    """:func:`deform_conv3d` with its weight and bias, which are initialised as those of ``nn.Conv3d``."""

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
        super().__init__(triple, in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias)

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        return deform_conv3d(input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask)


register_vmap(vmap_as_groups, "deform_conv3d", "deform_conv3d_backward")
