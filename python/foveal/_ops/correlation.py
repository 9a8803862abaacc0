"""Cost volumes for optical flow and stereo."""

from typing import Any

import torch
from torch import Tensor

from foveal import _sampling_definitions
from foveal._front import public
from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._sampling import NEAREST, grid_of, own_places, sampling_node, spatial_sizes
from foveal._samples import SAMPLES, Sample
from foveal._trees import tree_map
from foveal._vmap import MappedCall, register_vmap


@public()
def correlation(
    input1: Tensor, input2: Tensor, radius: int, coordinates: Tensor | None = None, dilation: int = 1
) -> Tensor:
    """The dot products over channels of each pixel of one map with a window of another, which is zero beyond its edges.

    Without coordinates this is PWC-Net's cost volume, and with them RAFT's lookup. No volume of all pairs is built.
    Differentiable to any order in all three tensors.

    Args:
        input1: (N, C, H, W).
        input2: The same shape, or with coordinates (N, C, H2, W2).
        radius: A window has ``2 * radius + 1`` steps on each axis.
        coordinates: (N, 2, H, W), as (x, y) in pixels of ``input2``: the windows' centres, which are read bilinearly.
            By default they are the pixels' own places.
        dilation: The pixels from step to step.

    Returns:
        (N, steps along y, steps along x, H, W), in the type of ``input1``.

    Example:
        >>> first, second = torch.rand(2, 1, 16, 24, 32)
        >>> foveal.correlation(first, second, radius=4).shape
        torch.Size([1, 9, 9, 24, 32])
    """
    return torch.ops.foveal.correlation(input1, input2, radius, coordinates, dilation)


def _batched(call: MappedCall) -> Any:
    for name, axis in (("input1", 0), ("input2", 0), ("coordinates", 0), ("grad", 0), ("directions", 1)):
        call.fold(name, axis)
    return tree_map(call.unfold, call.run())


@onnx_mapping("correlation")
def _to_onnx(g: Graph, input1: Value, input2: Value, radius: int, coordinates: Value, dilation: int) -> Value:
    """A GridSample for each row of the window."""
    m, sizes, side = Arithmetic(g, g.compute_type(input1)), spatial_sizes(g, input1), 2 * radius + 1
    images, mode = g.size(input1, 0), NEAREST if coordinates is None else 0
    if coordinates is None:
        centres = [g.Expand(place.value, g.shape(images, *sizes)) for place in own_places(m, sizes)]
    else:
        centres = [g.Gather(coordinates, axis, axis=1) for axis in range(2)]
    x, y = (m.term(g.Reshape(centre, [0, 1, -1])) for centre in centres)
    steps = [dilation * step for step in range(-radius, radius + 1)]
    x, first, rows = x + m.constant([[dx] for dx in steps]), g.Reshape(m.term(input1).value, [0, 0, 1, -1]), []
    for dy in steps:
        grid = grid_of(m, [x, y + m.constant([[dy]] * side)], spatial_sizes(g, input2))
        rows.append(g.ReduceSum(g.Mul(first, sampling_node(g, m.term(input2).value, grid, mode)), [1], keepdims=1))
    return g.cast(g.reshape(g.Concat(*rows, axis=1), images, side, side, *sizes), g.dtype(input1))


def _sample_maps(scale: int) -> list[Tensor]:
    return list(torch.rand(2, 2, 8 * scale, 8 * scale, 10 * scale))


def _sample_lookup(scale: int) -> list[Tensor]:
    first, second = _sample_maps(scale)
    places = _sampling_definitions.own_places(first.shape[2:], first)
    return [first, second, places + torch.rand(2, *places.shape)]


register_vmap(_batched, "correlation", "correlation_backward")
for _label, _inputs in (("", _sample_maps), ("as a lookup", _sample_lookup)):
    SAMPLES.append(
        Sample(correlation, lambda f, a, b, *at: f(a, b, 2, *at), _inputs, _sampling_definitions.correlation, _label)
    )
