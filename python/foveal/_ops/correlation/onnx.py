"""ONNX export of correlation."""

from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._sampling.onnx import NEAREST, grid_sample_node, normalized_grid, pixel_positions, spatial_sizes


@onnx_mapping("correlation")
def _to_onnx(g: Graph, input1: Value, input2: Value, radius: int, coordinates: Value, dilation: int) -> Value:
    """One GridSample for each row of the window."""
    m, sizes, side = Arithmetic(g, g.compute_type(input1)), spatial_sizes(g, input1), 2 * radius + 1
    images, mode = g.size(input1, 0), NEAREST if coordinates is None else 0
    if coordinates is None:
        centres = [g.Expand(axis.value, g.shape(images, *sizes)) for axis in pixel_positions(m, sizes)]
    else:
        centres = [g.Gather(coordinates, axis, axis=1) for axis in range(2)]
    x, y = (m.term(g.Reshape(centre, [0, 1, -1])) for centre in centres)
    steps = [dilation * step for step in range(-radius, radius + 1)]
    x, first, rows = x + m.constant([[dx] for dx in steps]), g.Reshape(m.term(input1).value, [0, 0, 1, -1]), []
    for dy in steps:
        grid = normalized_grid(m, [x, y + m.constant([[dy]] * side)], spatial_sizes(g, input2))
        rows.append(g.ReduceSum(g.Mul(first, grid_sample_node(g, m.term(input2).value, grid, mode)), [1], keepdims=1))
    return g.cast(g.reshape(g.Concat(*rows, axis=1), images, side, side, *sizes), g.dtype(input1))
