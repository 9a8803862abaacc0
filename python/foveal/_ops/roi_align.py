"""RoI align, for images and volumes."""

import torch
from torch import Tensor

from foveal._arguments import _size_2_t, pair, triple
from foveal._front import constructor, public
from foveal._ops._boxes import RegionModule, as_rois, vmap_gather, vmap_scatter
from foveal._rules import Policy, always, policies, register_vmap


@public(rois="boxes", roi_align_3d="roi_align")
def roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: _size_2_t,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Cuts each box into bins, and averages bilinear samples of the features in each bin, as in Mask R-CNN.

    Differentiable to any order in ``input`` and ``boxes``.

    Args:
        input: The features, (N, C, H, W), or volumes, (N, C, D, H, W).
        boxes: (K, 5), as (batch index, x1, y1, x2, y2); or a list with the (L, 4) boxes of each image. For volumes
            it is (K, 7), as (batch index, x1, y1, z1, x2, y2, z2), or a list of (L, 6); x runs along W, and z along D.
        output_size: The number of bins, as ([depth,] height, width) or one number for all.
        spatial_scale: The factor from the boxes' coordinates to the features' pixels.
        sampling_ratio: The samples along each axis of a bin, up to 1024. If 0 or less, about one for each pixel.
        aligned: Whether pixel centres lie at half-integers. If not, they lie at integers, and a box is at least one
            pixel wide and high.

    Returns:
        (K, C, [depth,] height, width), in the type and memory format of ``input``.

    Example:
        >>> boxes = torch.tensor([[0.0, 4, 4, 20, 28]])
        >>> foveal.roi_align(torch.rand(1, 16, 32, 32), boxes, 7, aligned=True).shape
        torch.Size([1, 16, 7, 7])
    """
    if input.dim() == 5:
        depth, height, width = triple("roi_align", "output_size", output_size)
        rois = as_rois("roi_align", boxes, input, 6)
        return torch.ops.foveal.roi_align_3d(input, rois, spatial_scale, depth, height, width, sampling_ratio, aligned)
    height, width = pair("roi_align", "output_size", output_size)
    rois = as_rois("roi_align", boxes, input)
    return torch.ops.foveal.roi_align(input, rois, spatial_scale, height, width, sampling_ratio, aligned)


class RoIAlign(RegionModule):
    """:func:`roi_align` as a module."""

    @constructor
    def __init__(
        self, output_size: _size_2_t, spatial_scale: float, sampling_ratio: int, aligned: bool = False
    ) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return roi_align(input, rois, self.output_size, float(self.spatial_scale), self.sampling_ratio, self.aligned)


register_vmap(vmap_gather, "roi_align", "roi_align_backward_rois", "roi_align_3d", "roi_align_3d_backward_rois")
register_vmap(vmap_scatter, "roi_align_backward", "roi_align_3d_backward")
policies["roi_align"] = Policy(always)
