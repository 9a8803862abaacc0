"""The random field of torchvision's ElasticTransform. Its Gaussian blur is separable, and takes nearly all its time."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from foveal._accelerate.patches import Function, require
from foveal._accelerate.report import TOO_SMALL

_V1, _V2 = "torchvision.transforms.transforms", "torchvision.transforms.v2._geometry"
_ROWS_AT_ONCE = 32


def _blur_columns(plane: Tensor, reach: int, sigma: float) -> Tensor:
    """With reflected edges, as products of a banded matrix with blocks of rows."""
    rows, span = len(plane), _ROWS_AT_ONCE + 2 * reach
    steps = torch.arange(span, dtype=plane.dtype) - torch.arange(reach, reach + _ROWS_AT_ONCE)[:, None]
    band = (-0.5 * (steps / sigma) ** 2).masked_fill(steps.abs() > reach, -torch.inf).softmax(1)
    places = torch.arange(-reach, rows + -rows % _ROWS_AT_ONCE + reach).abs()
    padded = plane.index_select(0, (rows - 1 - (places - rows + 1).abs()).clamp(min=0))
    return torch.bmm(band.expand(-(-rows // _ROWS_AT_ONCE), -1, -1), padded.unfold(0, span, _ROWS_AT_ONCE).mT).flatten(
        0, 1
    )[:rows]


def _displacement(alpha: list[float], sigma: list[float], size: Sequence[int]) -> Tensor:
    """It refuses only before it draws, so that the original still gets the same random numbers."""
    require(len(alpha) == len(sigma) == len(size) == 2 and min(sigma) > 0, "no blur along an axis")
    require(torch.get_default_dtype() == torch.float32 and torch.empty(0).is_cpu, "another default type or device")
    require(not torch.is_autocast_enabled("cpu"), "autocast")
    reaches = [int(8 * own + 1) // 2 for own in sigma]
    require(max(reaches) < min(size), "a blur that is wider than the picture")
    require(min(reaches) >= 6 and size[0] * size[1] * min(reaches) ** 2 >= 500_000, TOO_SMALL)
    fields = torch.empty(1, 2, *size)
    for axis, reach in enumerate(reaches):
        # In float64, so that no setting lowers the products' precision.
        noise = (torch.rand(*size) * 2 - 1).double()
        across = _blur_columns(noise.T.contiguous(), reach, sigma[0]).T.contiguous()
        fields[0, axis] = _blur_columns(across, reach, sigma[1]) * (alpha[axis] / size[1 - axis])
    return fields.permute(0, 2, 3, 1)


def _make_params(self: Any, flat_inputs: list[Any]) -> dict[str, Tensor]:
    geometry = sys.modules[_V2]
    require(type(self)._call_kernel is geometry.Transform._call_kernel, "_call_kernel has been overridden")
    return {"displacement": _displacement(self.alpha, self.sigma, geometry.query_size(flat_inputs))}


class _OfSizesAlone(Function):
    """The field depends only on the pictures' size, so they may be of any kind and on any device."""

    def refusal(self, arguments: tuple[Any, ...]) -> str:
        return ""


PATCHES = [
    _OfSizesAlone(_V1, "ElasticTransform.get_params", "flow_warp", _displacement),
    _OfSizesAlone(
        _V2,
        "ElasticTransform.make_params",
        "flow_warp",
        _make_params,
        relies_on=[("torchvision.transforms.v2.functional._misc", "gaussian_blur_image")],
    ),
]
