"""Reading an image or a volume along a flow."""

import functools

import torch
from torch import Tensor

from foveal import _sampling_definitions
from foveal._front import public
from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._sampling import fill_values, mode_numbers, moved_places, points_to_onnx, read_each_entry
from foveal._samples import SAMPLES, Sample, frames_and_flow
from foveal._vmap import register_vmap


@public()
def flow_warp(
    input: Tensor,
    flow: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    fill: int | float | list[int] | list[float] = 0.0,
) -> Tensor:
    """Reads each pixel's own place plus its flow.

    Differentiable to any order in ``input`` and ``flow``.

    Args:
        input: (N, C, H, W), or (N, C, D, H, W). It may be uint8, and in nearest mode of any integer type or bool.
        flow: (N, 2, H', W') or (N, 3, D', H', W'), in pixels and with x first.
        mode: As for :func:`warp`.
        padding_mode: Likewise.
        fill: Likewise.

    Returns:
        The flow's size, with the channels, type and memory format of ``input``.

    Example:
        >>> row, flow = torch.tensor([[[[0.0, 10, 20]]]]), torch.tensor([[[[0.5, 0.5, 0.5]], [[0, 0, 0]]]])
        >>> foveal.flow_warp(row, flow, padding_mode="border")
        tensor([[[[ 5., 15., 20.]]]])
    """
    interpolation, padding = mode_numbers("flow_warp", mode, padding_mode)
    return torch.ops.foveal.flow_warp(input, flow, interpolation, padding, fill_values(fill))


@onnx_mapping("flow_warp")
def _to_onnx(g: Graph, input: Value, flow: Value, mode: int, padding: int, fill: list[float] | None) -> Value:
    m = Arithmetic(g, g.compute_type(input))
    return points_to_onnx(m, input, moved_places(m, flow), mode, padding, fill)


register_vmap(functools.partial(read_each_entry, coordinates="flow"), "flow_warp", "flow_warp_backward")
SAMPLES.append(Sample(flow_warp, lambda read, *x: read(*x), frames_and_flow, _sampling_definitions.flow_warp))
