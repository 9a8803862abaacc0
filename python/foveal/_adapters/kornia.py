"""kornia's warps. Its matrices go from input pixels to output pixels."""

import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from foveal._adapters._matrices import meets_fraction, require_no_autocast, require_no_ties
from foveal._ops._sampling import mode_numbers
from foveal._routing import Function, UnknownVersion, require


def _require_one_type(image: Tensor, *others: Tensor) -> None:
    require_no_autocast()
    require(image.dtype in (torch.float32, torch.float64), "an image that is neither float32 nor float64")
    require(all(other.dtype == image.dtype for other in others), "tensors of several types")


def _warp(
    src: Tensor, matrix: Tensor, size: Sequence[int], mode: str, padding: str, align_corners: bool, fill: Any = None
) -> Tensor:
    _require_one_type(src, matrix)
    require(min(*src.shape[2:], *size) > 1 and src.numel() > 0, "an axis of one pixel, or none")
    require(not (padding == "reflection" and align_corners), "a reflection about the outer pixels' centres")
    fills = None
    if padding == "fill" and fill is not None:
        require(fill.dim() <= 1 and not fill.requires_grad, "a fill that is not one constant for each channel")
        fills = fill.reshape(-1).double().tolist()
    rows, columns = matrix.shape[1:]
    square = matrix.double()
    if rows < columns:
        square = torch.cat([square, square.new_tensor([0] * rows + [1]).expand(len(matrix), 1, -1)], 1)
    inverse = torch.linalg.inv(square)
    if mode == "nearest":
        for numbers in inverse.tolist():
            require_no_ties(numbers)
    elif mode == "bilinear" and inverse.requires_grad:
        has_kinks = any(meets_fraction(numbers, 0) for numbers in inverse.tolist())
        require(not has_kinks, "a matrix's gradient, with points on whole pixels")
    if rows == columns:  # any multiple is the same perspective, but not every one fits the image's type
        inverse = inverse / inverse.detach().abs().amax((1, 2), keepdim=True)
    modes = mode_numbers("warp", mode, "zeros" if padding == "fill" else padding)
    return torch.ops.foveal.warp(src, inverse[:, :rows].to(src.dtype), list(size), *modes, fills, contiguous=True)


def _warp_affine(
    src: Tensor, M: Tensor, dsize: Any, mode: str, padding_mode: str, align_corners: bool, fill_value: Any
) -> Tensor:
    require(src.dim() == 4 and M.shape[1:] == (2, 3), "unusual shapes")
    return _warp(src, M, dsize, mode, padding_mode, align_corners, fill_value)


def _warp_perspective(
    src: Tensor, M: Tensor, dsize: Any, mode: str, padding_mode: str, align_corners: bool, fill_value: Any
) -> Tensor:
    require(src.dim() == 4 and M.shape == (len(src), 3, 3), "unusual shapes")
    return _warp(src, M, dsize, mode, padding_mode, align_corners, fill_value)


def _warp_affine3d(src: Tensor, M: Tensor, dsize: Any, flags: str, padding_mode: str, align_corners: bool) -> Tensor:
    require(src.dim() == 5 and M.shape == (len(src), 3, 4), "unusual shapes")
    require(align_corners, "a volume with align_corners=False")  # for which kornia's matrices are not in pixels
    require(flags != "bicubic" and padding_mode != "fill", "a mode that kornia lacks for volumes")
    return _warp(src, M, dsize, flags, padding_mode, align_corners)


def _remap(
    image: Tensor,
    map_x: Tensor,
    map_y: Tensor,
    mode: str,
    padding_mode: str,
    align_corners: bool | None,
    normalized_coordinates: bool,
) -> Tensor:
    """Scaling whole planes is much faster than scaling pairs."""
    _require_one_type(image, map_x, map_y)
    require(image.dim() == 4 and map_x.dim() == 3 and min(image.shape[2:]) > 1, "unusual shapes")
    planes = torch.stack([map_x, map_y], 1)
    if not normalized_coordinates:
        planes.mul_(planes.new_tensor([[[2 / (image.size(axis) - 1)]] for axis in (3, 2)])).sub_(1)
    grid = planes.permute(0, 2, 3, 1).expand(len(image), -1, -1, -1)
    modes = mode_numbers("remap", mode, padding_mode)
    return torch.ops.foveal.grid_sample(image, grid, *modes, bool(align_corners), contiguous=True)


class _Warp(Function):
    def __init__(self, name: str, operator: str, serve: Callable[..., Tensor]) -> None:
        super().__init__("kornia", f"geometry.transform.imgwarp.{name}", operator, serve)

    def check_version(self) -> None:
        """Earlier versions have the same parameters, and may place their pixels otherwise."""
        version = getattr(sys.modules.get("kornia"), "__version__", "0")
        if tuple(map(int, re.findall(r"\d+", version)[:3])) < (0, 9, 2):
            raise UnknownVersion(f"version {version} is older than 0.9.2")


PATCHES = [
    _Warp("warp_affine", "warp", _warp_affine),
    _Warp("warp_perspective", "warp", _warp_perspective),
    _Warp("warp_affine3d", "warp", _warp_affine3d),
    _Warp("remap", "grid_sample", _remap),
]
