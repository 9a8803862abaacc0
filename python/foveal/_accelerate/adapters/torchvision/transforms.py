"""torchvision's affine, rotation, perspective and elastic transforms, in both versions, without their grids."""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from foveal._accelerate import gpu
from foveal._accelerate.adapters._guards import is_tracked, require_no_autocast, require_unambiguous_derivatives
from foveal._accelerate.patches import Function, Noted, require

_V1, _V2 = "torchvision.transforms._functional_tensor", "torchvision.transforms.v2.functional._geometry"
_Matrix = list[list[float]]
_Levels = list[float] | None
_Read = Callable[[Tensor, _Levels], Tensor]  # warps a batch, with a fill


def _fill_levels(fill: Any, image: Tensor) -> list[float]:
    levels = [float(level) for level in (fill if isinstance(fill, (list, tuple)) else [fill])]
    require(len(levels) > 0, "an empty fill")
    if not image.is_floating_point():
        lowest, highest = (
            (0, 1) if image.dtype == torch.bool else (torch.iinfo(image.dtype).min, torch.iinfo(image.dtype).max)
        )
        require(all(lowest <= level <= highest and level.is_integer() for level in levels), "a fill beyond the type")
    return levels


def _resample(version: str, image: Tensor, interpolation: str, fill: Any, read: _Read) -> Tensor:
    require_no_autocast(image)
    require(image.dim() >= 3 and image.numel() > 0, "an empty image, or one without channels")
    require(version == _V2 or image.dim() <= 4, "an image of more than four axes")
    warped = read(image.reshape(-1, *image.shape[-3:]), None if fill is None else _fill_levels(fill, image))
    is_slice = fill is not None and interpolation == ("bilinear" if version == _V2 else "nearest")
    if is_slice and image.dim() > 3 and image.dtype in (torch.float32, torch.float64):
        # torchvision's result lies in one tensor with a mask, which it has warped as one more channel.
        warped = torch.nn.functional.pad(warped, (0, 0, 0, 0, 0, 1))[:, :-1]
    return warped if image.dim() == 4 else warped.view(*image.shape[:-2], *warped.shape[2:])


def _with_faded_edges(read: _Read, fade: Callable[[Tensor, list[float]], None]) -> _Read:
    """With a fill, a bilinear transform of torchvision's fades the edges once more. `fade` does that in place."""

    def read_and_fade(batch: Tensor, levels: _Levels) -> Tensor:
        warped = read(batch, levels)
        if levels is not None and is_tracked(warped):
            require(warped.is_floating_point(), "an integer image with a fill, under torch.func")
            share = read(batch.new_ones(()).expand(1, 1, *batch.shape[2:]), None)
            return torch.addcmul(warped * share, (1 - share) ** 2, warped.new_tensor(levels).view(-1, 1, 1))
        if levels is not None:
            fade(warped, levels)
        return warped

    return read_and_fade


def _bilinear(image: Tensor, matrix: _Matrix, size: Sequence[int]) -> _Read:
    """`matrix` is 3 by 3, from output pixels to input pixels."""
    rows = matrix[:2] if matrix[2] == [0, 0, 1] else matrix
    numbers = torch.tensor(rows, dtype=torch.float64 if image.dtype == torch.float64 else torch.float32, device="cpu")
    numbers = numbers.to(image.device, non_blocking=True)
    entries = [entry for row in matrix for entry in row]
    return _with_faded_edges(
        lambda batch, levels: torch.ops.foveal.warp(batch, numbers, size, 0, 0, levels, None, True),
        lambda warped, levels: torch.ops.foveal._fade_warp_(warped, entries, *image.shape[-2:], levels),
    )


@functools.cache
def _product_fuses(octave: int, _threads: int) -> bool | None:
    """Whether the product that makes a grid of about 2**octave points fuses, or None if it follows neither rule.

    That depends on the processor, and BLAS may choose by the size and the threads too. `_threads` only keys the cache.
    """
    numbers = torch.arange(1, 70, dtype=torch.float64, device="cpu").sin().float()
    points, theta = numbers[:63].view(-1, 3), numbers[63:].view(1, 2, 3).mT
    points[:, 2] = 1
    first, (_, second, third) = points[:, :1] * theta[0, 0], theta[0]
    rules = {
        True: (first.double() + points[:, 1:2].double() * second).float() + third,
        False: first + points[:, 1:2] * second + third,
    }
    for count in (2**octave, 2 ** (octave + 1) - 1):
        copies = count // len(points) + 1
        grid = points.repeat(copies, 1)[None, :count].bmm(theta)[0]
        rules = {fuses: own for fuses, own in rules.items() if torch.equal(grid, own.repeat(copies, 1)[:count])}
    return next(iter(rules)) if len(rules) == 1 else None


def _nearest(image: Tensor, rows: _Matrix, origin: list[float], size: Sequence[int]) -> _Read:
    """Picks the very pixels that torchvision's grid does. `rows` are its own numbers, which count from `origin`."""
    require_no_autocast(image)
    require(not gpu.is_cuda(image), "nearest mode on a GPU, where only torchvision's own grid picks the same pixels")
    require(image.dtype != torch.float64 and not is_tracked(image), "nearest mode in float64, or with derivatives")
    fuses = _product_fuses(min(math.prod(size).bit_length() - 1, 17), torch.get_num_threads())
    require(fuses is not None, "nearest mode, with a matrix product that rounds in an unknown way")
    halves = [[image.size(-1) / 2], [image.size(-2) / 2], [1]][: len(rows)]
    theta, divisors = (torch.tensor(numbers, dtype=torch.float32, device="cpu") for numbers in (rows, halves))
    entries = theta.div_(divisors).flatten().tolist()
    return lambda batch, levels: torch.ops.foveal._warp_nearest(batch, entries, origin, size, levels, fuses)


def _require_warp(image: Tensor, numbers: list[float], interpolation: str) -> None:
    require(interpolation in ("nearest", "bilinear"), "an unknown interpolation")
    require(image.numel() > 0 and all(map(math.isfinite, numbers)), "an empty image, or a matrix that is not finite")


def _warp_about_centres(
    version: str, image: Tensor, matrix: list[float], interpolation: str, fill: Any, expand: bool = False
) -> Tensor:
    """For six numbers that count from the centre of each picture."""
    _require_warp(image, matrix, interpolation)
    size = image.shape[-2:]
    if expand:
        size = sys.modules[version]._compute_affine_output_size(matrix, image.size(-1), image.size(-2))[::-1]
    a, b, c, d, e, f = matrix
    (y, x), (from_y, from_x) = (((side - 1) / 2 for side in sides) for sides in (size, image.shape[-2:]))
    if interpolation == "nearest":
        read = _nearest(image, [[a, b, c], [d, e, f]], [-x, -y], size)
    else:
        in_pixels = [[a, b, c + from_x - a * x - b * y], [d, e, f + from_y - d * x - e * y], [0.0, 0.0, 1.0]]
        read = _bilinear(image, in_pixels, size)
    return _resample(version, image, interpolation, fill, read)


def _project(version: str, image: Tensor, coefficients: list[float], interpolation: str, fill: Any) -> Tensor:
    """The eight numbers have pixel centres at half-integers."""
    _require_warp(image, coefficients, interpolation)
    a, b, c, d, e, f, g, h = map(float, coefficients)
    if interpolation == "nearest":
        read = _nearest(image, [[a, b, c], [d, e, f], [g, h, 1]], [0.5, 0.5], image.shape[-2:])
    else:
        depth = [g, h, 1 + (g + h) / 2]
        rows = [[a, b, c + (a + b) / 2], [d, e, f + (d + e) / 2]]
        in_pixels = [[entry - below / 2 for entry, below in zip(row, depth, strict=True)] for row in rows]
        read = _bilinear(image, [*in_pixels, depth], image.shape[-2:])
    return _resample(version, image, interpolation, fill, read)


def _displace(version: str, image: Tensor, displacement: Tensor, interpolation: str, fill: Any) -> Tensor:
    """A displacement of 2 is the whole picture."""
    height, width = image.shape[-2:]
    require(interpolation == "bilinear", "nearest mode, where only torchvision's own grid picks the same pixels")
    require(displacement.shape == (1, height, width, 2), "a displacement of another shape")
    require(displacement.dtype == torch.float32 and image.dtype != torch.float64, "float64")
    require(image.is_floating_point() or not is_tracked(displacement), "an integer image, with a gradient")
    displacement = displacement.to(image.device)
    flow = torch.stack([displacement[..., 0] * (width / 2), displacement[..., 1] * (height / 2)], 1)
    require_unambiguous_derivatives(flow)
    if gpu.is_cuda(flow):  # PyTorch's CUDA kernel takes a NaN to lie off the picture
        flow = flow.nan_to_num(-1e9)
    read = _with_faded_edges(
        lambda batch, levels: torch.ops.foveal.flow_warp(
            batch, flow.expand(len(batch), -1, -1, -1), 0, 0, levels, None, True
        ),
        lambda warped, levels: torch.ops.foveal._fade_flow_warp_(warped, flow[0], levels),
    )
    return _resample(version, image, interpolation, fill, read)


def _affine_v1(img: Tensor, matrix: list[float], interpolation: str, fill: Any) -> Tensor:
    return _warp_about_centres(_V1, img, matrix, interpolation, fill)


def _rotate_v1(img: Tensor, matrix: list[float], interpolation: str, expand: bool, fill: Any) -> Tensor:
    return _warp_about_centres(_V1, img, matrix, interpolation, fill, expand)


def _perspective_v1(img: Tensor, perspective_coeffs: list[float], interpolation: str, fill: Any) -> Tensor:
    return _project(_V1, img, perspective_coeffs, interpolation, fill)


def _elastic_v1(img: Tensor, displacement: Tensor, interpolation: str, fill: Any) -> Tensor:
    return _displace(_V1, img, displacement, interpolation, fill)


def _name_of(interpolation: Any) -> str:
    return sys.modules[_V2]._check_interpolation(interpolation).value


def _matrix_about_centre(image: Tensor, center: Any, *motion: Any) -> list[float]:
    shift = [0.0, 0.0] if center is None else [center[0] - image.size(-1) * 0.5, center[1] - image.size(-2) * 0.5]
    return list(map(float, sys.modules[_V2]._get_inverse_affine_matrix(shift, *motion)))


def _affine(
    image: Tensor, angle: Any, translate: Any, scale: float, shear: Any, interpolation: Any, fill: Any, center: Any
) -> Tensor:
    geometry = sys.modules[_V2]
    mode = geometry._check_interpolation(interpolation)
    angle, translate, shear, center = geometry._affine_parse_args(angle, translate, scale, shear, mode, center)
    matrix = _matrix_about_centre(image, center, angle, [float(step) for step in translate], scale, shear)
    return _warp_about_centres(_V2, image, matrix, mode.value, fill)


def _rotate(image: Tensor, angle: float, interpolation: Any, expand: bool, center: Any, fill: Any) -> Tensor:
    matrix = _matrix_about_centre(image, center, -(angle % 360), [0.0, 0.0], 1.0, [0.0, 0.0])
    return _warp_about_centres(_V2, image, matrix, _name_of(interpolation), fill, expand)


def _is_no_copy(_image: Tensor, angle: float, _interpolation: Any, _expand: bool, center: Any, *_: Any) -> bool:
    """torchvision makes most quarter turns by copying."""
    return angle % 90 != 0 or center is not None


def _perspective(
    image: Tensor, startpoints: Any, endpoints: Any, interpolation: Any, fill: Any, coefficients: Any
) -> Tensor:
    numbers = sys.modules[_V2]._perspective_coefficients(startpoints, endpoints, coefficients)
    return _project(_V2, image, numbers, _name_of(interpolation), fill)


def _elastic(image: Tensor, displacement: Tensor, interpolation: Any, fill: Any) -> Tensor:
    return _displace(_V2, image, displacement, _name_of(interpolation), fill)


PATCHES = [
    Function(_V1, "affine", "warp", _affine_v1),
    Function(_V1, "rotate", "warp", _rotate_v1),
    Function(_V1, "perspective", "warp", _perspective_v1),
    Function(_V1, "elastic_transform", "flow_warp", _elastic_v1),
    Function(_V2, "affine_image", "warp", _affine),
    Function(_V2, "rotate_image", "warp", _rotate, pays=_is_no_copy),
    Function(_V2, "perspective_image", "warp", _perspective),
    Function(_V2, "elastic_image", "flow_warp", _elastic),
    *(
        Noted("torchvision.transforms._functional_pil", name, "warp", "a PIL image; make it a tensor first")
        for name in ("affine", "rotate", "perspective")
    ),
]
