"""The core of DCNv3 and DCNv4."""

from typing import Any

import torch
from torch import Tensor

from foveal import _sampling_definitions
from foveal._arguments import _size_2_t, pair
from foveal._front import public
from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._sampling import grid_of, own_places, sampling_node
from foveal._samples import SAMPLES, Sample
from foveal._trees import tree_map
from foveal._vmap import MappedCall, register_vmap


@public()
def deform_aggregate(
    input: Tensor,
    offset: Tensor,
    mask: Tensor,
    kernel_size: _size_2_t,
    stride: _size_2_t = 1,
    padding: _size_2_t = 0,
    dilation: _size_2_t = 1,
    offset_scale: float = 1.0,
) -> Tensor:
    """For each position and group, a weighted sum of bilinear samples around a window, as in DCNv3 and DCNv4.

    Differentiable to any order in all three tensors. It takes no softmax of the mask.

    Args:
        input: (N, H, W, groups * depth).
        offset: (N, H', W', groups, K, 2), as (dx, dy) in pixels. The window's K steps count x slowest.
        mask: (N, H', W', groups, K). It and the offset may be views of one tensor.
        kernel_size: As for ``conv2d``: (height, width), or one number for both.
        stride: Likewise.
        padding: Likewise.
        dilation: Likewise.
        offset_scale: Stretches the offsets, and the window around its centre.

    Returns:
        (N, H', W', groups * depth), in the type of ``input``.

    Example:
        >>> offset, mask = torch.randn(1, 8, 8, 4, 9, 2), torch.rand(1, 8, 8, 4, 9)
        >>> foveal.deform_aggregate(torch.rand(1, 8, 8, 64), offset, mask, kernel_size=3, padding=1).shape
        torch.Size([1, 8, 8, 64])
    """
    return torch.ops.foveal.deform_aggregate(
        input,
        offset,
        mask,
        list(pair("deform_aggregate", "kernel_size", kernel_size)),
        list(pair("deform_aggregate", "stride", stride)),
        list(pair("deform_aggregate", "padding", padding)),
        list(pair("deform_aggregate", "dilation", dilation)),
        offset_scale,
    )


def _batched(call: MappedCall) -> Any:
    for name, axis in (("input", 0), ("offset", 0), ("mask", 0), ("grad", 0), ("directions", 1)):
        call.fold(name, axis)
    return tree_map(call.unfold, call.run())


@onnx_mapping("deform_aggregate")
def _to_onnx(g: Graph, input: Value, offset: Value, mask: Value, *options: Any) -> Value:
    """One GridSample, with the groups on the batch axis."""
    size, stride, padding, dilation, scale = options
    m = Arithmetic(g, g.compute_type(input))
    images, rows, columns, groups, steps = (g.size(offset, axis) for axis in range(5))
    sheets, extents, points = g.Mul(images, groups), [g.size(input, 1), g.size(input, 2)], []
    moves = m.columns(g.Transpose(offset, perm=[0, 3, 4, 1, 2, 5]), 2)
    for axis, place, move in zip((1, 0), own_places(m, [rows, columns]), moves, strict=True):
        middle = dilation[axis] * (size[axis] - 1) // 2
        window = [[[(y, x)[axis] * dilation[axis] - middle]] for x in range(size[1]) for y in range(size[0])]
        point = place * stride[axis] + (middle - padding[axis]) + (m.constant(window) + move) * scale
        points.append(m.term(g.reshape(point.value, sheets, steps, -1)))
    maps = g.reshape(g.Transpose(m.term(input).value, perm=[0, 3, 1, 2]), sheets, -1, *extents)
    factors = g.reshape(g.Transpose(m.term(mask).value, perm=[0, 3, 4, 1, 2]), sheets, 1, steps, -1)
    sums = g.ReduceSum(g.Mul(sampling_node(g, maps, grid_of(m, points, extents)), factors), [2], keepdims=0)
    return g.cast(g.Transpose(g.reshape(sums, images, -1, rows, columns), perm=[0, 2, 3, 1]), g.dtype(input))


def _sample_inputs(scale: int) -> list[Tensor]:
    steps = 2, 7 * scale, 7 * scale, 4, 9
    return [torch.rand(*steps[:3], 16 * scale), torch.rand(*steps, 2) * 4 - 2, torch.rand(steps)]


register_vmap(_batched, "deform_aggregate", "deform_aggregate_backward")
SAMPLES.append(
    Sample(deform_aggregate, lambda f, *x: f(*x, 3, padding=1), _sample_inputs, _sampling_definitions.deform_aggregate)
)
