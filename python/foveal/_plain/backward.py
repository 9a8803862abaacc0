"""The backward operators that stand-ins call, on the last back end. Each differentiates its forward operator."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from foveal._plain import operators, regions


def _gradients(
    forward: Callable[..., Tensor], grad: Tensor, arguments: Sequence[Any], wanted: dict[int, bool]
) -> list[Any]:
    """For the arguments at the places in `wanted`, and None for those that are not."""
    leaves = [
        own.detach().requires_grad_(wanted.get(i, False)) if isinstance(own, Tensor) else own
        for i, own in enumerate(arguments)
    ]
    with torch.enable_grad():
        result = forward(*leaves)
    found = iter(torch.autograd.grad(result, [leaves[i] for i in wanted if wanted[i]], grad.to(result.dtype)))
    return [next(found).contiguous() if is_wanted else None for is_wanted in wanted.values()]


def _with_mask(forward: Callable[..., Tensor], places: Sequence[int], at: int) -> Callable[..., list[Any]]:
    """For those that take the forward arguments, with an output_mask among them."""

    def backward(grad: Tensor, *arguments: Any) -> list[Any]:
        wanted = dict(zip(places, arguments[at], strict=True))
        return _gradients(forward, grad, [*arguments[:at], *arguments[at + 1 :]], wanted)

    return backward


correlation_backward = _with_mask(operators.correlation, (0, 1, 3), at=5)
deform_aggregate_backward = _with_mask(operators.deform_aggregate, (0, 1, 2), at=8)
deform_attn_backward = _with_mask(operators.deform_attn, (0, 3, 4), at=5)
flow_warp_backward = _with_mask(operators.flow_warp, (0, 1), at=4)


def deform_conv2d_backward(
    grad: Tensor, input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor | None, *options: Any
) -> list[Any]:
    arguments = input, weight, offset, mask, weight.new_zeros(len(weight)), *options[:-1]
    return _gradients(operators.deform_conv2d, grad, arguments, dict(enumerate(options[-1])))


def _for_features(forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Crops are linear in the features, so zeros will do for them."""

    def backward(grad: Tensor, rois: Tensor, scale: float, rows: int, columns: int, *options: Any) -> Tensor:
        return _gradients(
            forward, grad, [grad.new_zeros(options[:4]), rois, scale, rows, columns, *options[4:]], {0: True}
        )[0]

    return backward


roi_align_backward = _for_features(operators.roi_align)
roi_align_rotated_backward = _for_features(operators.roi_align_rotated)


def roi_align_backward_rois(grad: Tensor, *arguments: Any) -> Tensor:
    return _gradients(operators.roi_align, grad, arguments, {1: True})[0]


def roi_pool_backward(grad: Tensor, rois: Tensor, argmax: Tensor, *options: Any) -> Tensor:
    return _gradients(regions.pixels_at, grad, [grad.new_zeros(options[3:]), rois, argmax], {0: True})[0]
