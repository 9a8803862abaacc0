"""NumPy's arrays as tensors, without copies where that is possible."""

import math
import sys
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from foveal._accelerate.adapters._guards import is_tracked, require_no_autocast
from foveal._accelerate.patches import require

Array = Any


class _NumPy:
    """foveal does not need NumPy, but each library whose adapter uses it has imported it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.modules["numpy"], name)


np: Any = _NumPy()


def is_shareable(array: Array) -> bool:
    has_usual_strides = all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    return has_usual_strides and array.dtype.isnative and array.flags.aligned


def as_tensor(array: Array) -> Tensor:
    """It shares the memory if the array is shareable. The caller must not write to one that is read-only."""
    if not is_shareable(array):
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    if not array.flags.writeable:  # for which torch would warn
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    return torch.from_numpy(array)


def require_constant_on_cpu(pixels: Any) -> None:
    require(type(pixels) in (Tensor, torch.nn.Parameter) and pixels.is_cpu, "not a plain CPU tensor")
    require(not is_tracked(pixels), "pixels with a derivative")
    require_no_autocast(pixels)


def require_finite_pixels(pixels: Tensor) -> None:
    """Whether a NaN spreads through a weight of zero is an accident of each implementation."""
    if pixels.is_floating_point():
        totals = [pixels.sum()] if pixels.element_size() > 2 else [pixels.amin(), pixels.amax()]
        require(all(map(math.isfinite, totals)), "pixels that are not finite")
