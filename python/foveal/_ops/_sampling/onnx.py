"""ONNX subgraphs shared by the sampling operators."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from foveal._onnx.arithmetic import Arithmetic, Term
from foveal._onnx.graph import Graph, Value

NEAREST, BICUBIC = 1, 2  # values of interpolation_mode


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


def _gather_labels(g: Graph, input: Value, grid: Value, options: Any, fill: Sequence[float]) -> Value:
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
        g.constant([[round(x)] for x in _saturated(fill, g.dtype(input))], torch.int64),
        g.shape(g.size(input, 0), channels, 1),
    )
    table = g.Expand(g.Concat(fill_labels, labels, axis=2), g.shape(images, 1, 1))
    copied = g.GatherElements(table, g.Expand(g.Reshape(indices, [0, 0, -1]), g.shape(1, channels, 1)), axis=2)
    return g.cast(g.reshape(copied, images, channels, g.Slice(g.Shape(indices), [2], [5])), g.dtype(input))


def sample_grid(
    g: Graph,
    input: Value,
    grid: Value,
    mode: int,
    padding: int,
    align_corners: bool,
    fill: Sequence[float] = (0,),
    fill_weight: Term | None = None,
) -> Value:
    """GridSample for any input dtype. `grid` has the compute dtype; `fill_weight` is the weight of `fill` per point."""
    rank, options = len(g.sizes(input)) - 2, (mode, padding, align_corners)
    if rank == 3:
        g.require_opset(20, "a volume")
        if mode == BICUBIC:
            raise g.unsupported('a volume needs mode="bilinear" or "nearest": onnxruntime has no bicubic for it')
    if not g.dtype(input).is_floating_point and g.dtype(input) != torch.uint8:
        return _gather_labels(g, input, grid, options, fill)
    m = Arithmetic(g, g.compute_type(input))
    maps = m.term(input).value
    if g.sizes(input)[0] in (1, None):  # a single image is broadcast over the grids
        maps = g.Expand(maps, g.shape(g.size(grid, 0), *[1] * (rank + 1)))
    samples = m.term(grid_sample_node(g, maps, grid, *options))
    if fill_weight is not None:
        weight = m.term(g.Unsqueeze(fill_weight.value, [1]))
        fills = m.term(g.reshape(m.constant(_saturated(fill, g.dtype(input))).value, -1, *[1] * rank))
        samples = m.where(m.abs(weight) > 0, samples + weight * fills, samples)
    return g.cast_output(samples.value, g.dtype(input))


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
    m: Arithmetic, input: Value, points: Sequence[Term], mode: int, padding: int, fill: Sequence[float] | None
) -> Value:
    """Samples at pixel coordinates: one (N, ...) term for each axis, x first."""
    sizes = spatial_sizes(m.g, input)
    grid = normalized_grid(m, points, sizes, mode)
    if not fill or not any(fill) or padding != 0:
        return sample_grid(m.g, input, grid, mode, padding, False)
    axes = [
        _out_of_bounds_weight(m, point, m.term(size), mode) for point, size in zip(points, sizes[::-1], strict=True)
    ]
    fill_weight = functools.reduce(lambda a, b: a + b - a * b, axes)
    return sample_grid(m.g, input, grid, mode, padding, False, fill, fill_weight)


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
