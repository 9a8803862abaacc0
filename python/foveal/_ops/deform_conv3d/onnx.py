"""ONNX export of deform_conv3d."""

import itertools
from typing import Any

from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._convolutions.onnx import same_pads, static_kernel_size
from foveal._ops._sampling.onnx import grid_sample_node, normalized_grid, pixel_positions, spatial_sizes


@onnx_mapping("deform_conv3d")
def _to_onnx(g: Graph, input: Value, weight: Value, offset: Value, mask: Value, bias: Value, *options: Any) -> Value:
    """onnxruntime has no DeformConv for volumes. So GridSample makes the columns, and MatMul applies the weights."""
    g.require_opset(20, "a volume")
    stride, padding, dilation, groups, offset_groups, use_mask, is_same = options
    padding = same_pads(g, weight, dilation) if is_same else padding
    m, steps = Arithmetic(g, g.compute_type(input)), list(itertools.product(*map(range, static_kernel_size(g, weight))))
    images, extents, sizes = g.size(input, 0), spatial_sizes(g, input), spatial_sizes(g, offset)
    folded_batch, points = g.Mul(images, offset_groups), []
    offsets = g.reshape(offset, folded_batch, len(steps), 3, *sizes)
    for axis, position in zip((2, 1, 0), pixel_positions(m, sizes), strict=True):
        window = m.constant([[[[step[axis] * dilation[axis] - padding[axis]]]] for step in steps])
        point = position * stride[axis] + window + m.term(g.Gather(offsets, axis, axis=2))
        points.append(m.term(g.reshape(point.value, folded_batch, 1, len(steps), -1)))
    columns = grid_sample_node(
        g, g.reshape(m.term(input).value, folded_batch, -1, *extents), normalized_grid(m, points, extents)
    )
    if use_mask:
        columns = g.Mul(columns, g.reshape(m.term(mask).value, folded_batch, 1, 1, len(steps), -1))
    filters = g.reshape(m.term(weight).value, groups, g.Div(g.size(weight, 0), groups), -1)
    result = g.MatMul(filters, g.reshape(columns, images, groups, g.size(filters, 2), -1))
    result = g.reshape(result, images, -1, *sizes)
    if bias is not None:
        result = g.Add(result, g.Reshape(m.term(bias).value, [-1, 1, 1, 1]))
    return g.cast(result, g.dtype(input))
