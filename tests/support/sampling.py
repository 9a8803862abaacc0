"""What the descriptions and the tests of the warps share."""

import math

import pytest
import torch

from support.descriptions import randn

MODES, PADDINGS = ["bilinear", "nearest", "bicubic"], ["zeros", "border", "reflection", "circular"]
each_mode, each_padding = pytest.mark.parametrize("mode", MODES), pytest.mark.parametrize("padding", PADDINGS)
each_picture_type = pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.int16, getattr(torch, "uint16", None)], ids=str
)
each_rank = pytest.mark.parametrize("rank", [2, 3])
POINT_ROUTES = [
    {"across channels": True, "tiles": True, "hardware gather": False, "own images": False, "cached packs": True},
    {"across channels": False, "tiles": False, "hardware gather": True},
]


def image(scale):
    return randn(2 + scale % 2, 2 + 4 * scale, 4 + 3 * scale, 5 + 4 * scale)


def volume(scale):
    return randn(2, 2 + scale, 2 + scale, 3 + scale, 3 + 2 * scale)


def flow_like(x, pixels=1.5):
    return pixels * torch.randn(len(x), x.dim() - 2, *x.shape[2:], dtype=x.dtype if x.is_floating_point() else None)


def near_identity(images, rank, rows=None, dtype=torch.float64):
    """With three rows for an image, a mild perspective."""
    spread = torch.full((rows or rank, rank + 1), 0.2, dtype=dtype)
    spread[:rank, rank], spread[rank:] = 1, 0.004
    return torch.eye(rows or rank, rank + 1, dtype=dtype) + spread * torch.randn(images, *spread.shape, dtype=dtype)


def turn(degrees, zoom, shift):
    cos, sin = math.cos(math.radians(degrees)) / zoom, math.sin(math.radians(degrees)) / zoom
    return torch.tensor([[cos, -sin, shift[0]], [sin, cos, shift[1]]])


def photo(*shape, dtype=torch.uint8):
    return torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1, shape).to(dtype)


def assert_rounds(actual, exact, dtype=torch.uint8):
    """`actual` is `exact`, rounded and saturated, to within what float32 loses of a coordinate."""
    limits = torch.iinfo(dtype)
    assert (actual.dtype, actual.shape) == (dtype, exact.shape)
    error = (actual.double() - exact.clamp(limits.min, limits.max)).abs().max()
    assert error <= (0.52 if dtype == torch.uint8 else 1.2)
