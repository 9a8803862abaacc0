"""The pair of operators whose bins each read channels of their own."""

import torch
from torch import Tensor

from foveal import _torchvision_definitions
from foveal._arguments import _size_2_t, pair
from foveal._front import public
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
from foveal._samples import SAMPLES, Sample
from foveal._vmap import register_vmap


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

    def __init__(self, output_size: _size_2_t, spatial_scale: float, sampling_ratio: int) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = sampling_ratio

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return ps_roi_align(input, rois, self.output_size, float(self.spatial_scale), self.sampling_ratio)


class PSRoIPool(RegionModule):
    """:func:`ps_roi_pool` as a module."""

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return ps_roi_pool(input, rois, self.output_size, float(self.spatial_scale))


def _align_bins(
    g: Graph, input: Value, rois: Value, low: Value, high: Value, size: tuple[int, int], ratio: int
) -> tuple[Value, Value]:
    """Each bin becomes a box of its own, on an image of its own. Its corners `low` and `high` are (K, bins, 2)."""
    maps = g.cast(input, g.compute_type(input))
    bins, count, extent = size[0] * size[1], g.size(rois, 0), g.Slice(g.Shape(maps), [2], [4])
    channels = g.Div(g.size(maps, 1), bins)
    by_bin = g.Transpose(g.reshape(maps, g.size(maps, 0), channels, bins, extent), perm=[0, 2, 1, 3, 4])
    by_bin = g.reshape(by_bin, g.Mul(g.size(maps, 0), bins), channels, extent)
    corners = g.reshape(g.Concat(low, high, axis=2), g.Mul(count, bins), 4)
    images = g.reshape(g.Add(g.Unsqueeze(g.Mul(images_of(g, rois), bins), [1]), list(range(bins))), g.Mul(count, bins))

    result = g.reshape(align_node(g, by_bin, corners, images, 1, (1, 1), ratio, True), count, *size, channels)
    result = g.stored(g.Transpose(result, perm=[0, 3, 1, 2]), g.dtype(input))
    mapping = g.Reshape(g.Range(0, g.Squeeze(g.size(input, 1)), 1), [1, -1, *size])
    return result, g.Expand(g.cast(mapping, torch.int32), g.Shape(result))


def _places_of_bins(g: Graph, rows: int, columns: int, dtype: torch.dtype) -> Value:
    return g.constant([[j, i] for i in range(rows) for j in range(columns)], dtype)


@onnx_mapping("ps_roi_align")
def _align_to_onnx(
    g: Graph, input: Value, rois: Value, scale: float, rows: int, columns: int, ratio: int
) -> tuple[Value, Value]:
    _, rois, dtype = widen(g, input, rois)
    half = g.constant(0.5, dtype)
    low, high = (
        g.Sub(g.Mul(g.Unsqueeze(g.columns(rois, pair), [1]), g.constant(scale, dtype)), half)
        for pair in ([1, 2], [3, 4])
    )
    size = g.divide_exactly(g.Sub(high, low), [columns, rows], dtype)
    start = g.Add(g.Add(low, g.Mul(_places_of_bins(g, rows, columns, dtype), size)), half)
    if ratio <= 0:
        # The node counts its samples from the corners, whose rounding must not carry a size across a whole number.
        slack = g.Mul(g.Add(g.Add(g.Abs(start), g.Abs(size)), half), g.constant(4 * torch.finfo(dtype).eps, dtype))
        most = g.Ceil(size)
        is_safe = g.Equal(g.Ceil(g.Sub(g.Sub(g.Add(start, size), half), g.Sub(start, half))), most)
        size = g.Where(
            is_safe, size, g.Min(g.Max(size, g.Add(g.Sub(most, g.constant(1, dtype)), slack)), g.Sub(most, slack))
        )
    return _align_bins(g, input, rois, start, g.Add(start, size), (rows, columns), ratio)


@onnx_mapping("ps_roi_pool")
def _pool_to_onnx(g: Graph, input: Value, rois: Value, scale: float, rows: int, columns: int) -> tuple[Value, Value]:
    """Between whole pixels' edges, adaptive sampling takes one sample at the centre of each pixel."""
    _, rois, dtype = widen(g, input, rois)
    zero, half, one = (g.constant(number, dtype) for number in (0, 0.5, 1))
    # Half away from zero, where ONNX's Round goes to even.
    scaled = g.Mul(rois, g.constant(scale, dtype))
    whole = g.Floor(g.Abs(scaled))
    rounded = g.Mul(g.Sign(scaled), g.Where(g.Less(g.Sub(g.Abs(scaled), whole), half), whole, g.Add(whole, one)))
    start, end = (g.Unsqueeze(g.columns(rounded, pair), [1]) for pair in ([1, 2], [3, 4]))
    step = g.divide_exactly(g.Max(g.Sub(end, start), one), [columns, rows], dtype)
    places, last = _places_of_bins(g, rows, columns, dtype), g.cast(g.Sub(g.Gather(g.Shape(input), [3, 2]), 1), dtype)
    low, high = (
        g.Min(g.Max(g.Add(start, offset), zero), last)
        for offset in (g.Floor(g.Mul(places, step)), g.Ceil(g.Mul(g.Add(places, one), step)))
    )
    # Runtimes differ about a box without samples, so an empty bin becomes one that lies beside the map.
    is_empty = g.Equal(low, high)
    low, high = g.Where(is_empty, g.constant(-9, dtype), low), g.Where(is_empty, g.constant(-8, dtype), high)
    return _align_bins(g, input, rois, low, high, (rows, columns), 0)


register_vmap(read_regions, "ps_roi_align", "ps_roi_align_backward_rois", "ps_roi_pool")
register_vmap(write_regions, "ps_roi_align_backward", "ps_roi_pool_backward")
for _function in (ps_roi_align, ps_roi_pool):
    SAMPLES.append(
        Sample(
            _function,
            lambda pool, x, rois: pool(x, rois, 7),
            lambda scale: map_and_boxes(scale, 49),
            getattr(_torchvision_definitions, _function.__name__),
        )
    )
