"""Bilinear crops of a feature map."""

import torch
from torch import Tensor

from foveal import _definitions
from foveal._arguments import _size_2_t, pair, triple
from foveal._front import public
from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._boxes import (
    RegionModule,
    align_node,
    as_rois,
    images_of,
    map_and_boxes,
    read_regions,
    widen,
    write_regions,
)
from foveal._ops._lattices import lattice_fractions, mean_of_samples
from foveal._samples import SAMPLES, Sample
from foveal._vmap import register_vmap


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

    def __init__(
        self, output_size: _size_2_t, spatial_scale: float, sampling_ratio: int, aligned: bool = False
    ) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return roi_align(input, rois, self.output_size, float(self.spatial_scale), self.sampling_ratio, self.aligned)


@onnx_mapping("roi_align")
def roi_align_to_onnx(
    g: Graph, input: Value, rois: Value, scale: float, rows: int, columns: int, ratio: int, aligned: bool
) -> Value:
    maps, rois, _ = widen(g, input, rois)
    result = align_node(
        g, maps, g.columns(rois, range(1, 5)), images_of(g, rois), scale, (rows, columns), ratio, aligned
    )
    return g.stored(result, g.dtype(input))


@onnx_mapping("roi_align_3d")
def _volume_to_onnx(
    g: Graph, input: Value, rois: Value, scale: float, slices: int, rows: int, columns: int, ratio: int, aligned: bool
) -> Value:
    m, bins, points = Arithmetic(g, g.compute_type(input)), [slices, rows, columns], []
    edges = [edge * scale - aligned / 2 for edge in m.columns(g.Unsqueeze(rois, [1, 2]), 7)[1:]]
    for low, high, fraction in zip(edges[:3], edges[3:], lattice_fractions(m, bins, ratio), strict=True):
        points.append(low + fraction * (high - low if aligned else m.maximum(high - low, 1)))
    return mean_of_samples(m, input, rois, points, bins)


def _volume_and_boxes(scale: int) -> list[Tensor]:
    count, side = 6 * scale**2, 8 * scale
    low = torch.rand(count, 3) * 0.7 * side
    rois = torch.cat([torch.randint(2, (count, 1)), low, low + 1 + torch.rand(count, 3) * 0.3 * side], 1)
    return [torch.rand(2, 4 * scale, side, side, side), rois]


register_vmap(read_regions, "roi_align", "roi_align_backward_rois", "roi_align_3d", "roi_align_3d_backward_rois")
register_vmap(write_regions, "roi_align_backward", "roi_align_3d_backward")
SAMPLES.append(
    Sample(roi_align, lambda align, x, rois: align(x, rois, 7, 1.0, 2, True), map_and_boxes, _definitions.roi_align)
)
SAMPLES.append(
    Sample(roi_align, lambda align, *x: align(*x, 4, 1.0, 2), _volume_and_boxes, _definitions.roi_align, "of volumes")
)
