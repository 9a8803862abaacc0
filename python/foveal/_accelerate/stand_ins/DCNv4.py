"""The extension of DCNv4 and FlashInternImage. Each group's offsets and weights lie together in one tensor."""

from typing import Any

import torch
from torch import Tensor

from foveal._accelerate.adapters._boxes import widened
from foveal._accelerate.stand_in import StandIn
from foveal._accelerate.stand_ins._shared import attention
from foveal._accelerate.stand_ins._shared.aggregation import Window

_EXTENSION = StandIn("DCNv4.ext")


def _split(joined: Tensor, is_logits: bool) -> tuple[Tensor, Tensor]:
    """From (..., 3 K) to the places, (..., K, 2), and their weights."""
    places, weights = joined.tensor_split([joined.size(-1) // 3 * 2], -1)
    return places.unflatten(-1, (-1, 2)), widened(weights).softmax(-1) if is_logits else weights


def _join_gradients(for_places: Tensor, for_weights: Tensor, weights: Tensor, is_logits: bool) -> Tensor:
    if is_logits:
        for_weights = weights * (for_weights - (weights * for_weights).sum(-1, keepdim=True))
    return torch.cat([for_places.flatten(-2), for_weights.to(for_places.dtype)], -1)


def _by_group(window: Window, offset_mask: Tensor) -> Tensor:
    """Its last axis is padded to a multiple of 8."""
    return offset_mask[..., : window.groups * window.taps * 3].unflatten(3, (window.groups, -1))


@_EXTENSION.serves("deform_aggregate")
def dcnv4_forward(input: Tensor, offset_mask: Tensor, *options: Any) -> Tensor:
    """After the window come im2col_step, remove_center, two numbers for tuning, and whether to take a softmax."""
    window = Window(*options[:11], options[12])  # type: ignore[call-arg]
    return window.aggregate(input, *_split(_by_group(window, offset_mask), options[15]))


@_EXTENSION.serves("deform_aggregate")
def dcnv4_backward(input: Tensor, offset_mask: Tensor, *options: Any) -> list[Tensor]:
    """Here the result's gradient comes after im2col_step."""
    window, is_logits = Window(*options[:11], options[13]), options[16]  # type: ignore[call-arg]
    offset, mask = _split(_by_group(window, offset_mask), is_logits)
    for_input, for_offset, for_mask = window.aggregate_back(options[12], input, offset, mask)
    joined = _join_gradients(for_offset, for_mask, mask, is_logits).flatten(3)
    return [for_input, torch.nn.functional.pad(joined, (0, offset_mask.size(3) - joined.size(3)))]


def _samples(value: Tensor, shapes: Tensor, joined: Tensor) -> tuple[Tensor, Tensor]:
    places, weights = _split(joined.reshape(*joined.shape[:2], value.size(2), -1), is_logits=True)
    return places.unflatten(3, (shapes.size(0), -1)), weights.unflatten(3, (shapes.size(0), -1))


@_EXTENSION.serves("deform_attn")
def flash_deform_attn_forward(value: Tensor, shapes: Tensor, starts: Tensor, joined: Tensor, *_tuning: int) -> Tensor:
    return attention.ms_deform_attn_forward(value, shapes, starts, *_samples(value, shapes, joined))


@_EXTENSION.serves("deform_attn")
def flash_deform_attn_backward(
    value: Tensor, shapes: Tensor, starts: Tensor, joined: Tensor, grad: Tensor, *_tuning: int
) -> list[Tensor]:
    places, weights = _samples(value, shapes, joined)
    for_value, *others = attention.ms_deform_attn_backward(value, shapes, starts, places, weights, grad)
    for_places, for_weights, weights = (own.flatten(3, 4) for own in (*others, weights))
    return [for_value, _join_gradients(for_places, for_weights, weights, is_logits=True).view(joined.shape)]


PATCHES = [_EXTENSION]
