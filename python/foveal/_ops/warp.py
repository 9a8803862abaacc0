"""Affine and perspective warps."""

from typing import Any

import torch
from torch import Tensor

from foveal._arguments import _size_2_t, spatial_size
from foveal._front import public
from foveal._ops._sampling import fill_values, mode_enums
from foveal._rules import GRID_SAMPLERS, BatchedCall, Policy, always, policies, register_vmap
from foveal._trees import tree_map


def _as_matrix(numbers: Any, input: Tensor) -> Tensor:
    """By way of a list, because torch takes no array that is read-only, reversed or byte-swapped."""
    rows = numbers.tolist() if hasattr(numbers, "tolist") else numbers
    return torch.tensor(rows, dtype=torch.float64, device=input.device)


@public()
def warp(
    input: Tensor,
    matrix: Tensor,
    size: _size_2_t,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    fill: int | float | list[int] | list[float] = 0.0,
    antialias: bool = False,
) -> Tensor:
    """Warps an image or a volume by a matrix, without building a grid.

    Differentiable to any order in ``input`` and ``matrix``.

    Args:
        input: (N, C, H, W), (N, C, D, H, W), one picture as (C, H, W), or with three sizes one volume as (C, D, H, W).
            It may be uint8, int16 or uint16, and in the nearest and label modes of any integer type or bool.
        matrix: From output pixels to input pixels, with x first and whole numbers at pixel centres. It is (N, 2, 3),
            or (N, 3, 3) for a perspective, or (N, 3, 4) or an affine (N, 4, 4) for a volume. Without N it applies to
            all images. It may also be a NumPy array or a nested list.
        size: The result's (H, W) or (D, H, W), or one number for all.
        mode: ``"bilinear"``, ``"nearest"``, ``"bicubic"``, ``"label"`` or ``"spline"``. A label is the value whose
            bilinear taps weigh most together. The spline is SciPy's of order 3.
        padding_mode: What lies beyond the input: ``"zeros"``, its ``"border"``, its ``"reflection"`` about the edges,
            its ``"mirror"`` image about the outer pixels' centres, or with ``"circular"`` the input itself again.
        fill: The padding value for ``"zeros"``: a number, or one for each channel.
        antialias: Make each pixel the mean of samples that are spread over its square, so that a picture shrinks
            without aliasing. Along each axis they are at most one input pixel apart, and at most 64. Only the
            bilinear and bicubic modes take it.

    Returns:
        ``(N, C, *size)``, or ``(C, *size)`` for one picture or volume, in the type and memory format of ``input``.

    Example:
        >>> row = torch.tensor([[[[10, 20, 30]]]], dtype=torch.uint8)
        >>> foveal.warp(row, torch.tensor([[1.0, 0, 1], [0, 1, 0]]), (1, 3), fill=99)
        tensor([[[[20, 30, 99]]]], dtype=torch.uint8)
    """
    interpolation, padding = mode_enums("warp", mode, padding_mode)
    sizes = spatial_size("warp", input, size)
    if not torch.jit.is_scripting():  # noqa: SIM102, because TorchScript only skips a bare `if`
        if not isinstance(matrix, Tensor):
            matrix = _as_matrix(matrix, input)
    fills = fill_values("warp", fill)
    is_alone = input.dim() == len(sizes) + 1
    batch = input[None] if is_alone else input
    warped = torch.ops.foveal.warp(batch, matrix, sizes, interpolation, padding, fills, None, False, antialias)
    return warped[0] if is_alone else warped


def _vmap_rule(call: BatchedCall) -> Any:
    """Broadcasts the matrix to one for each image, and sums the gradient of a shared one."""
    images, shape = call.batch_first("input").size(1), call.batch_first("matrix").shape
    for name, axis in (("matrix", 0), ("directions", 1)):
        if call.args[name] is not None and len(shape) == 3:
            call.args[name], call.in_dims[name] = call.batch_first(name).unsqueeze(-3), 0
        call.broadcast(name, axis, images)
    for name, axis in (("input", 0), ("matrix", 0), ("grad", 0), ("directions", 1)):
        call.fold(name, axis)
    results = tree_map(call.unfold, call.run())
    if "grad" not in call.args or results[1] is None:
        return results
    return results[0], results[1].sum(1) if len(shape) == 3 else results[1].sum_to_size(shape)


register_vmap(_vmap_rule, "warp", "warp_backward")
policies["warp"] = Policy(always, relies_on=GRID_SAMPLERS)
