"""Deformable convolution of volumes."""

import itertools
from typing import Any

import torch
from torch import Tensor

from foveal import _sampling_definitions
from foveal._arguments import _size_2_t, triple
from foveal._front import public
from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._convolutions import (
    ConvolutionModule,
    _count_groups,
    convolve_each_entry,
    fixed_window,
    is_same_padding,
    same_pads,
)
from foveal._ops._sampling import grid_of, own_places, sampling_node, spatial_sizes
from foveal._samples import SAMPLES, Sample
from foveal._vmap import register_vmap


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

    @public("DeformConv3d")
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
        options = kernel_size, stride, padding, dilation, groups, bias
        super().__init__("DeformConv3d", triple, in_channels, out_channels, *options)

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        return deform_conv3d(input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask)


@onnx_mapping("deform_conv3d")
def _to_onnx(g: Graph, input: Value, weight: Value, offset: Value, mask: Value, bias: Value, *options: Any) -> Value:
    """onnxruntime has no DeformConv for volumes. So GridSample makes the columns, and MatMul applies the weights."""
    g.need_opset(20, "a volume")
    stride, padding, dilation, groups, offset_groups, use_mask, is_same = options
    padding = same_pads(g, weight, dilation) if is_same else padding
    m, steps = Arithmetic(g, g.compute_type(input)), list(itertools.product(*map(range, fixed_window(g, weight))))
    images, extents, sizes = g.size(input, 0), spatial_sizes(g, input), spatial_sizes(g, offset)
    sheets, points = g.Mul(images, offset_groups), []
    moves = g.reshape(offset, sheets, len(steps), 3, *sizes)
    for axis, place in zip((2, 1, 0), own_places(m, sizes), strict=True):
        window = m.constant([[[[step[axis] * dilation[axis] - padding[axis]]]] for step in steps])
        point = place * stride[axis] + window + m.term(g.Gather(moves, axis, axis=2))
        points.append(m.term(g.reshape(point.value, sheets, 1, len(steps), -1)))
    columns = sampling_node(g, g.reshape(m.term(input).value, sheets, -1, *extents), grid_of(m, points, extents))
    if use_mask:
        columns = g.Mul(columns, g.reshape(m.term(mask).value, sheets, 1, 1, len(steps), -1))
    filters = g.reshape(m.term(weight).value, groups, g.Div(g.size(weight, 0), groups), -1)
    result = g.MatMul(filters, g.reshape(columns, images, groups, g.size(filters, 2), -1))
    result = g.reshape(result, images, -1, *sizes)
    if bias is not None:
        result = g.Add(result, g.Reshape(m.term(bias).value, [-1, 1, 1, 1]))
    return g.cast(result, g.dtype(input))


def _sample_inputs(scale: int) -> list[Tensor]:
    channels, sizes = 4 * scale, [2 + 2 * scale] * 3
    weight = torch.rand(channels, channels, 3, 3, 3) / (12 * channels)
    return [torch.rand(1, channels, *sizes), torch.rand(1, 81, *sizes) * 4 - 2, weight]


register_vmap(convolve_each_entry, "deform_conv3d", "deform_conv3d_backward")
SAMPLES.append(
    Sample(deform_conv3d, lambda f, *x: f(*x, padding=1), _sample_inputs, _sampling_definitions.deform_conv3d)
)
