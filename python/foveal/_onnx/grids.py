"""GridSample, and what foveal's sampling needs around it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from foveal._onnx.arithmetic import Arithmetic, Term
from foveal._onnx.graph import INTEGER_PICTURES, Graph, Value
from foveal._ops._sampling import BICUBIC, CIRCULAR, MIRROR, NEAREST, REFLECTION


def grid_sample_node(
    g: Graph, maps: Value, grid: Value, mode: int = 0, padding: int = 0, align_corners: bool = False
) -> Value:
    modes = ["linear", "nearest", "cubic"] if g.opset >= 20 else ["bilinear", "nearest", "bicubic"]
    padding_mode = ["zeros", "border", "reflection"][padding]
    return g.GridSample(maps, grid, mode=modes[mode], padding_mode=padding_mode, align_corners=int(align_corners))


def _saturated(fill: Sequence[float], dtype: torch.dtype) -> list[float]:
    if dtype.is_floating_point:
        return list(fill)
    lowest, highest = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return [min(max(value, lowest), highest) for value in fill]


def _gather_labels(
    g: Graph, input: Value, grid: Value, options: Any, fill: Sequence[float], dtype: torch.dtype
) -> Value:
    """Nearest sampling of integer labels, which float32 cannot hold exactly.

    GridSample reads the flat pixel index instead, split into two exact halves, and a gather then fetches the label.
    """
    images, channels, split = g.size(grid, 0), g.size(input, 1), 1 << 20
    labels = g.Reshape(g.indices(input), [0, 0, -1])
    numbers = g.Add(g.Range(0, g.Squeeze(g.size(labels, 2)), 1), 1)  # 0 stands for the fill
    extents = g.Slice(g.Shape(input), [2], [5])
    parts = g.reshape(g.Concat(g.Div(numbers, split), g.Mod(numbers, split), axis=0), 2, extents)
    picked = g.indices(
        grid_sample_node(g, g.Expand(g.cast(parts, torch.float32), g.shape(images, 2, extents)), grid, *options)
    )
    indices = g.Add(g.Mul(g.columns(picked, [0]), split), g.columns(picked, [1]))
    fill_labels = g.Expand(
        g.constant([[round(x)] for x in _saturated(fill, dtype)], torch.int64),
        g.shape(g.size(input, 0), channels, 1),
    )
    table = g.Expand(g.Concat(fill_labels, labels, axis=2), g.shape(images, 1, 1))
    copied = g.GatherElements(table, g.Expand(g.Reshape(indices, [0, 0, -1]), g.shape(1, channels, 1)), axis=2)
    return g.cast(g.reshape(copied, images, channels, g.Slice(g.Shape(indices), [2], [5])), dtype)


def _unrolled(m: Arithmetic, input: Value, grid: Value, mode: int, align_corners: bool) -> tuple[Value, Value]:
    """GridSample has no circular padding. So this adds a margin from the opposite edges, and wraps the grid into it."""
    g, margin, sizes = m.g, 2, spatial_sizes(m.g, input)
    points, padded = [], input if g.dtype(input).is_floating_point else g.indices(input)
    for coordinate, size in zip(m.columns(grid, len(sizes)), map(m.term, reversed(sizes)), strict=True):
        point = (coordinate + 1) * (size - 1) / 2 if align_corners else ((coordinate + 1) * size - 1) / 2
        point = m.round(point) if mode == NEAREST else point
        points.append(point - m.floor(point / size) * size + margin)
    for axis, size in enumerate(sizes):
        pixels = g.Range(-margin, g.Squeeze(g.Add(size, margin)), 1)
        padded = g.Gather(padded, g.Mod(pixels, size), axis=2 + axis)
    return padded, normalized_grid(m, points, [g.Add(size, 2 * margin) for size in sizes])


def sample_grid(
    g: Graph,
    input: Value,
    grid: Value,
    mode: int,
    padding: int,
    align_corners: bool,
    fill: Sequence[float] = (0,),
    fill_weight: Term | None = None,
    reduce: Callable[[Term], Term] | None = None,
) -> Value:
    """GridSample for any input dtype. `grid` has the compute dtype; `fill_weight` is the weight of `fill` per point.

    `reduce` combines the samples before they are rounded.
    """
    m, dtype, sizes = Arithmetic(g, g.compute_type(input)), g.dtype(input), g.sizes(input)
    rank, options = len(sizes) - 2, (mode, padding, align_corners)
    if mode > BICUBIC:
        raise g.unsupported("GridSample has neither the label mode nor the spline mode")
    if padding == MIRROR:  # which is how GridSample reflects if the corners are aligned
        extents = m.term(g.Concat(*reversed(spatial_sizes(g, input)), axis=0))
        grid = grid if align_corners else (m.term(grid) * extents / m.maximum(extents - 1, 1)).value
        options = mode, REFLECTION, True
    if rank == 3:
        g.require_opset(20, "a volume")
        if mode == BICUBIC:
            raise g.unsupported('a volume needs mode="bilinear" or "nearest": onnxruntime has no bicubic for it')
    if padding == CIRCULAR:
        (input, grid), options = _unrolled(m, input, grid, mode, align_corners), (mode, 0, False)
    if not dtype.is_floating_point and dtype not in INTEGER_PICTURES:
        return _gather_labels(g, input, grid, options, fill, dtype)
    maps = m.term(input).value
    if sizes[0] in (1, None):  # a single image is broadcast over the grids
        maps = g.Expand(maps, g.shape(g.size(grid, 0), *[1] * (rank + 1)))
    samples = m.term(grid_sample_node(g, maps, grid, *options))
    if fill_weight is not None:
        weight = m.term(g.Unsqueeze(fill_weight.value, [1]))
        fills = m.term(g.reshape(m.constant(_saturated(fill, dtype)).value, -1, *[1] * rank))
        samples = m.where(m.abs(weight) > 0, samples + weight * fills, samples)
    return g.cast_output((reduce(samples) if reduce else samples).value, dtype)


def _out_of_bounds_weight(m: Arithmetic, point: Term, size: Term, mode: int) -> Term:
    """The total weight of the taps outside [0, size). Exactly 0 for an inner point, so the fill cannot leak in."""
    if mode != BICUBIC:
        position = m.round(point) if mode == NEAREST else point
        return m.clamp(m.maximum(0 - position, position - (size - 1)), 0, 1)
    low, total = m.floor(point), m.constant(0)
    for step in range(-1, 3):
        d = m.abs(point - low - step)
        weight = (1.25 * d - 2.25) * d * d + 1 if step in (0, 1) else -0.75 * (d - 1) * (d - 2) * (d - 2)
        total = total + m.where((low + step >= 0) & (size > low + step), 0, weight)
    return total


def sample_points(
    m: Arithmetic,
    input: Value,
    points: Sequence[Term],
    mode: int,
    padding: int,
    fill: Sequence[float] | None,
    reduce: Callable[[Term], Term] | None = None,
) -> Value:
    """Samples at pixel coordinates: one (N, ...) term for each axis, x first."""
    sizes = spatial_sizes(m.g, input)
    grid = normalized_grid(m, points, sizes, mode)
    if not fill or not any(fill) or padding != 0:
        return sample_grid(m.g, input, grid, mode, padding, False, reduce=reduce)
    axes = [
        _out_of_bounds_weight(m, point, m.term(size), mode) for point, size in zip(points, sizes[::-1], strict=True)
    ]
    fill_weight = functools.reduce(lambda a, b: a + b - a * b, axes)
    return sample_grid(m.g, input, grid, mode, padding, False, fill, fill_weight, reduce)


def pixel_positions(m: Arithmetic, sizes: Sequence[Value]) -> list[Term]:
    """An arange for each axis, x first, shaped to broadcast to `sizes` (ints or one-element tensors)."""
    g = m.g
    ranges = [g.range(size) for size in reversed(sizes)]
    return [m.term(g.Reshape(indices, [-1] + [1] * axis)) for axis, indices in enumerate(ranges)]


def spatial_sizes(g: Graph, maps: Value) -> list[Value]:
    return [g.size(maps, axis) for axis in range(2, len(g.sizes(maps)))]


def displaced_positions(m: Arithmetic, flow: Value) -> list[Term]:
    """Pixel positions plus the flow: one (N, ...) term for each axis, x first."""
    positions = pixel_positions(m, spatial_sizes(m.g, flow))
    return [position + m.term(m.g.Gather(flow, axis, axis=1)) for axis, position in enumerate(positions)]


def normalized_grid(m: Arithmetic, points: Sequence[Term], sizes: Sequence[Value], mode: int = 0) -> Value:
    """GridSample's grid for pixel coordinates (x first). Nearest mode rounds first, so that ties match foveal's."""
    axes = [
        (2 * (m.round(point) if mode == NEAREST else point) + 1) / m.term(size) - 1
        for point, size in zip(points, reversed(sizes), strict=True)
    ]
    return m.g.Concat(*[m.g.Unsqueeze(axis.value, [-1]) for axis in axes], axis=-1)
