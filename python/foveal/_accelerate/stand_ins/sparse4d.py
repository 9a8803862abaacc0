"""The extension of Sparse4D and SparseDrive. It is deformable attention, with a level for each camera and scale."""

import torch
from torch import Tensor

from foveal._accelerate.stand_in import StandIn, kernels, write_into

_EXTENSION = StandIn(".deformable_aggregation_ext", library="sparse4d")


def _as_attention(features: Tensor, shapes: Tensor, starts: Tensor, points: Tensor, weights: Tensor) -> list[Tensor]:
    """`points` is (N, anchors, points, cameras, 2), and `weights` has scales and groups in place of its last axis."""
    is_seen = ((points > 0) & (points < 1)).all(4, keepdim=True)
    places = torch.where(is_seen, points, -2)[:, :, :, :, None, None].expand(
        *weights.shape, 2
    )  # or far off every level
    by_head = [own.flatten(3, 4).transpose(2, 4) for own in (places, weights)]
    return [
        features.unflatten(2, (weights.size(5), -1)),
        shapes.flatten(0, 1).long(),
        starts.flatten().long(),
        *by_head,
    ]


@_EXTENSION.serves("deform_attn")
def deformable_aggregation_forward(*tensors: Tensor) -> Tensor:
    return kernels.deform_attn(*_as_attention(*tensors))


@_EXTENSION.serves("deform_attn")
def deformable_aggregation_backward(*tensors: Tensor) -> None:
    """After the forward pass's tensors come the result's gradient, and room for the three others."""
    for_features, *by_head = kernels.deform_attn_backward(tensors[5], *_as_attention(*tensors[:5]), [True] * 3)
    for_places, for_weights = (own.transpose(2, 4).unflatten(3, tensors[2].shape) for own in by_head)
    write_into(tensors[6:], [for_features.flatten(2), for_places.sum((4, 5)), for_weights])


PATCHES = [_EXTENSION]
