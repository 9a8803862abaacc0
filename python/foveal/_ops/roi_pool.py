"""RoI max pooling."""

import torch
from torch import Tensor

from foveal._arguments import _size_2_t, pair
from foveal._front import public
from foveal._ops._boxes import RegionModule, as_rois, vmap_gather, vmap_scatter
from foveal._rules import register_vmap


@public(rois="boxes")
def roi_pool(input: Tensor, boxes: Tensor | list[Tensor], output_size: _size_2_t, spatial_scale: float = 1.0) -> Tensor:
    """Rounds each box to whole pixels, cuts it into bins, and takes each bin's maximum, as in Fast R-CNN.

    The arguments and the result are as for :func:`roi_align`. An empty bin gives 0, and the boxes' gradient is zero.

    Example:
        >>> features = torch.arange(16.0).view(1, 1, 4, 4)
        >>> foveal.roi_pool(features, torch.tensor([[0.0, 0, 0, 3, 3]]), (1, 2))
        tensor([[[[13., 15.]]]])
    """
    height, width = pair("roi_pool", "output_size", output_size)
    rois = as_rois("roi_pool", boxes, input)
    return torch.ops.foveal.roi_pool_values(input, rois, spatial_scale, height, width)


class RoIPool(RegionModule):
    """:func:`roi_pool` as a module."""

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return roi_pool(input, rois, self.output_size, float(self.spatial_scale))


register_vmap(vmap_gather, "roi_pool", "roi_pool_at", "roi_pool_values")
register_vmap(vmap_scatter, "roi_pool_backward")
