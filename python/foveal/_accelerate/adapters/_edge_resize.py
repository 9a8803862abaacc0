"""scikit-image's resize with mode="edge" and no antialiasing, by which nnU-Net and batchgenerators resample."""

from collections.abc import Sequence
from typing import Any

from foveal._accelerate.adapters._arrays import Array, np
from foveal._accelerate.adapters._tables import SPLINE_MARGIN, Table
from foveal._accelerate.patches import require
from foveal._ops._sampling import BORDER


def checked_size(size: Any, extents: Sequence[int]) -> list[int]:
    is_whole = all(isinstance(own, (int, np.integer)) and own > 0 for own in size)
    require(is_whole and len(size) == len(extents) and len(size) in (2, 3) and min(extents) > 0, "unusual shapes")
    return [int(own) for own in size]


def _positions(extent: int, size: int) -> Array:
    return (np.arange(size) + 0.5) * (extent / size) - 0.5


def nearest_pixels(extent: int, size: int) -> Array:
    return np.floor(_positions(extent, size) + 0.5).clip(0, extent - 1).astype(np.int64)


def table_of(extent: int, size: int, order: int) -> Table:
    """At order 3 it reads coefficients with their margin, unless the axis keeps its size."""
    if order == 0 or extent == size:
        return Table.picking(nearest_pixels(extent, size))
    margin = SPLINE_MARGIN if order == 3 else 0
    return Table.at(_positions(extent, size) + margin, extent + 2 * margin, BORDER, order == 3)
