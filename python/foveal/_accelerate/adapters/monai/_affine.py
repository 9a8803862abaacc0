"""grid_sample on the points of affine_grid, without the grid."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from foveal._accelerate.adapters._arrays import Array, np, require_constant_on_cpu, require_finite_pixels
from foveal._accelerate.adapters._tables import Result, Table, apply_tables, fill_around, run_of
from foveal._accelerate.patches import require
from foveal._accelerate.report import TOO_SMALL
from foveal._ops._sampling import BICUBIC, MIRROR, NEAREST, REFLECTION, mode_enums

LEAST_POINTS = 1 << 16
_PROBES = 1 << 13


def to_pixels(extents: Sequence[int], align_corners: bool) -> Array:
    """The matrix from a grid's coordinates to pixels, with x first."""
    sizes = np.array(extents[::-1], float)
    matrix = np.diag([*(sizes - align_corners) / 2, 1])
    matrix[:-1, -1] = (sizes - 1) / 2
    return matrix


def _has_many_ties(matrix: Array, size: Sequence[int], epsilon: float) -> bool:
    """Whether more points lie midway between two pixels than chance would put there, as whole planes may."""
    steps = np.sqrt([2, 3, 5][: len(size)])[:, None] * np.arange(_PROBES)  # whose fractions spread evenly
    points = matrix[:-1, :-1] @ np.floor((steps - np.floor(steps)) * np.array(size[::-1])[:, None]) + matrix[:-1, -1:]
    rounding = 4 * max(epsilon, 1e-7) * abs(points).max()
    return bool((abs(points - np.floor(points) - 0.5) < rounding).sum() > 2 + 4 * rounding * points.size)


def _nearest_along(axis: int, extent: int, size: Sequence[int], theta: Tensor, padding: str, corners: bool) -> Array:
    """The pixels that PyTorch's own arithmetic picks on one line, or -1. `axis` counts from the outermost."""
    rank = len(size)
    lengths = [[n if own == axis else least for own in range(rank)] for n, least in ((size[axis], 2), (extent, 1))]
    grid = functional.affine_grid(theta, [1, 1, *lengths[0]], corners)
    grid[..., [own for own in range(rank) if own != rank - 1 - axis]] = 0
    pixels = torch.arange(1, extent + 1, dtype=theta.dtype, device="cpu").view(1, 1, *lengths[1])
    picked = functional.grid_sample(pixels, grid, "nearest", padding, corners)
    return picked[0, 0].movedim(axis, 0).flatten(1)[:, 0].numpy() - 1


def sample_affine(
    pixels: Tensor,
    matrix: Array,
    size: Sequence[int],
    mode: str,
    padding_mode: str,
    corners: bool,
    precision: torch.dtype,
    theta: Tensor | None = None,
) -> Tensor:
    """`pixels` is (C, ...), and `matrix` leads from the results' pixels to its own.

    `precision` is that of the original's grid. `theta` is what the original gives to affine_grid, if it calls that.
    """
    require_constant_on_cpu(pixels)
    require(math.prod(size) >= LEAST_POINTS and pixels.numel() < 30 * len(pixels) * math.prod(size), TOO_SMALL)
    require(min(*size, *pixels.shape[1:]) > 1 and pixels.dim() == len(size) + 1, "unusual shapes")
    require((abs(matrix[:-1]) @ [*size[::-1], 1]).max() < 2**14, "points that are far away or not finite")
    interpolation, padding = mode_enums("warp", mode, padding_mode)
    require(interpolation < BICUBIC + (len(size) == 2) and padding <= REFLECTION, "a mode that PyTorch lacks")
    padding = MIRROR if padding == REFLECTION and corners else padding
    steps, starts, extents = np.diagonal(matrix)[-2::-1], matrix[-2::-1, -1], pixels.shape[1:]
    slant = abs(matrix[:-1, :-1] - np.diag(steps[::-1])).max()
    if interpolation == NEAREST and slant == 0 and theta is not None:
        lines = [_nearest_along(axis, n, size, theta, padding_mode, corners) for axis, n in enumerate(extents)]
        output, inner = pixels.new_empty(len(pixels), *size), [run_of(line >= 0) for line in lines]
        tables = [Table.picking(line[own]) for line, own in zip(lines, inner, strict=True)]
        apply_tables(pixels, fill_around(output, inner, 0), tables, Result.COPIES)
        return output
    if interpolation == NEAREST:
        require(not _has_many_ties(matrix, size, torch.finfo(precision).eps), "many points midway between two pixels")
    else:
        require_finite_pixels(pixels)
    if interpolation in (NEAREST, BICUBIC) or slant > 1e-12:
        return torch.ops.foveal.warp(
            pixels[None].contiguous(), torch.from_numpy(matrix[:-1]), size, interpolation, padding
        )[0]
    output, axes = pixels.new_empty(len(pixels), *size), zip(size, steps, starts, extents, strict=True)
    apply_tables(
        pixels, output, [Table.at(np.arange(n) * step + start, extent, padding) for n, step, start, extent in axes]
    )
    return output
