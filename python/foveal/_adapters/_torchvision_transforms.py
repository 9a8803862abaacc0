"""torchvision's affine, rotation, perspective and elastic transforms, in both versions, without their grids."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from foveal._adapters._matrices import require_no_autocast, require_no_ties
from foveal._ops._sampling import NEAREST
from foveal._routing import Function, require

_V1, _V2 = "torchvision.transforms._functional_tensor", "torchvision.transforms.v2.functional._geometry"
_Matrix = list[list[float]]  # 3 by 3, from output pixels to input pixels


def _fill_levels(fill: Any, image: Tensor) -> list[float]:
    levels = [float(level) for level in (fill if isinstance(fill, (list, tuple)) else [fill])]
    require(len(levels) > 0, "an empty fill")
    if not image.is_floating_point():
        lowest, highest = (
            (0, 1) if image.dtype == torch.bool else (torch.iinfo(image.dtype).min, torch.iinfo(image.dtype).max)
        )
        require(all(lowest <= level <= highest and level.is_integer() for level in levels), "a fill beyond the type")
    return levels


def _resample(
    image: Tensor,
    interpolation: str,
    fill: Any,
    read: Callable[[Tensor, int, list[float] | None], Tensor],
    fade: Callable[[Tensor, list[float]], None],
) -> Tensor:
    """`read` warps a batch. With a fill, torchvision then fades the edges once more, which `fade` does in place."""
    require_no_autocast()
    require(interpolation in ("nearest", "bilinear"), "an unknown interpolation")
    require(image.dim() >= 3 and image.numel() > 0, "an empty image, or one without channels")
    require(image.dtype not in (torch.float16, torch.bfloat16), "a 16-bit image")
    mode, levels = NEAREST if interpolation == "nearest" else 0, None if fill is None else _fill_levels(fill, image)
    batch = image.reshape(-1, *image.shape[-3:])
    warped = read(batch, mode, levels)
    if levels is not None and mode != NEAREST:
        is_tracked = torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
        if warped.requires_grad or is_tracked:
            share = read(batch.new_ones(()).expand(1, 1, *batch.shape[2:]), mode, None)
            warped = torch.addcmul(warped * share, (1 - share) ** 2, warped.new_tensor(levels).view(-1, 1, 1))
        else:
            fade(warped, levels)
    return warped.view(*image.shape[:-2], *warped.shape[2:])


def _warp(image: Tensor, matrix: _Matrix, size: Sequence[int], interpolation: str, fill: Any) -> Tensor:
    if interpolation == "nearest":
        require_no_ties(matrix)
    rows = matrix[:2] if matrix[2] == [0, 0, 1] else matrix
    numbers = torch.tensor(rows, dtype=torch.float64 if image.dtype == torch.float64 else torch.float32, device="cpu")

    def read(batch: Tensor, mode: int, levels: list[float] | None) -> Tensor:
        return torch.ops.foveal.warp(batch, numbers, size, mode, 0, levels, None, True)

    def fade(warped: Tensor, levels: list[float]) -> None:
        torch.ops.foveal._fade_warp_(warped, [entry for row in matrix for entry in row], *image.shape[-2:], levels)

    return _resample(image, interpolation, fill, read, fade)


def _warp_about_centres(
    image: Tensor, matrix: list[float], size: Sequence[int], interpolation: str, fill: Any
) -> Tensor:
    """For six numbers that count from the centre of each picture."""
    a, b, c, d, e, f = matrix
    (y, x), (from_y, from_x) = (((side - 1) / 2 for side in sides) for sides in (size, image.shape[-2:]))
    in_pixels = [[a, b, c + from_x - a * x - b * y], [d, e, f + from_y - d * x - e * y], [0.0, 0.0, 1.0]]
    return _warp(image, in_pixels, size, interpolation, fill)


def _affine_v1(img: Tensor, matrix: list[float], interpolation: str, fill: Any) -> Tensor:
    require(img.dim() <= 4, "an image of more than four axes")
    return _warp_about_centres(img, matrix, img.shape[-2:], interpolation, fill)


def _rotate_v1(img: Tensor, matrix: list[float], interpolation: str, expand: bool, fill: Any) -> Tensor:
    require(img.dim() <= 4, "an image of more than four axes")
    return _warp_about_centres(img, matrix, _turned_size(_V1, img, matrix, expand), interpolation, fill)


def _turned_size(version: str, image: Tensor, matrix: list[float], expand: bool) -> Sequence[int]:
    if not expand:
        return image.shape[-2:]
    return sys.modules[version]._compute_affine_output_size(matrix, image.size(-1), image.size(-2))[::-1]


def _perspective_v1(img: Tensor, perspective_coeffs: list[float], interpolation: str, fill: Any) -> Tensor:
    """The eight numbers have pixel centres at half-integers."""
    a, b, c, d, e, f, g, h = perspective_coeffs
    depth = [g, h, 1 + (g + h) / 2]
    rows = [[a, b, c + (a + b) / 2], [d, e, f + (d + e) / 2]]
    in_pixels = [[entry - below / 2 for entry, below in zip(row, depth, strict=True)] for row in rows]
    return _warp(img, [*in_pixels, depth], img.shape[-2:], interpolation, fill)


def _elastic_v1(img: Tensor, displacement: Tensor, interpolation: str, fill: Any) -> Tensor:
    """A displacement of 2 is the whole picture."""
    height, width = img.shape[-2:]
    require(displacement.shape == (1, height, width, 2), "a displacement of another shape")
    require(displacement.dtype == torch.float32 and img.dtype != torch.float64, "float64")
    flow = torch.stack([displacement[..., 0] * (width / 2), displacement[..., 1] * (height / 2)], 1)

    def read(batch: Tensor, mode: int, levels: list[float] | None) -> Tensor:
        return torch.ops.foveal.flow_warp(batch, flow.expand(len(batch), -1, -1, -1), mode, 0, levels, None, True)

    def fade(warped: Tensor, levels: list[float]) -> None:
        torch.ops.foveal._fade_flow_warp_(warped, flow[0], levels)

    require(img.is_floating_point() or not flow.requires_grad, "an integer image, with a gradient")
    return _resample(img, interpolation, fill, read, fade)


def _name_of(interpolation: Any) -> str:
    return sys.modules[_V2]._check_interpolation(interpolation).value


def _matrix_about_centre(image: Tensor, center: Any, *motion: Any) -> list[float]:
    shift = [0.0, 0.0] if center is None else [center[0] - image.size(-1) / 2, center[1] - image.size(-2) / 2]
    return sys.modules[_V2]._get_inverse_affine_matrix(shift, *motion)


def _affine(
    image: Tensor, angle: Any, translate: Any, scale: float, shear: Any, interpolation: Any, fill: Any, center: Any
) -> Tensor:
    geometry = sys.modules[_V2]
    mode = geometry._check_interpolation(interpolation)
    angle, translate, shear, center = geometry._affine_parse_args(angle, translate, scale, shear, mode, center)
    matrix = _matrix_about_centre(image, center, angle, [float(step) for step in translate], scale, shear)
    return _warp_about_centres(image, matrix, image.shape[-2:], mode.value, fill)


def _rotate(image: Tensor, angle: float, interpolation: Any, expand: bool, center: Any, fill: Any) -> Tensor:
    require(angle % 90 != 0 or center is not None, "quarter turns, which torchvision only copies")
    matrix = _matrix_about_centre(image, center, -(angle % 360), [0.0, 0.0], 1.0, [0.0, 0.0])
    return _warp_about_centres(image, matrix, _turned_size(_V2, image, matrix, expand), _name_of(interpolation), fill)


def _perspective(
    image: Tensor, startpoints: Any, endpoints: Any, interpolation: Any, fill: Any, coefficients: Any
) -> Tensor:
    numbers = sys.modules[_V2]._perspective_coefficients(startpoints, endpoints, coefficients)
    return _perspective_v1(image, numbers, _name_of(interpolation), fill)


def _elastic(image: Tensor, displacement: Tensor, interpolation: Any, fill: Any) -> Tensor:
    return _elastic_v1(image, displacement, _name_of(interpolation), fill)


PATCHES = [
    Function(_V1, "affine", "warp", _affine_v1),
    Function(_V1, "rotate", "warp", _rotate_v1),
    Function(_V1, "perspective", "warp", _perspective_v1),
    Function(_V1, "elastic_transform", "flow_warp", _elastic_v1),
    Function(_V2, "affine_image", "warp", _affine),
    Function(_V2, "rotate_image", "warp", _rotate),
    Function(_V2, "perspective_image", "warp", _perspective),
    Function(_V2, "elastic_image", "flow_warp", _elastic),
]
