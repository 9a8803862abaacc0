"""ONNX export of warp."""

import functools

from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._sampling.onnx import pixel_positions, sample_points


def _rescale(m: Arithmetic, matrices: Value) -> Value:
    """Divides each matrix by its largest entry, if that lies outside (1e-6, 1e9)."""
    largest = functools.reduce(m.maximum, map(m.abs, m.columns(m.g.reshape(matrices, -1, 1, 1, 9), 9)))
    return (
        m.term(matrices) / m.where((largest > 1e-6) & (m.constant(1e9) > largest), 1, m.where(largest > 0, largest, 1))
    ).value


@onnx_mapping("warp", dynamic=("size",))
def _to_onnx(
    g: Graph, input: Value, matrix: Value, size: list[Value], mode: int, padding: int, fill: list[float] | None
) -> Value:
    m, rank, rows = Arithmetic(g, g.compute_type(input)), len(size), g.sizes(matrix)[-2]
    if rows is None:
        raise g.unsupported("the matrix's number of rows must be fixed, but is dynamic")
    matrices = g.Expand(matrix, g.shape(g.size(input, 0), 1, 1))
    if rows > rank:  # a homography is scale-invariant, so pick a scale that the compute dtype can hold
        matrices = _rescale(Arithmetic(g, g.compute_type(matrix)), matrices)
    entries = m.columns(g.reshape(matrices, -1, *[1] * rank, rows * (rank + 1)), rows * (rank + 1))
    positions, points = pixel_positions(m, size), []
    for row in range(rows):
        *factors, shift = entries[row * (rank + 1) : (row + 1) * (rank + 1)]
        points.append(sum((factor * position for factor, position in zip(factors, positions, strict=True)), shift))
    if rows > rank:  # points on the horizon go far outside the input
        depth = points.pop()
        points = [m.where(m.abs(depth) > 0, m.clamp(point / depth, -1e7, 1e7), 1e7) for point in points]
    return sample_points(m, input, points, mode, padding, fill)
