"""Bilinear crops through rotated boxes."""

import math

import torch
from torch import Tensor

from foveal import _definitions
from foveal._arguments import _size_2_t, pair
from foveal._front import public
from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._boxes import RegionModule, as_rois, map_and_boxes, read_regions, write_regions
from foveal._ops._lattices import lattice_fractions, mean_of_samples
from foveal._samples import SAMPLES, Sample, random_rotated_boxes
from foveal._vmap import register_vmap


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

    def __init__(
        self, output_size: _size_2_t, spatial_scale: float = 1.0, sampling_ratio: int = -1, aligned: bool = True
    ) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        scale = float(self.spatial_scale)
        return roi_align_rotated(input, rois, self.output_size, scale, self.sampling_ratio, self.aligned)


@onnx_mapping("roi_align_rotated")
def _to_onnx(
    g: Graph, input: Value, rois: Value, scale: float, rows: int, columns: int, ratio: int, aligned: bool
) -> Value:
    m = Arithmetic(g, g.compute_type(input))
    _, x, y, width, height, angle = m.columns(g.Unsqueeze(rois, [1, 2]), 6)
    sides = [side * scale if aligned else m.maximum(side * scale, 1) for side in (width, height)]
    u, v = ((part - 0.5) * side for part, side in zip(lattice_fractions(m, [rows, columns], ratio), sides, strict=True))
    cos, sin = m.cos(angle * (math.pi / 180)), m.sin(angle * (math.pi / 180))
    points = [x * scale - aligned / 2 + (u * cos + v * sin), y * scale - aligned / 2 + (v * cos - u * sin)]
    return mean_of_samples(m, input, rois, points, [rows, columns])


def _sample_inputs(scale: int) -> list[Tensor]:
    features, rois = map_and_boxes(scale)
    return [features, torch.cat([rois[:, :1], random_rotated_boxes(len(rois), features.size(2))], 1)]


register_vmap(read_regions, "roi_align_rotated", "roi_align_rotated_backward_rois")
register_vmap(write_regions, "roi_align_rotated_backward")
SAMPLES.append(
    Sample(roi_align_rotated, lambda align, *x: align(*x, 7, 1.0, 2), _sample_inputs, _definitions.roi_align_rotated)
)
