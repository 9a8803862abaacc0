"""The region operators as standard nodes. Each function takes the arguments of its operator's schema."""

import math

import torch

from foveal._onnx.graph import Graph, Value


def _widen(g: Graph, input: Value, rois: Value) -> tuple[Value, Value, torch.dtype]:
    dtype = g.compute_type(input)
    return g.cast(input, dtype), g.cast(rois, dtype), dtype


def _images(g: Graph, rois: Value) -> Value:
    return g.cast(g.Gather(rois, 0, axis=1), torch.int64)


def _align(
    g: Graph, maps: Value, corners: Value, images: Value, scale: float, size: tuple[int, int], ratio: int, aligned: bool
) -> Value:
    if aligned and ratio <= 0:  # An inverted box gives 0, as an empty one does. onnxruntime would fail on it.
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


def _channel_mapping(g: Graph, input: Value, rows: int, columns: int) -> Value:
    return g.Reshape(g.Range(0, g.Squeeze(g.size(input, 1)), 1), [1, -1, rows, columns])


def _with_mapping(g: Graph, result: Value, input: Value, rows: int, columns: int) -> tuple[Value, Value]:
    mapping = g.cast(_channel_mapping(g, input, rows, columns), torch.int32)
    return g.cast(result, g.dtype(input)), g.Expand(mapping, g.Shape(result))


def roi_align(
    g: Graph, input: Value, rois: Value, scale: float, rows: int, columns: int, ratio: int, aligned: bool
) -> Value:
    maps, rois, _ = _widen(g, input, rois)
    result = _align(g, maps, g.columns(rois, range(1, 5)), _images(g, rois), scale, (rows, columns), ratio, aligned)
    return g.cast(result, g.dtype(input))


def roi_pool_values(g: Graph, input: Value, rois: Value, scale: float, rows: int, columns: int) -> Value:
    maps, rois, _ = _widen(g, input, rois)
    return g.cast(g.MaxRoiPool(maps, rois, pooled_shape=[rows, columns], spatial_scale=float(scale)), g.dtype(input))


def ps_roi_align(
    g: Graph, input: Value, rois: Value, scale: float, rows: int, columns: int, ratio: int
) -> tuple[Value, Value]:
    """Each bin becomes a box of its own, on an image of its own."""
    maps, rois, dtype = _widen(g, input, rois)
    bins, count, extent = rows * columns, g.size(rois, 0), g.Slice(g.Shape(maps), [2], [4])
    channels = g.Div(g.size(maps, 1), bins)
    by_bin = g.Transpose(g.reshape(maps, g.size(maps, 0), channels, bins, extent), perm=[0, 2, 1, 3, 4])
    by_bin = g.reshape(by_bin, g.Mul(g.size(maps, 0), bins), channels, extent)

    half = g.constant(0.5, dtype)
    low, high = (
        g.Sub(g.Mul(g.Unsqueeze(g.columns(rois, pair), [1]), g.constant(scale, dtype)), half)
        for pair in ([1, 2], [3, 4])
    )
    size = g.Div(g.Sub(high, low), g.constant([columns, rows], dtype))
    start = g.Add(
        g.Add(low, g.Mul(g.constant([[j, i] for i in range(rows) for j in range(columns)], dtype), size)), half
    )
    if ratio <= 0:
        # The node counts its samples from the corners, whose rounding must not carry a size across a whole number.
        slack = g.Mul(g.Add(g.Add(g.Abs(start), g.Abs(size)), half), g.constant(4 * torch.finfo(dtype).eps, dtype))
        most = g.Ceil(size)
        is_safe = g.Equal(g.Ceil(g.Sub(g.Sub(g.Add(start, size), half), g.Sub(start, half))), most)
        size = g.Where(
            is_safe, size, g.Min(g.Max(size, g.Add(g.Sub(most, g.constant(1, dtype)), slack)), g.Sub(most, slack))
        )
    corners = g.reshape(g.Concat(start, g.Add(start, size), axis=2), g.Mul(count, bins), 4)
    images = g.reshape(g.Add(g.Unsqueeze(g.Mul(_images(g, rois), bins), [1]), list(range(bins))), g.Mul(count, bins))

    result = g.reshape(_align(g, by_bin, corners, images, 1, (1, 1), ratio, True), count, rows, columns, channels)
    return _with_mapping(g, g.Transpose(result, perm=[0, 3, 1, 2]), input, rows, columns)


def ps_roi_pool(g: Graph, input: Value, rois: Value, scale: float, rows: int, columns: int) -> tuple[Value, Value]:
    """Four reads of an integral image, which is float64 so that their difference keeps its digits."""
    maps, rois, dtype = _widen(g, input, rois)
    # Half away from zero, where ONNX's Round goes to even.
    scaled = g.cast(g.Mul(rois, g.constant(scale, dtype)), torch.float64)
    rounded = g.cast(g.Mul(g.Sign(scaled), g.Floor(g.Add(g.Abs(scaled), g.constant(0.5, torch.float64)))), dtype)

    def edges(column: int, bins: int, axis: int) -> tuple[Value, Value]:
        start = g.columns(rounded, [column])
        size = g.Max(g.Sub(g.columns(rounded, [column + 2]), start), g.constant(1, dtype))
        step = g.Div(size, g.constant(bins, dtype))
        last = g.cast(g.Sub(g.size(maps, axis), 1), dtype)

        def pixel(offset: Value) -> Value:
            clamped = g.Min(g.Max(g.Add(start, offset), g.constant(0, dtype)), last)
            return g.Unsqueeze(g.cast(clamped, torch.int64), [1, 5 - axis])

        low, high = (g.Mul(g.constant(list(range(first, first + bins)), dtype), step) for first in (0, 1))
        return pixel(g.Floor(low)), pixel(g.Ceil(high))

    (top, bottom), (left, right) = edges(2, rows, 2), edges(1, columns, 3)
    integral = g.Reshape(g.CumSum(g.CumSum(g.cast(maps, torch.float64), 2, exclusive=1), 3, exclusive=1), [-1])
    planes = g.Add(
        g.Unsqueeze(g.Mul(_images(g, rois), g.size(maps, 1)), [1, 2, 3]), _channel_mapping(g, maps, rows, columns)
    )

    def read(y: Value, x: Value) -> Value:
        return g.Gather(integral, g.Add(g.Mul(g.Add(g.Mul(planes, g.size(maps, 2)), y), g.size(maps, 3)), x), axis=0)

    total = g.Sub(g.Sub(read(bottom, right), read(bottom, left)), g.Sub(read(top, right), read(top, left)))
    area = g.Max(g.Mul(g.Sub(bottom, top), g.Sub(right, left)), 1)
    return _with_mapping(g, g.Div(total, g.cast(area, torch.float64)), input, rows, columns)


def multi_scale_roi_align(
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
        return roi_align(g, features[0], rois, scales[0], rows, columns, ratio, False)
    _, rois, dtype = _widen(g, features[0], rois)
    x1, y1, x2, y2 = (g.Gather(rois, column, axis=1) for column in range(1, 5))
    area = g.Mul(g.Sub(x2, x1), g.Sub(y2, y1))
    relative = g.cast(g.Div(g.Sqrt(area), g.constant(canonical_scale, dtype)), torch.float64)
    octaves = g.cast(g.Div(g.Log(relative), g.constant(math.log(2), torch.float64)), dtype)
    octaves = g.Floor(g.Add(g.Add(g.constant(canonical_level, dtype), octaves), g.constant(1e-6, dtype)))
    finest, coarsest = int(-math.log2(scales[0])), int(-math.log2(scales[-1]))
    octaves = g.Min(g.Max(octaves, g.constant(finest, dtype)), g.constant(coarsest, dtype))
    has_level = g.GreaterOrEqual(area, g.constant(0, dtype))

    result = g.zeros(g.shape(g.size(rois, 0), g.size(features[0], 1), rows, columns), dtype)
    for level, (maps, scale) in enumerate(zip(features, scales, strict=True)):
        members = g.Squeeze(g.NonZero(g.And(has_level, g.Equal(octaves, g.constant(finest + level, dtype)))), [0])
        own = g.Gather(rois, members, axis=0)
        crops = _align(
            g, g.cast(maps, dtype), g.columns(own, range(1, 5)), _images(g, own), scale, (rows, columns), ratio, False
        )
        result = g.ScatterND(result, g.Unsqueeze(members, [1]), crops)
    return g.cast(result, g.dtype(features[0]))
