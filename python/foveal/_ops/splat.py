"""Forward warping along a flow."""

import functools

import torch
from torch import Tensor

from foveal._front import public
from foveal._ops._sampling import vmap_as_batch
from foveal._rules import register_vmap


@public()
def splat(input: Tensor, flow: Tensor, weight: Tensor | None = None) -> Tensor:
    """Forward warping: adds each pixel bilinearly at its position plus its flow. The transpose of :func:`flow_warp`.

    Differentiable to any order in all three tensors.

    Args:
        input: (N, C, H, W), or (N, C, D, H, W).
        flow: (N, 2, H, W) or (N, 3, D, H, W), in pixels and with x first.
        weight: (N, 1, ...). With it the result is a mean, ``splat(input * weight) / splat(weight)``, and 0
            where nothing lands. Softmax splatting is ``weight=metric.exp()``.

    Returns:
        The shape, type and memory format of ``input``.

    Example:
        >>> row, flow = torch.tensor([[[[8.0, 0, 0]]]]), torch.tensor([[[[1.25, 0, 0]], [[0, 0, 0]]]])
        >>> foveal.splat(row, flow)
        tensor([[[[0., 6., 2.]]]])
    """
    if weight is None:
        return torch.ops.foveal.splat(input, flow)
    return torch.ops.foveal.splat_weighted(input, flow, weight)


register_vmap(functools.partial(vmap_as_batch, coordinates="flow"), "splat", "splat_backward")
