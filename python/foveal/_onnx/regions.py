"""The ONNX mappings of the region operators."""

import functools
import itertools
import math
import operator

import torch

from foveal._onnx.arithmetic import Arithmetic, Term
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops.multi_scale_roi_align import level_of, level_range


def to_compute_type(g: Graph, input: Value, rois: Value) -> tuple[Value, Value, torch.dtype]:
    dtype = g.compute_type(input)
    return g.cast(input, dtype), g.cast(rois, dtype), dtype


def batch_indices(g: Graph, rois: Value) -> Value:
    return g.cast(g.Gather(rois, 0, axis=1), torch.int64)


def roi_align_node(
    g: Graph, maps: Value, corners: Value, images: Value, scale: float, size: tuple[int, int], ratio: int, aligned: bool
) -> Value:
    if aligned and ratio <= 0:  # onnxruntime fails on an inverted box. An empty one also gives 0.
        corners = g.Max(corners, g.columns(corners, [0, 1, 0, 1]))
    return g.RoiAlign(
        maps,
        corners,
        images,
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=size[0],
        output_width=size[1],
        sampling_ratio=max(ratio, 0),
        spatial_scale=float(scale),
    )


def sample_fractions(m: Arithmetic, bins: list[int], ratio: int) -> list[Term]:
    """The sample positions as fractions of a box's side: a (bins, samples per bin) constant for each axis, x first."""
    if ratio <= 0:
        raise m.g.unsupported(
            f"it needs a sampling_ratio above 0, which fixes the number of samples, but this is {ratio}"
        )
    cells, steps = (list(itertools.product(*map(range, counts))) for counts in (bins, [ratio] * len(bins)))
    return [
        m.constant([[cell[axis] / bins[axis]] for cell in cells])
        + m.constant([(step[axis] + 0.5) / (ratio * bins[axis]) for step in steps])
        for axis in reversed(range(len(bins)))
    ]


def average_bilinear_samples(m: Arithmetic, input: Value, rois: Value, points: list[Term], bins: list[int]) -> Value:
    """roi_align from Gather nodes, for boxes that RoiAlign cannot take (rotated or 3D).

    `points` holds the sample coordinates, x first, each (K, bins, samples per bin).
    """
    g, rank = m.g, len(bins)
    channels = g.size(input, 1)
    pixels = g.Flatten(g.Transpose(m.term(input).value, perm=[0, *range(2, 2 + rank), 1]), axis=1 + rank)
    axes = []  # for each axis, outermost first: two taps, as (extent, index, weight)
    for axis, point in enumerate(reversed(points)):
        extent = g.size(input, 2 + axis)
        is_inside, last = (point >= -1) & (m.term(extent) >= point), m.term(extent) - 1
        clamped = m.clamp(point, 0, last)
        low = m.floor(clamped)
        taps = (low, 1 - (clamped - low)), (m.minimum(low + 1, last), clamped - low)
        axes.append([(extent, g.indices(pixel.value), m.where(is_inside, weight, 0)) for pixel, weight in taps])

    terms = []
    for corner in itertools.product(*axes):
        flat_index = g.Unsqueeze(batch_indices(g, rois), [1, 2])
        for extent, pixel, _ in corner:
            flat_index = g.Add(g.Mul(flat_index, extent), pixel)
        weight = functools.reduce(operator.mul, [weight for _, _, weight in corner])
        terms.append(
            g.ReduceSum(g.Mul(g.Gather(pixels, flat_index, axis=0), g.Unsqueeze(weight.value, [3])), [2], keepdims=0)
        )
    mean = g.Div(g.Sum(*terms), g.cast(g.size(points[0].value, 2), m.dtype))
    return g.cast_output(g.reshape(g.Transpose(mean, perm=[0, 2, 1]), g.size(rois, 0), channels, *bins), g.dtype(input))


@onnx_mapping("roi_align")
def _roi_align(
    g: Graph, input: Value, rois: Value, scale: float, rows: int, columns: int, ratio: int, aligned: bool
) -> Value:
    maps, rois, _ = to_compute_type(g, input, rois)
    result = roi_align_node(
        g, maps, g.columns(rois, range(1, 5)), batch_indices(g, rois), scale, (rows, columns), ratio, aligned
    )
    return g.cast_output(result, g.dtype(input))


@onnx_mapping("roi_align_3d")
def _roi_align_3d(
    g: Graph, input: Value, rois: Value, scale: float, slices: int, rows: int, columns: int, ratio: int, aligned: bool
) -> Value:
    m, bins, points = Arithmetic(g, g.compute_type(input)), [slices, rows, columns], []
    edges = [edge * scale - aligned / 2 for edge in m.columns(g.Unsqueeze(rois, [1, 2]), 7)[1:]]
    for low, high, fraction in zip(edges[:3], edges[3:], sample_fractions(m, bins, ratio), strict=True):
        points.append(low + fraction * (high - low if aligned else m.maximum(high - low, 1)))
    return average_bilinear_samples(m, input, rois, points, bins)


@onnx_mapping("roi_align_rotated")
def _roi_align_rotated(
    g: Graph, input: Value, rois: Value, scale: float, rows: int, columns: int, ratio: int, aligned: bool
) -> Value:
    m = Arithmetic(g, g.compute_type(input))
    _, x, y, width, height, angle = m.columns(g.Unsqueeze(rois, [1, 2]), 6)
    sides = [side * scale if aligned else m.maximum(side * scale, 1) for side in (width, height)]
    u, v = ((part - 0.5) * side for part, side in zip(sample_fractions(m, [rows, columns], ratio), sides, strict=True))
    cos, sin = m.cos(angle * (math.pi / 180)), m.sin(angle * (math.pi / 180))
    points = [x * scale - aligned / 2 + (u * cos + v * sin), y * scale - aligned / 2 + (v * cos - u * sin)]
    return average_bilinear_samples(m, input, rois, points, [rows, columns])


@onnx_mapping("multi_scale_roi_align")
def _multi_scale_roi_align(
    g: Graph,
    features: list[Value],
    rois: Value,
    scales: list[float],
    rows: int,
    columns: int,
    ratio: int,
    canonical_scale: int,
    canonical_level: int,
) -> Value:
    if len(features) == 1:
        return _roi_align(g, features[0], rois, scales[0], rows, columns, ratio, False)
    _, rois, dtype = to_compute_type(g, features[0], rois)
    m, (finest, coarsest) = Arithmetic(g, dtype), level_range(scales)
    _, x1, y1, x2, y2 = m.columns(rois, 5)
    area = (x2 - x1) * (y2 - y1)
    levels, has_level = level_of(m, area, finest, coarsest, canonical_scale, canonical_level).value, (area >= 0).value
    # Scattering the crops would copy the whole result for each level. So they are joined, and put in order once.
    # A box without a level reads the first crop, which is of zeros.
    crops, owners = [g.zeros(g.shape(1, g.size(features[0], 1), rows, columns), dtype)], []
    for level, (maps, scale) in enumerate(zip(features, scales, strict=True)):
        members = g.Squeeze(g.NonZero(g.And(has_level, g.Equal(levels, g.constant(finest + level, dtype)))), [0])
        level_rois = g.Gather(rois, members, axis=0)
        corners, images = g.columns(level_rois, range(1, 5)), batch_indices(g, level_rois)
        crops.append(roi_align_node(g, g.cast(maps, dtype), corners, images, scale, (rows, columns), ratio, False))
        owners.append(members)
    order = g.Concat(*owners, axis=0)
    places = g.ScatterElements(g.zeros(g.size(rois, 0), torch.int64), order, g.Add(g.range(g.size(order, 0)), 1))
    return g.cast_output(g.Gather(g.Concat(*crops, axis=0), places, axis=0), g.dtype(features[0]))


@onnx_mapping("roi_pool_values")
def _roi_pool(g: Graph, input: Value, rois: Value, scale: float, rows: int, columns: int) -> Value:
    maps, rois, _ = to_compute_type(g, input, rois)
    return g.cast(g.MaxRoiPool(maps, rois, pooled_shape=[rows, columns], spatial_scale=float(scale)), g.dtype(input))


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
def _ps_roi_align(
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
def _ps_roi_pool(g: Graph, input: Value, rois: Value, scale: float, rows: int, columns: int) -> tuple[Value, Value]:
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
