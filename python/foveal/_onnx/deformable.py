"""The ONNX mappings of the deformable convolutions and of aggregation."""

import itertools
from typing import Any

from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.grids import grid_sample_node, normalized_grid, pixel_positions, spatial_sizes
from foveal._onnx.mappings import onnx_mapping


def static_kernel_size(g: Graph, weight: Value) -> list[int]:
    sizes = g.sizes(weight)[2:]
    if None in sizes:
        raise g.unsupported("the kernel's size must be fixed, but is dynamic")
    return [size or 0 for size in sizes]


def same_pads(g: Graph, weight: Value, dilation: list[int]) -> list[int]:
    """ONNX `pads` for padding="same": the start of each axis, then the end of each."""
    totals = [step * (size - 1) for step, size in zip(dilation, static_kernel_size(g, weight), strict=True)]
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


@onnx_mapping("deform_conv2d")
def _deform_conv2d(
    g: Graph, input: Value, weight: Value, offset: Value, mask: Value, bias: Value, *options: int
) -> Value:
    g.require_opset(19, "DeformConv")
    stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w, groups, offset_groups, use_mask, is_same = options
    dtype = g.compute_type(input)
    tensors = [
        input,
        weight,
        offset,
        g.zeros(g.size(weight, 0), dtype) if bias is None else bias,
        *([mask] if use_mask else []),
    ]
    result = g.DeformConv(
        *(g.cast(tensor, dtype) for tensor in tensors),
        strides=[stride_h, stride_w],
        pads=same_pads(g, weight, [dilation_h, dilation_w]) if is_same else [pad_h, pad_w, pad_h, pad_w],
        dilations=[dilation_h, dilation_w],
        group=groups,
        offset_group=offset_groups,
    )
    return g.cast(result, g.dtype(input))


@onnx_mapping("deform_conv3d")
def _deform_conv3d(
    g: Graph, input: Value, weight: Value, offset: Value, mask: Value, bias: Value, *options: Any
) -> Value:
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


@onnx_mapping("deform_aggregate")
def _deform_aggregate(g: Graph, input: Value, offset: Value, mask: Value, *options: Any) -> Value:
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
