"""RoI align for rotated boxes."""

import torch
from torch import Tensor

from foveal._arguments import _size_2_t, pair
from foveal._front import constructor, public
from foveal._ops._boxes import RegionModule, as_rois, vmap_gather, vmap_scatter
from foveal._rules import register_vmap


@public(rois="boxes")
def roi_align_rotated(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: _size_2_t,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
) -> Tensor:
    """As :func:`roi_align`, with the samples laid around each box's centre and turned by its angle.

    Differentiable to any order in ``input``, and to the 16th in all five numbers of a box.

    Args:
        input: The features, (N, C, H, W).
        boxes: (K, 6), as (batch index, cx, cy, width, height, angle); or a list with the (L, 5) boxes of each image.
            The angle is in degrees, anticlockwise.
        output_size: The number of bins along a box's (height, width), or one number for both.
        spatial_scale: The factor from the boxes' coordinates to the features' pixels.
        sampling_ratio: The samples along each axis of a bin, up to 1024. If 0 or less, about one for each pixel.
        aligned: Whether pixel centres lie at half-integers. If not, they lie at integers, and a box is at least one
            pixel wide and high.

    Returns:
        (K, C, height, width), in the type and memory format of ``input``.

    Example:
        >>> boxes = torch.tensor([[0.0, 16, 16, 20, 6, 30]])
        >>> foveal.roi_align_rotated(torch.rand(1, 16, 32, 32), boxes, (2, 8)).shape
        torch.Size([1, 16, 2, 8])
    """
    height, width = pair("roi_align_rotated", "output_size", output_size)
    rois = as_rois("roi_align_rotated", boxes, input, 5)
    return torch.ops.foveal.roi_align_rotated(input, rois, spatial_scale, height, width, sampling_ratio, aligned)


class RoIAlignRotated(RegionModule):
    """:func:`roi_align_rotated` as a module."""

    @constructor
    def __init__(
        self, output_size: _size_2_t, spatial_scale: float = 1.0, sampling_ratio: int = -1, aligned: bool = True
    ) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        scale = float(self.spatial_scale)
        return roi_align_rotated(input, rois, self.output_size, scale, self.sampling_ratio, self.aligned)


register_vmap(vmap_gather, "roi_align_rotated", "roi_align_rotated_backward_rois")
register_vmap(vmap_scatter, "roi_align_rotated_backward")
