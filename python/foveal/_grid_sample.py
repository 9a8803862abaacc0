"""Reading an image or a volume at given points."""

import torch
from torch import Tensor

from foveal._library import require


def _number_of(name: str, value: str, choices: list[str]) -> int:
    if value not in choices:
        raise ValueError(f"grid_sample: {name} must be one of {choices}, but is '{value}'")
    return choices.index(value)


def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """Interpolates an image or a volume at the points of a grid, as ``torch.nn.functional.grid_sample`` does.

    Differentiable to any order in ``input`` and ``grid``.

    Args:
        input: (N, C, H, W), or (N, C, D, H, W).
        grid: (N, H', W', 2), or (N, D', H', W', 3). A point is (x, y) or (x, y, z), and the input spans -1 to 1.
        mode: ``"bilinear"``, ``"nearest"`` or ``"bicubic"``, for volumes too.
        padding_mode: What lies beyond the input: ``"zeros"``, its ``"border"`` or its ``"reflection"``.
        align_corners: Whether -1 and 1 are the centres of the outer pixels. By default they are their outer edges.

    Returns:
        (N, C, H', W') or (N, C, D', H', W'), in the type and memory format of ``input``.
    """
    require()
    interpolation = _number_of("mode", mode, ["bilinear", "nearest", "bicubic"])
    padding = _number_of("padding_mode", padding_mode, ["zeros", "border", "reflection"])
    return torch.ops.foveal.grid_sample(
        input, grid, interpolation, padding, align_corners is not None and align_corners
    )
