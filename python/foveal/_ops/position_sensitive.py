"""Position-sensitive RoI align and pooling, where each bin reads its own channels."""

import torch
from torch import Tensor

from foveal._arguments import _size_2_t, pair
from foveal._front import constructor, public
from foveal._ops._boxes import RegionModule, as_rois, vmap_gather, vmap_scatter
from foveal._rules import register_vmap


@public(rois="boxes")
def ps_roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: _size_2_t,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
) -> Tensor:
    """As aligned :func:`roi_align`, but each bin reads channels of its own, as in Light-Head R-CNN.

    Bin (i, j) of channel c reads the input's channel (c * height + i) * width + j, so the result is
    (K, C / (height * width), height, width). Differentiable to any order in ``input`` and ``boxes``.

    Example:
        >>> boxes = torch.tensor([[0.0, 4, 4, 20, 28]])
        >>> foveal.ps_roi_align(torch.rand(1, 2 * 7 * 7, 32, 32), boxes, 7).shape
        torch.Size([1, 2, 7, 7])
    """
    height, width = pair("ps_roi_align", "output_size", output_size)
    rois = as_rois("ps_roi_align", boxes, input)
    return torch.ops.foveal.ps_roi_align(input, rois, spatial_scale, height, width, sampling_ratio)[0]


@public(rois="boxes")
def ps_roi_pool(
    input: Tensor, boxes: Tensor | list[Tensor], output_size: _size_2_t, spatial_scale: float = 1.0
) -> Tensor:
    """As :func:`ps_roi_align`, but a box is rounded to whole pixels and a bin is their mean, as in R-FCN.

    The map's last row and column are never read, and the boxes' gradient is zero.

    Example:
        >>> boxes = torch.tensor([[0.0, 4, 4, 20, 28]])
        >>> foveal.ps_roi_pool(torch.rand(1, 2 * 7 * 7, 32, 32), boxes, 7).shape
        torch.Size([1, 2, 7, 7])
    """
    height, width = pair("ps_roi_pool", "output_size", output_size)
    rois = as_rois("ps_roi_pool", boxes, input)
    return torch.ops.foveal.ps_roi_pool(input, rois, spatial_scale, height, width)[0]


class PSRoIAlign(RegionModule):
    """:func:`ps_roi_align` as a module."""

    @constructor
    def __init__(self, output_size: _size_2_t, spatial_scale: float, sampling_ratio: int) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = sampling_ratio

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return ps_roi_align(input, rois, self.output_size, float(self.spatial_scale), self.sampling_ratio)


class PSRoIPool(RegionModule):
    """:func:`ps_roi_pool` as a module."""

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return ps_roi_pool(input, rois, self.output_size, float(self.spatial_scale))


register_vmap(vmap_gather, "ps_roi_align", "ps_roi_align_backward_rois", "ps_roi_pool")
register_vmap(vmap_scatter, "ps_roi_align_backward", "ps_roi_pool_backward")
