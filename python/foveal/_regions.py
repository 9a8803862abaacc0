"""The operators that read a feature map through boxes."""

import torch
from torch import Tensor, nn

from foveal._arguments import _size_2_t, join_boxes, pair
from foveal._library import require


def _rois(operator: str, boxes: Tensor | list[Tensor], input: Tensor) -> Tensor:
    if isinstance(boxes, (list, tuple)):
        return join_boxes(operator, boxes, input)
    return boxes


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
        input: The features, (N, C, H, W).
        boxes: (K, 5), as (batch index, x1, y1, x2, y2); or a list with the (L, 4) boxes of each image.
        output_size: The number of bins, as (height, width) or one number for both.
        spatial_scale: The factor from the boxes' coordinates to the features' pixels.
        sampling_ratio: The samples along each axis of a bin, up to 1024. If 0 or less, about one for each pixel.
        aligned: Whether pixel centres lie at half-integers. If not, they lie at integers, and a box is at least one
            pixel wide and high.

    Returns:
        (K, C, height, width), in the type and memory format of ``input``.
    """
    require()
    height, width = pair("roi_align", "output_size", output_size)
    rois = _rois("roi_align", boxes, input)
    return torch.ops.foveal.roi_align(input, rois, spatial_scale, height, width, sampling_ratio, aligned)


def roi_pool(input: Tensor, boxes: Tensor | list[Tensor], output_size: _size_2_t, spatial_scale: float = 1.0) -> Tensor:
    """Rounds each box to whole pixels, cuts it into bins, and takes each bin's maximum, as in Fast R-CNN.

    The arguments and the result are as for :func:`roi_align`. An empty bin gives 0, and the boxes' gradient is zero.
    """
    require()
    height, width = pair("roi_pool", "output_size", output_size)
    rois = _rois("roi_pool", boxes, input)
    return torch.ops.foveal.roi_pool_values(input, rois, spatial_scale, height, width)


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
    """
    require()
    height, width = pair("ps_roi_align", "output_size", output_size)
    rois = _rois("ps_roi_align", boxes, input)
    return torch.ops.foveal.ps_roi_align(input, rois, spatial_scale, height, width, sampling_ratio)[0]


def ps_roi_pool(
    input: Tensor, boxes: Tensor | list[Tensor], output_size: _size_2_t, spatial_scale: float = 1.0
) -> Tensor:
    """As :func:`ps_roi_align`, but a box is rounded to whole pixels and a bin is their mean, as in R-FCN.

    The map's last row and column are never read, and the boxes' gradient is zero.
    """
    require()
    height, width = pair("ps_roi_pool", "output_size", output_size)
    rois = _rois("ps_roi_pool", boxes, input)
    return torch.ops.foveal.ps_roi_pool(input, rois, spatial_scale, height, width)[0]


class _RegionModule(nn.Module):
    def __init__(self, output_size: _size_2_t, spatial_scale: float) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale

    def extra_repr(self) -> str:
        names = ("output_size", "spatial_scale", "sampling_ratio", "aligned")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names if hasattr(self, name))


class RoIAlign(_RegionModule):
    """:func:`roi_align` as a module."""

    def __init__(
        self, output_size: _size_2_t, spatial_scale: float, sampling_ratio: int, aligned: bool = False
    ) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return roi_align(input, rois, self.output_size, float(self.spatial_scale), self.sampling_ratio, self.aligned)


class RoIPool(_RegionModule):
    """:func:`roi_pool` as a module."""

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return roi_pool(input, rois, self.output_size, float(self.spatial_scale))


class PSRoIAlign(_RegionModule):
    """:func:`ps_roi_align` as a module."""

    def __init__(self, output_size: _size_2_t, spatial_scale: float, sampling_ratio: int) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = sampling_ratio

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return ps_roi_align(input, rois, self.output_size, float(self.spatial_scale), self.sampling_ratio)


class PSRoIPool(_RegionModule):
    """:func:`ps_roi_pool` as a module."""

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return ps_roi_pool(input, rois, self.output_size, float(self.spatial_scale))
