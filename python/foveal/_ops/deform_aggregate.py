"""Deformable aggregation, the core of DCNv3 and DCNv4."""

import torch
from torch import Tensor

from foveal._arguments import _size_2_t, pair
from foveal._front import public
from foveal._rules import register_vmap, vmap_along_batch


@public()
def deform_aggregate(
    input: Tensor,
    offset: Tensor,
    mask: Tensor,
    kernel_size: _size_2_t,
    stride: _size_2_t = 1,
    padding: _size_2_t = 0,
    dilation: _size_2_t = 1,
    offset_scale: float = 1.0,
) -> Tensor:
    """For each position and group, a weighted sum of bilinear samples around a window, as in DCNv3 and DCNv4.

    Differentiable to any order in all three tensors. It takes no softmax of the mask.

    Args:
        input: (N, H, W, groups * depth).
        offset: (N, H', W', groups, K, 2), as (dx, dy) in pixels. The K kernel points are ordered with x slowest.
        mask: (N, H', W', groups, K). It and the offset may be views of one tensor.
        kernel_size: As for ``conv2d``: (height, width), or one number for both.
        stride: Likewise.
        padding: Likewise.
        dilation: Likewise.
        offset_scale: Stretches the offsets, and the window around its centre.

    Returns:
        (N, H', W', groups * depth), in the type of ``input``.

    Example:
        >>> offset, mask = torch.randn(1, 8, 8, 4, 9, 2), torch.rand(1, 8, 8, 4, 9)
        >>> foveal.deform_aggregate(torch.rand(1, 8, 8, 64), offset, mask, kernel_size=3, padding=1).shape
        torch.Size([1, 8, 8, 64])
    """
    return torch.ops.foveal.deform_aggregate(
        input,
        offset,
        mask,
        list(pair("deform_aggregate", "kernel_size", kernel_size)),
        list(pair("deform_aggregate", "stride", stride)),
        list(pair("deform_aggregate", "padding", padding)),
        list(pair("deform_aggregate", "dilation", dilation)),
        offset_scale,
    )


register_vmap(vmap_along_batch, "deform_aggregate", "deform_aggregate_backward")
