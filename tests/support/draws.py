"""Random calls with odd sizes and hostile coordinates, and what a peer says of them."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from math import inf, nan

import torch

LAYOUTS = ["contiguous", "channels_last", "reversed", "sliced"]
AROUND_VECTORS = [0, 1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 64, 65]


@dataclass
class Case:
    """The second input holds the coordinates. A peer would crash on some, and gets harmless ones in their place."""

    call: Callable
    peer: Callable
    inputs: list
    tamed: torch.Tensor
    is_nan: torch.Tensor  # which results must be NaN
    is_unknown: torch.Tensor  # which the peer cannot tell, because taming changes them
    has_peer_gradient: bool = True
    rounds_operands: bool = False  # of a matrix product in 16 bits


def spoil(draw, coordinates):
    hostile = torch.tensor([nan, inf, -inf, 1e30, -1e30, 1e-42, 0, -1, 1])[torch.randint(9, coordinates.shape)]
    return torch.where(torch.rand(coordinates.shape) < draw.choice([0, 0.03, 0.3]), hostile, coordinates.float())


def far_away(coordinates):
    return coordinates.nan_to_num(0).clamp(-100, 100)


def maps(draw, channels, rank=2, smallest=1):
    extent = [draw.choice([1, 2, 3, 5, 16, 19]) + smallest - 1 for _ in range(rank)]
    return torch.randn(draw.randint(1, 2), channels, *extent)


def seeded(count):
    for seed in range(count):
        print("seed", seed)  # pytest shows it if the test fails
        torch.manual_seed(seed)
        yield random.Random(seed)


def assert_rounded(actual, expected):
    """Each element is right to its own type's rounding, plus the error of the sums that were taken in at least float32.
    That error follows the largest element."""
    for got, want in zip(actual, expected, strict=True):
        largest = max(float(want.nan_to_num(0, 0, 0).abs().max()) if want.numel() else 0, 1)
        of_sums = 1e-13 if got.dtype == want.dtype == torch.float64 else 2e-5
        rounding = torch.finfo(got.dtype).eps
        torch.testing.assert_close(got.to(want), want, rtol=rounding, atol=of_sums * largest, equal_nan=True)
