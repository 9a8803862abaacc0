"""kornia's warps. Its matrices go from input pixels to output pixels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from foveal._accelerate import gpu
from foveal._accelerate.adapters._guards import (
    is_tracked,
    require_finite,
    require_no_autocast,
    require_on_host,
    values_of,
)
from foveal._accelerate.patches import Function, require
from foveal._ops._sampling import mode_enums

_MODULE = "kornia.geometry.transform.imgwarp"
_NEAREST = "nearest mode, where only kornia's own grid picks the same pixels"
_WHOLE = "a matrix's gradient, with points on whole pixels"


def _require_floats(image: Tensor, *others: Tensor) -> None:
    """kornia computes a 16-bit image in float32 too."""
    require_no_autocast(image)
    require(image.is_floating_point(), "an image that is not floating")
    require(all(other.dtype == image.dtype for other in others), "tensors of several types")


def _meets_whole_pixels(inverse: Tensor, size: Sequence[int]) -> bool:
    """Whether a matrix takes lines of pixels to whole pixels, where a derivative has two sides.

    A grid's rounding errors then choose a side for each pixel, and only the same grid can repeat them. Such a line
    shows along the result's edges at its first corner: many times, or once where it runs along an axis.
    """
    rank, extents = len(size), list(size)[::-1]
    steps = [torch.arange(extent, dtype=inverse.dtype, device="cpu") for extent in extents]
    edges = torch.cat([torch.block_diag(*steps), inverse.new_ones(1, sum(extents))])
    products = inverse @ edges
    places = products[:, :rank] / products[:, rank:]
    hits = (places - places.round()).abs_().lt(2e-7 * max(extents)).sum(2)
    is_along_axis = (inverse[:, :rank, :rank].abs() < 1e-7 * inverse[:, rank:, rank:].abs()).any(2)
    return bool((hits + 3 * is_along_axis > 3).any())


def _inverted(matrix: Tensor) -> Tensor:
    """As square matrices, in float64."""
    rows, columns = matrix.shape[1:]
    square = matrix.double()
    if rows < columns:
        last_row = torch.eye(columns, dtype=square.dtype, device=square.device)[rows:]
        square = torch.cat([square, last_row.expand(len(matrix), 1, -1)], 1)
    inverse = torch.linalg.inv_ex(square).inverse
    if not gpu.is_cuda(matrix) or columns == 4:  # for a volume, kornia itself waits to see whether it is singular
        require_finite("matrices or inverses", inverse)
        return inverse
    # PyTorch's CUDA kernel takes a point that is not finite to lie off the picture.
    away = torch.eye(3, dtype=square.dtype, device=square.device)
    away[:2, 2].fill_(-1e9)
    return torch.where(inverse.sum((1, 2), keepdim=True).isfinite(), inverse, away)


def _suits(src: Tensor, matrix: Tensor, size: Any, mode: str, padding: str, align_corners: bool, *_: Any) -> bool:
    """The commonest reasons to decline, ahead of the checks that would cost a small call a fifth of its time."""
    require(mode != "nearest", _NEAREST)
    require(not (padding == "reflection" and align_corners), "a reflection about the outer pixels' centres")
    if mode == "bilinear" and is_tracked(matrix) and not gpu.is_cuda(matrix):
        # An upright matrix mostly meets whole pixels, and making sure takes as long as a small warp.
        is_small = src.dim() == 4 and len(src) * size[0] * size[1] < 1 << 15
        require(not (is_small and not values_of(matrix)[..., :2, :2].all()), _WHOLE)
    return True


def _warp(
    src: Tensor, matrix: Tensor, size: Sequence[int], mode: str, padding: str, align_corners: bool, fill: Any = None
) -> Tensor:
    _require_floats(src, matrix)
    require(min(*src.shape[2:], *size) > 1 and src.numel() > 0, "an axis of one pixel, or none")
    fills = None
    if padding == "fill" and fill is not None:
        require(fill.dim() <= 1 and not is_tracked(fill), "a fill that is not one constant for each channel")
        require_on_host(fill, "a fill on the device")
        fills = fill.reshape(-1).to(torch.promote_types(src.dtype, torch.float32)).tolist()
    rows = matrix.size(1)
    inverse = _inverted(matrix)
    if mode == "bilinear" and is_tracked(matrix):
        require_on_host(matrix, "a matrix's gradient")
        require(values_of(inverse).dim() == 3, "a matrix under vmap")
        require(not _meets_whole_pixels(values_of(inverse), size), _WHOLE)
    modes = mode_enums("warp", mode, "zeros" if padding == "fill" else padding)
    return torch.ops.foveal.warp(src, inverse[:, :rows], [int(side) for side in size], *modes, fills, contiguous=True)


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
    _require_floats(image, map_x, map_y)
    require(mode != "nearest", _NEAREST)
    require(image.dim() == 4 and map_x.dim() == 3 and min(image.shape[2:]) > 1 and map_x.numel() > 0, "unusual shapes")
    planes = torch.stack([map_x, map_y], 1).to(torch.promote_types(image.dtype, torch.float32))
    if not normalized_coordinates:
        planes.mul_(planes.new_tensor([[[2 / (image.size(axis) - 1)]] for axis in (3, 2)])).sub_(1)
    grid = planes.permute(0, 2, 3, 1).expand(len(image), -1, -1, -1)
    modes = mode_enums("remap", mode, padding_mode)
    return torch.ops.foveal.grid_sample(image, grid, *modes, bool(align_corners), contiguous=True, propagate_nan=False)


PATCHES = [
    Function(_MODULE, "warp_affine", "warp", _warp_affine, pays=_suits),
    Function(_MODULE, "warp_perspective", "warp", _warp_perspective, pays=_suits),
    Function(_MODULE, "warp_affine3d", "warp", _warp_affine3d, pays=_suits),
    Function(_MODULE, "remap", "grid_sample", _remap, pays=lambda _image, map_x, *_: map_x.numel() >= 4096),
]
