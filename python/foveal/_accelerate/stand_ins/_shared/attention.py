"""The two functions of Deformable DETR's extension."""

from torch import Tensor

from foveal._accelerate.adapters._boxes import widened
from foveal._accelerate.stand_in import StandIn, kernels

_SKIPPING_NAN = None, None, False, False  # from `directions` to `propagate_nan`


def ms_deform_attn_forward(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor, im2col_step: int = 0
) -> Tensor:
    return kernels.deform_attn(value, shapes, starts, locations, weights, *_SKIPPING_NAN)


def ms_deform_attn_backward(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    grad: Tensor,
    im2col_step: int = 0,
) -> list[Tensor]:
    """The gradients of the value, the locations and the weights."""
    gradients = kernels.deform_attn_backward(
        grad, value, shapes, starts, locations, weights, [True] * 3, *_SKIPPING_NAN
    )
    places = widened(locations) * shapes.flip(1)[:, None].to(locations.device) - 0.5
    gradients[1].masked_fill_((places <= -1).any(-1, keepdim=True), 0)
    return list(gradients)


def with_attention(stand_in: StandIn) -> StandIn:
    stand_in.serves("deform_attn")(ms_deform_attn_forward)
    stand_in.serves("deform_attn")(ms_deform_attn_backward)
    return stand_in
