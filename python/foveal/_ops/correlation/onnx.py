"""ONNX export of correlation."""

from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._sampling.onnx import NEAREST, grid_sample_node, normalized_grid, pixel_positions, spatial_sizes


@onnx_mapping("correlation")
def _to_onnx(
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
