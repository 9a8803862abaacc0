import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from foveal._plain import sampling as definitions
from foveal._plain.grids import MODES, PADDINGS, pixels_of, sample_grid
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
from foveal._plain.tamed import is_tame

_FILTERS = "bilinear", "trilinear", "bicubic"
_COPIES = "nearest", "nearest-exact", "label"


def _checked(input: Tensor, points: Tensor, images: int, mode: str, fill: Sequence[float] | None) -> list[Any]:
    """The pixels of so many images, the points and the fill. Integer pictures stay as they are."""
    check_map("input", input, (4, 5), pictures=True, labels=mode in _COPIES)
    check(len(input) in (1, images), f"input must have one image or {images}, but has {len(input)}")
    check(
        len(fill or ()) in (0, 1, input.size(1)),
        f"fill must be one number or one for each of the {input.size(1)} channels",
    )
    check(
        input.is_floating_point() or not any(map(math.isnan, fill or ())),
        "fill must be a number for integers, but is NaN",
    )
    pixels, points = widened(input, points)
    return [(pixels if input.is_floating_point() else input).expand(images, *input.shape[1:]), points, fill or 0.0]


def _read(input: Tensor, pixels: Tensor, points: Tensor, *options: Any) -> Tensor:
    shape = len(points), input.size(1), *points.shape[2:]
    return like(
        input, definitions.read_at(pixels, points, *options) if min(shape) else zeros_from(shape, pixels, points)
    )


@operator
def grid_sample(input: Tensor, grid: Tensor, interpolation: int, padding_mode: int, corners: bool) -> Tensor:
    mode, padding = MODES[interpolation], PADDINGS[padding_mode]
    check_shape("grid", grid, *[None] * (input.dim() - 1), input.dim() - 2)
    pixels, grid, _ = _checked(input, grid, len(grid), mode, None)
    if (
        mode in MODES[:3]
        and padding in PADDINGS[:3]
        and pixels.is_floating_point()
        and pixels.numel()
        and grid.numel()
        and is_tame(grid)
    ):
        return like(input, sample_grid(pixels, grid, mode, padding, corners))
    return _read(
        input,
        pixels,
        pixels_of(grid, input, corners),
        mode,
        "mirror" if padding == "reflection" and corners else padding,
    )


@operator
def flow_warp(
    input: Tensor, flow: Tensor, interpolation: int, padding: int, fill: Sequence[float] | None = None
) -> Tensor:
    check_shape("flow", flow, None, input.dim() - 2, *[None] * (input.dim() - 2))
    pixels, flow, backdrop = _checked(input, flow, len(flow), MODES[interpolation], fill)
    points = definitions.own_places(flow.shape[2:], flow) + flow
    return _read(input, pixels, points, MODES[interpolation], PADDINGS[padding], backdrop)


@operator
def warp(
    input: Tensor,
    matrix: Tensor,
    size: list[int],
    interpolation: int,
    padding: int,
    fill: Any,
    _: None,
    __: bool,
    antialias: bool,
) -> Tensor:
    mode, rank = MODES[interpolation], len(size)
    check(input.dim() == rank + 2, f"input must have {rank + 2} axes, but has {input.dim()}")
    fits = matrix.shape[-2:] in [(rank, rank + 1), (rank + 1, rank + 1)] and matrix.shape[:-2] in [
        (),
        (1,),
        (len(input),),
    ]
    check(
        fits, f"matrix must be ({len(input)}, {rank} or {rank + 1}, {rank + 1}), but has the shape {list(matrix.shape)}"
    )
    check(
        matrix.size(-2) < 4 or (matrix[..., 3, :] == matrix.new_tensor([0, 0, 0, 1])).all(),
        "a volume's matrix must be affine",
    )
    check(not antialias or mode in _FILTERS, f"antialias must be false in {mode} mode")
    check_sizes("size", size, 0)
    pixels, matrix, backdrop = _checked(input, matrix, len(input), mode, fill)
    if min(*input.shape, *size) == 0:
        return like(input, zeros_from([*input.shape[:2], *size], pixels, matrix))
    return like(input, definitions.warp(pixels, matrix, size, mode, PADDINGS[padding], backdrop, antialias))


def _resized(input: Tensor, size: list[int], mode: str, corners: bool, antialias: bool) -> Tensor:
    check(
        mode in (*_FILTERS, *_COPIES, "area", "spline"),
        f"mode must be one of interpolate's, 'label' or 'spline', but is '{mode}'",
    )
    check_map("input", input, [len(size) + 2], pictures=True, labels=mode in _COPIES)
    check_sizes("size", size)
    check(mode != "trilinear" or len(size) == 3, "mode must be 'bilinear' for two sizes, but is 'trilinear'")
    check(not antialias or mode in _FILTERS, f"antialias must be false in {mode} mode")
    check(not corners or mode in (*_FILTERS, "label", "spline"), f"align_corners must be false in {mode} mode")
    if input.numel() == 0:
        return like(input, zeros_from([*input.shape[:2], *size], input))
    return like(
        input,
        definitions.resize(widened(input)[0] if input.is_floating_point() else input, size, mode, corners, antialias),
    )


@operator
def resize(input: Tensor, size: list[int], mode: str, corners: bool, antialias: bool, *_: Any) -> Tensor:
    return _resized(input, size, mode, corners, antialias)


@operator
def resize_threshold(input: Tensor, size: list[int], threshold: float, *options: Any) -> Tensor:
    resized = _resized(input.detach(), size, *options)
    return (resized if resized.is_floating_point() else resized.double()) > threshold


@operator
def resize_argmax(input: Tensor, size: list[int], *options: Any) -> Tensor:
    resized = _resized(input.detach(), size, *options)
    check(resized.size(1) > 0, "input must have channels for argmax")
    return (resized if resized.is_floating_point() else resized.long()).argmax(1)


@operator
def splat(input: Tensor, flow: Tensor, weight: Tensor | None = None) -> Tensor:
    check_map("input", input, (4, 5))
    check_shape("flow", flow, len(input), input.dim() - 2, *input.shape[2:])
    if weight is not None:
        check_shape("weight", weight, len(input), 1, *input.shape[2:])
    return like(input, definitions.splat(*widened(input, flow, weight)))


splat_weighted = splat


@operator
def correlation(
    input1: Tensor,
    input2: Tensor,
    radius: int,
    coordinates: Tensor | None,
    dilation: int,
    _: None = None,
    radius_x: int | None = None,
) -> Tensor:
    radii = [radius, radius if radius_x is None else radius_x]
    check_map("input1", input1)
    check_map("input2", input2)
    check_shape("input2", input2, *input1.shape[:2], *(input1.shape[2:] if coordinates is None else [None] * 2))
    check(
        0 <= min(radii) <= max(radii) <= 255 and 1 <= dilation <= 32768,
        "radius must be in [0, 255], and dilation in [1, 32768]",
    )
    if coordinates is not None:
        check_shape("coordinates", coordinates, len(input1), 2, *input1.shape[2:])
    first, second, centres = widened(input1, input2, coordinates)
    if first.numel() == 0:
        return zeros_from([len(first), *(2 * own + 1 for own in radii), *first.shape[2:]], first, second, centres).to(
            input1.dtype
        )
    return definitions.correlation(first, second, radii, centres, dilation).to(input1.dtype)
