"""ONNX export of deform_aggregate."""

from typing import Any

from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._sampling.onnx import grid_sample_node, normalized_grid, pixel_positions


@onnx_mapping("deform_aggregate")
def _to_onnx(g: Graph, input: Value, offset: Value, mask: Value, *options: Any) -> Value:
    """One GridSample, with the groups on the batch axis."""
    size, stride, padding, dilation, scale = options
    m = Arithmetic(g, g.compute_type(input))
    images, rows, columns, groups, steps = (g.size(offset, axis) for axis in range(5))
    folded_batch, extents, points = g.Mul(images, groups), [g.size(input, 1), g.size(input, 2)], []
    offsets = m.columns(g.Transpose(offset, perm=[0, 3, 4, 1, 2, 5]), 2)
    for axis, position, delta in zip((1, 0), pixel_positions(m, [rows, columns]), offsets, strict=True):
        middle = dilation[axis] * (size[axis] - 1) // 2
        window = [[[(y, x)[axis] * dilation[axis] - middle]] for x in range(size[1]) for y in range(size[0])]
        point = position * stride[axis] + (middle - padding[axis]) + (m.constant(window) + delta) * scale
        points.append(m.term(g.reshape(point.value, folded_batch, steps, -1)))
    maps = g.reshape(g.Transpose(m.term(input).value, perm=[0, 3, 1, 2]), folded_batch, -1, *extents)
    tap_weights = g.reshape(g.Transpose(m.term(mask).value, perm=[0, 3, 4, 1, 2]), folded_batch, 1, steps, -1)
    sums = g.ReduceSum(
        g.Mul(grid_sample_node(g, maps, normalized_grid(m, points, extents)), tap_weights), [2], keepdims=0
    )
    return g.cast(g.Transpose(g.reshape(sums, images, -1, rows, columns), perm=[0, 2, 3, 1]), g.dtype(input))
