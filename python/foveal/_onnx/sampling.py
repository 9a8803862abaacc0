"""The ONNX mappings of the warps, of splatting and of correlation."""

import functools
import itertools
from collections.abc import Callable

import torch

from foveal._onnx.arithmetic import Arithmetic, Term
from foveal._onnx.graph import Graph, Value
from foveal._onnx.grids import (
    NEAREST,
    displaced_positions,
    grid_sample_node,
    normalized_grid,
    pixel_positions,
    sample_grid,
    sample_points,
    spatial_sizes,
)
from foveal._onnx.mappings import onnx_mapping


@onnx_mapping("grid_sample")
def _grid_sample(g: Graph, input: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    return sample_grid(g, input, g.cast(grid, g.compute_type(input)), mode, padding, align_corners)


@onnx_mapping("flow_warp")
def _flow_warp(g: Graph, input: Value, flow: Value, mode: int, padding: int, fill: list[float] | None) -> Value:
    m = Arithmetic(g, g.compute_type(input))
    return sample_points(m, input, displaced_positions(m, flow), mode, padding, fill)


def _rescale(m: Arithmetic, matrices: Value) -> Value:
    """Divides each matrix by its largest entry, if that lies outside (1e-6, 1e9)."""
    largest = functools.reduce(m.maximum, map(m.abs, m.columns(m.g.reshape(matrices, -1, 1, 1, 9), 9)))
    return (
        m.term(matrices) / m.where((largest > 1e-6) & (m.constant(1e9) > largest), 1, m.where(largest > 0, largest, 1))
    ).value


def _times(row: list[Term], pixel: list[Term]) -> Term:
    return sum((factor * position for factor, position in zip(row[:-1], pixel, strict=True)), row[-1])


def _subsample_counts(m: Arithmetic, matrix: list[list[Term]], size: list[Value]) -> list[Term]:
    """For each image, along each axis with x first, as in src/geometry/subsamples.h."""
    rank = len(size)
    steps = [[row[axis] for row in matrix] for axis in range(rank)]
    if len(matrix) == rank:
        squares = [sum(part * part for part in step) for step in steps]
    else:

        def largest(term: Term) -> Term:
            return m.term(m.g.Squeeze(m.g.GlobalMaxPool(m.g.Unsqueeze(m.g.cast(term.value, torch.float32), [1])), [1]))

        *point, depth = (_times(row, pixel_positions(m, size)) for row in matrix)
        steps = [[(step[i] - point[i] / depth * step[2]) / depth for i in range(2)] for step in steps]
        has_horizon = m.minimum(largest(depth), largest(0 - depth)) >= 0
        squares = [m.where(has_horizon, 1e9, largest(x * x + y * y)) for x, y in steps]
    lengths = [m.sqrt(square) * (1 - 2**-16) for square in squares]
    return [m.where(length > 1, m.ceil(m.minimum(length, 64)), 1) for length in lengths]


def _supersampled(m: Arithmetic, counts: list[Term], size: list[Value]) -> tuple[list[Term], Callable[[Term], Term]]:
    """The positions of a finer picture, and what averages its samples.

    It is fine enough for the image with the most subsamples. Those that another has no use for are left out.
    """
    g, rank = m.g, len(size)
    positions, layout, is_used = [], list[Value](), m.constant(1) > 0
    for axis, (count, extent) in enumerate(zip(counts, reversed(size), strict=True)):
        most = g.indices(g.Max(g.ReduceMax(count.value, keepdims=0), m.constant(1).value))
        length = g.Size(g.range(extent))
        numbers = g.Reshape(g.Range(0, g.Mul(length, most), 1), [-1] + [1] * axis)
        index = m.term(g.Mod(numbers, most))
        positions.append(m.term(g.Div(numbers, most)) + (index + 0.5) / count - 0.5)
        is_used &= count > index
        layout = [g.Reshape(length, [1]), g.Reshape(most, [1]), *layout]

    def average(samples: Term) -> Term:
        shares = samples / m.term(g.Unsqueeze(functools.reduce(lambda a, b: a * b, counts).value, [1]))
        used = m.where(Term(m, g.Unsqueeze(is_used.value, [1])), shares, 0).value
        split = g.reshape(used, g.size(used, 0), g.size(used, 1), *layout)
        for axis in range(1 + 2 * rank, 2, -2):  # one long sum would drift
            split = g.ReduceSum(split, [axis], keepdims=0)
        return m.term(split)

    return positions, average


@onnx_mapping("warp", dynamic=("size",))
def _warp(
    g: Graph,
    input: Value,
    matrix: Value,
    size: list[Value],
    mode: int,
    padding: int,
    fill: list[float] | None,
    antialias: bool,
) -> Value:
    m, rank, rows = Arithmetic(g, g.compute_type(input)), len(size), g.sizes(matrix)[-2]
    if rows is None:
        raise g.unsupported("the matrix's number of rows must be fixed, but is dynamic")
    if rows == 4:
        matrix, rows = g.Slice(matrix, [0], [3], [-2]), 3
    matrices = g.Expand(matrix, g.shape(g.size(input, 0), 1, 1))
    if rows > rank:  # a homography is scale-invariant, so pick a scale that the compute dtype can hold
        matrices = _rescale(Arithmetic(g, g.compute_type(matrix)), matrices)
    entries = m.columns(g.reshape(matrices, -1, *[1] * rank, rows * (rank + 1)), rows * (rank + 1))
    by_row = [entries[row * (rank + 1) : (row + 1) * (rank + 1)] for row in range(rows)]
    if antialias:
        positions, average = _supersampled(m, _subsample_counts(m, by_row, size), size)
    else:
        positions, average = pixel_positions(m, size), None
    points = [_times(row, positions) for row in by_row]
    if rows > rank:  # points on the horizon go far outside the input
        depth = points.pop()
        points = [m.where(m.abs(depth) > 0, m.clamp(point / depth, -1e7, 1e7), 1e7) for point in points]
    return sample_points(m, input, points, mode, padding, fill, average)


def _scatter_add(m: Arithmetic, input: Value, flow: Value) -> Value:
    """One ScatterElements for each bilinear corner."""
    g, axes = m.g, []
    for size, point in zip(spatial_sizes(g, flow), reversed(displaced_positions(m, flow)), strict=True):
        low, taps = m.floor(point), []
        for pixel, weight in ((low, 1 - (point - low)), (low + 1, point - low)):
            is_inside = (pixel >= 0) & (m.term(size) > pixel)
            taps.append((size, g.indices(m.where(is_inside, pixel, 0).value), m.where(is_inside, weight, 0).value))
        axes.append(taps)
    pixels = g.Reshape(input, [0, 0, -1])
    sums = g.zeros(g.Shape(pixels), m.dtype)
    for (_, flat_index, weight), *inner in itertools.product(*axes):
        for size, pixel, factor in inner:
            flat_index, weight = g.Add(g.Mul(flat_index, size), pixel), g.Mul(weight, factor)
        indices = g.Expand(g.Reshape(flat_index, [0, 1, -1]), g.Shape(pixels))
        sums = g.ScatterElements(sums, indices, g.Mul(pixels, g.Reshape(weight, [0, 1, -1])), axis=2, reduction="add")
    return g.Reshape(sums, g.Shape(input))


@onnx_mapping("splat")
@onnx_mapping("splat_weighted")
def _splat(g: Graph, input: Value, flow: Value, weight: Value = None) -> Value:
    m = Arithmetic(g, g.compute_type(input))
    if weight is None:
        return g.cast(_scatter_add(m, m.term(input).value, flow), g.dtype(input))
    sums, weights = (m.term(_scatter_add(m, x.value, flow)) for x in (m.term(input) * m.term(weight), m.term(weight)))
    return g.cast(m.where(m.abs(weights) > 0, sums / weights, 0 * weights).value, g.dtype(input))


@onnx_mapping("correlation")
def _correlation(
    g: Graph, input1: Value, input2: Value, radius: int, coordinates: Value, dilation: int, radius_x: int | None
) -> Value:
    """One GridSample for each row of the window."""
    m, sizes = Arithmetic(g, g.compute_type(input1)), spatial_sizes(g, input1)
    images, mode = g.size(input1, 0), NEAREST if coordinates is None else 0
    if coordinates is None:
        centres = [g.Expand(axis.value, g.shape(images, *sizes)) for axis in pixel_positions(m, sizes)]
    else:
        centres = [g.Gather(coordinates, axis, axis=1) for axis in range(2)]
    x, y = (m.term(g.Reshape(centre, [0, 1, -1])) for centre in centres)
    down, across = (
        [dilation * i for i in range(-r, r + 1)] for r in (radius, radius if radius_x is None else radius_x)
    )
    x, first, rows = x + m.constant([[dx] for dx in across]), g.Reshape(m.term(input1).value, [0, 0, 1, -1]), []
    for dy in down:
        grid = normalized_grid(m, [x, y + m.constant([[dy]] * len(across))], spatial_sizes(g, input2))
        rows.append(g.ReduceSum(g.Mul(first, grid_sample_node(g, m.term(input2).value, grid, mode)), [1], keepdims=1))
    return g.cast(g.reshape(g.Concat(*rows, axis=1), images, len(down), len(across), *sizes), g.dtype(input1))
