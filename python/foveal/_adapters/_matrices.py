"""When a warp by a matrix gives what a grid made from that matrix gives."""

import math
from collections.abc import Sequence

import torch

from foveal._routing import require

_STEPS = 240  # to a pixel, so that the usual scales and shifts are whole numbers of them


def meets_fraction(matrix: Sequence[Sequence[float]], fraction: float) -> bool:
    """Whether a homogeneous matrix takes whole rows or columns of pixels to that fraction of a pixel.

    The nearest pixel changes at one half, and a slope at zero. A grid's rounding errors then decide for each pixel, and
    only the same grid can repeat them.
    """
    *rows, (*perspective, depth) = matrix
    if depth == 0 or any(abs(entry) > 1e-7 * abs(depth) for entry in perspective):
        return False
    for row in rows:
        *factors, shift = (_STEPS * entry / depth for entry in row)
        if all(math.isfinite(x) and abs(x - round(x)) < 1e-3 for x in factors) and math.isfinite(shift):
            period = math.gcd(_STEPS, *map(round, factors))
            if abs(math.remainder(shift - _STEPS * fraction, period)) < 0.1:
                return True
    return False


def require_no_ties(matrix: Sequence[Sequence[float]]) -> None:
    require(not meets_fraction(matrix, 0.5), "nearest mode, with points halfway between pixels")


def require_no_autocast() -> None:
    require(not torch.is_autocast_enabled("cpu"), "autocast")
