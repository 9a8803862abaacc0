"""ONNX export of ps_roi_align and ps_roi_pool."""

import torch

from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._boxes.onnx import batch_indices, roi_align_node, to_compute_type


def _align_bins(
    g: Graph, input: Value, rois: Value, low: Value, high: Value, size: tuple[int, int], ratio: int
) -> tuple[Value, Value]:
    """One RoiAlign, with each bin as a box and its channels as an image. `low` and `high` are (K, bins, 2) corners."""
    maps = g.cast(input, g.compute_type(input))
    bins, count, extent = size[0] * size[1], g.size(rois, 0), g.Slice(g.Shape(maps), [2], [4])
    channels = g.Div(g.size(maps, 1), bins)
    by_bin = g.Transpose(g.reshape(maps, g.size(maps, 0), channels, bins, extent), perm=[0, 2, 1, 3, 4])
    by_bin = g.reshape(by_bin, g.Mul(g.size(maps, 0), bins), channels, extent)
    corners = g.reshape(g.Concat(low, high, axis=2), g.Mul(count, bins), 4)
    images = g.reshape(
        g.Add(g.Unsqueeze(g.Mul(batch_indices(g, rois), bins), [1]), list(range(bins))), g.Mul(count, bins)
    )

    result = g.reshape(roi_align_node(g, by_bin, corners, images, 1, (1, 1), ratio, True), count, *size, channels)
    result = g.cast_output(g.Transpose(result, perm=[0, 3, 1, 2]), g.dtype(input))
    mapping = g.Reshape(g.Range(0, g.Squeeze(g.size(input, 1)), 1), [1, -1, *size])
    return result, g.Expand(g.cast(mapping, torch.int32), g.Shape(result))


def _bin_indices(g: Graph, rows: int, columns: int, dtype: torch.dtype) -> Value:
    return g.constant([[j, i] for i in range(rows) for j in range(columns)], dtype)


@onnx_mapping("ps_roi_align")
def _align_to_onnx(
    g: Graph, input: Value, rois: Value, scale: float, rows: int, columns: int, ratio: int
) -> tuple[Value, Value]:
    _, rois, dtype = to_compute_type(g, input, rois)
    half = g.constant(0.5, dtype)
    low, high = (
        g.Sub(g.Mul(g.Unsqueeze(g.columns(rois, pair), [1]), g.constant(scale, dtype)), half)
        for pair in ([1, 2], [3, 4])
    )
    size = g.divide_exactly(g.Sub(high, low), [columns, rows], dtype)
    start = g.Add(g.Add(low, g.Mul(_bin_indices(g, rows, columns, dtype), size)), half)
    if ratio <= 0:
        # RoiAlign takes ceil(high - low) samples, so rounding in the corners must not move the size across an integer.
        slack = g.Mul(g.Add(g.Add(g.Abs(start), g.Abs(size)), half), g.constant(4 * torch.finfo(dtype).eps, dtype))
        most = g.Ceil(size)
        is_safe = g.Equal(g.Ceil(g.Sub(g.Sub(g.Add(start, size), half), g.Sub(start, half))), most)
        size = g.Where(
            is_safe, size, g.Min(g.Max(size, g.Add(g.Sub(most, g.constant(1, dtype)), slack)), g.Sub(most, slack))
        )
    return _align_bins(g, input, rois, start, g.Add(start, size), (rows, columns), ratio)


@onnx_mapping("ps_roi_pool")
def _pool_to_onnx(g: Graph, input: Value, rois: Value, scale: float, rows: int, columns: int) -> tuple[Value, Value]:
    """Average pooling by RoiAlign: on integer box edges, adaptive sampling reads each pixel centre once."""
    _, rois, dtype = to_compute_type(g, input, rois)
    zero, half, one = (g.constant(number, dtype) for number in (0, 0.5, 1))
    # Round half away from zero. ONNX's Round goes to even.
    scaled = g.Mul(rois, g.constant(scale, dtype))
    whole = g.Floor(g.Abs(scaled))
    rounded = g.Mul(g.Sign(scaled), g.Where(g.Less(g.Sub(g.Abs(scaled), whole), half), whole, g.Add(whole, one)))
    start, end = (g.Unsqueeze(g.columns(rounded, pair), [1]) for pair in ([1, 2], [3, 4]))
    step = g.divide_exactly(g.Max(g.Sub(end, start), one), [columns, rows], dtype)
    bin_indices, last = _bin_indices(g, rows, columns, dtype), g.cast(g.Sub(g.Gather(g.Shape(input), [3, 2]), 1), dtype)
    low, high = (
        g.Min(g.Max(g.Add(start, offset), zero), last)
        for offset in (g.Floor(g.Mul(bin_indices, step)), g.Ceil(g.Mul(g.Add(bin_indices, one), step)))
    )
    # Runtimes disagree on a box with no samples, so move an empty bin off the map, where it reads 0.
    is_empty = g.Equal(low, high)
    low, high = g.Where(is_empty, g.constant(-9, dtype), low), g.Where(is_empty, g.constant(-8, dtype), high)
    return _align_bins(g, input, rois, low, high, (rows, columns), 0)
