"""Backward warping along a flow."""

import functools

import torch
from torch import Tensor

from foveal._front import public
from foveal._ops._sampling import fill_values, mode_enums, vmap_as_batch
from foveal._rules import GRID_SAMPLERS, Policy, always, policies, register_vmap


@public()
def flow_warp(
    input: Tensor,
    flow: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    fill: int | float | list[int] | list[float] = 0.0,
) -> Tensor:
    """Backward warping: samples ``input`` at each pixel's position plus its flow.

    Differentiable to any order in ``input`` and ``flow``.

    Args:
        input: (N, C, H, W), or (N, C, D, H, W). It may be uint8, int16 or uint16, and in the nearest and label modes
            of any integer type or bool.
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
    interpolation, padding = mode_enums("flow_warp", mode, padding_mode)
    return torch.ops.foveal.flow_warp(input, flow, interpolation, padding, fill_values("flow_warp", fill))


register_vmap(functools.partial(vmap_as_batch, coordinates="flow"), "flow_warp", "flow_warp_backward")
policies["flow_warp"] = Policy(always, relies_on=GRID_SAMPLERS)
