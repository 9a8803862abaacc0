import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from foveal._plain import deformable as definitions
from foveal._plain.grids import listed
from foveal._plain.operators.checks import (
    check,
    check_map,
    check_shape,
    check_sizes,
    like,
    operator,
    widened,
    zeros_from,
)

_Sizes = Sequence[int]


def _result_size(extents: _Sizes, kernel: _Sizes, stride: _Sizes, padding: _Sizes, dilation: _Sizes) -> list[int]:
    for name, sizes, least in (
        ("the kernel's size", kernel, 1),
        ("stride", stride, 1),
        ("padding", padding, 0),
        ("dilation", dilation, 1),
    ):
        check_sizes(name, sizes, least)
    axes = zip(extents, kernel, stride, padding, dilation, strict=True)
    size = [(n + 2 * margin - spacing * (taps - 1) - 1) // step + 1 for n, taps, step, margin, spacing in axes]
    check_sizes("the result's size", size)
    return size


def _convolve(
    tensors: Sequence[Any],
    stride: _Sizes,
    padding: _Sizes,
    dilation: _Sizes,
    groups: int,
    offset_groups: int,
    is_same: bool,
    contiguous: bool,
) -> Tensor:
    input, weight, offset, mask, bias = tensors
    check_map("input", input, [len(stride) + 2])
    check_shape("weight", weight, None, input.size(1) // groups, *[None] * len(stride))
    divides = input.size(1) % groups == len(weight) % groups == input.size(1) % offset_groups == 0
    check(divides, "the groups must divide the channels and the filters")
    kernel, size = weight.shape[2:], list(input.shape[2:])
    if is_same:
        check(set(stride) == {1}, f"stride must be 1 with padding='same', but is {list(stride)}")
        padding = [spacing * (taps - 1) // 2 for taps, spacing in zip(kernel, dilation, strict=True)]
    else:
        size = _result_size(size, kernel, stride, padding, dilation)
    taps = offset_groups * math.prod(kernel)
    for name, own, shape in (
        ("offset", offset, [len(input), len(size) * taps, *size]),
        ("mask", mask, [len(input), taps, *size]),
        ("bias", bias, [len(weight)]),
    ):
        if own is not None:
            check_shape(name, own, *shape)
    pixels, weight, offset, mask, bias = widened(*tensors)
    if input.numel() * weight.numel() == 0:
        zeros = zeros_from([len(input), len(weight), *size], pixels, weight, offset, mask)
        return like(input, zeros if bias is None else zeros + bias.view(-1, *[1] * len(size)), contiguous)
    return like(
        input, definitions.deform_conv3d(pixels, offset, weight, bias, stride, padding, dilation, mask), contiguous
    )


@operator
def deform_conv2d(*arguments: Any, same_padding: bool = False) -> Tensor:
    tensors, (*sizes, groups, offset_groups), contiguous = arguments[:5], arguments[5:13], any(arguments[15:])
    return _convolve(tensors, sizes[:2], sizes[2:4], sizes[4:], groups, offset_groups, same_padding, contiguous)


@operator
def deform_conv3d(*arguments: Any) -> Tensor:
    stride, padding, dilation, groups, offset_groups, _, is_same = arguments[5:]
    return _convolve(arguments[:5], stride, padding, dilation, groups, offset_groups, is_same, contiguous=False)


def _off_the_map(places: Tensor) -> Tensor:
    """Moves there those that are NaN."""
    return places.masked_fill(places.isnan(), -1e6)


@operator
def deform_attn(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    _: None = None,
    points_per_level: list[int] | None = None,
    discrete: bool = False,
    propagate_nan: bool = True,
) -> Tensor:
    check(value.dim() == 4 and value.is_floating_point(), "value must be floating, and (N, pixels, heads, depth)")
    check_shape("spatial_shapes", shapes, None, 2)
    check_shape("level_start_index", starts, len(shapes))
    check(
        not shapes.is_floating_point() and not starts.is_floating_point(),
        "the levels' shapes and starts must be integers",
    )
    levels = zip(listed(shapes), listed(starts), strict=True)
    check(
        all(min(own) > 0 and 0 <= start <= value.size(1) - math.prod(own) for own, start in levels),
        "the levels must fit value",
    )
    check(
        points_per_level is None or len(points_per_level) == len(shapes),
        "points_per_level must have a count for each level",
    )
    points = [len(shapes), None] if points_per_level is None else [sum(points_per_level)]
    check_shape("sampling_locations", locations, len(value), None, value.size(2), *points, 2)
    check_shape("attention_weights", weights, *locations.shape[:-1])
    pixels, locations, weights = widened(value, locations, weights)
    if value.numel() * weights.numel() == 0:
        return zeros_from([*weights.shape[:2], value.size(2) * value.size(3)], pixels, locations, weights).to(
            value.dtype
        )
    places, mode = locations if propagate_nan else _off_the_map(locations), "discrete" if discrete else "bilinear"
    return (
        definitions.deform_attn(pixels, shapes, starts, places, weights, points_per_level, mode)
        .to(value.dtype)
        .contiguous()
    )


@operator
def deform_aggregate(
    input: Tensor,
    offset: Tensor,
    mask: Tensor,
    kernel: _Sizes,
    stride: _Sizes,
    padding: _Sizes,
    dilation: _Sizes,
    scale: float,
    _: None = None,
    propagate_nan: bool = True,
) -> Tensor:
    check(input.dim() == 4 and input.is_floating_point(), "input must be floating, and (N, H, W, C)")
    size = _result_size(input.shape[1:3], kernel, stride, padding, dilation)
    check_shape("mask", mask, len(input), *size, None, math.prod(kernel))
    check_shape("offset", offset, *mask.shape, 2)
    check(mask.size(3) > 0 and input.size(3) % mask.size(3) == 0, "the groups must divide the channels")
    pixels, offset, mask = widened(input, offset, mask)
    if input.numel() == 0:
        return zeros_from([len(input), *size, input.size(3)], pixels, offset, mask).to(input.dtype)
    offset = offset if propagate_nan else _off_the_map(offset)
    return definitions.deform_aggregate(pixels, offset, mask, kernel, stride, padding, dilation, scale).to(input.dtype)
