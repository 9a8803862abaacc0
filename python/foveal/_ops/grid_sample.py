"""Grid sampling of images and volumes."""

from typing import Any

import torch
from torch import Tensor

from foveal._front import public
from foveal._ops._sampling import BICUBIC, mode_enums, vmap_as_batch
from foveal._rules import GRID_SAMPLERS, BatchedCall, Policy, policies, register_vmap


@public()
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """Interpolates an image or a volume at the points of a grid, as ``torch.nn.functional.grid_sample`` does.

    Differentiable to any order in ``input`` and ``grid``.

    Args:
        input: (N, C, H, W), or (N, C, D, H, W). One image may serve any number of grids. It may be uint8, int16 or
            uint16, and in the nearest and label modes of any integer type or bool.
        grid: (N, H', W', 2), or (N, D', H', W', 3). A point is (x, y) or (x, y, z), and the input spans -1 to 1.
        mode: ``"bilinear"``, ``"nearest"`` or ``"bicubic"``, for volumes too, or :func:`warp`'s ``"label"`` or
            ``"spline"``.
        padding_mode: What lies beyond the input: ``"zeros"``, its ``"border"``, its ``"reflection"``, its
            ``"mirror"`` image about the outer pixels' centres, or with ``"circular"`` the input itself again.
        align_corners: Whether -1 and 1 are the centres of the outer pixels. By default they are their outer edges.

    Returns:
        (N, C, H', W') or (N, C, D', H', W'), in the type and memory format of ``input``.

    Example:
        >>> image, centre = torch.tensor([[[[0.0, 1], [2, 3]]]]), torch.zeros(1, 1, 1, 2)
        >>> foveal.grid_sample(image, centre)
        tensor([[[[1.5000]]]])
    """
    interpolation, padding = mode_enums("grid_sample", mode, padding_mode)
    return torch.ops.foveal.grid_sample(
        input, grid, interpolation, padding, align_corners is not None and align_corners
    )


def _vmap_rule(call: BatchedCall) -> Any:
    # Folding into the grid avoids repeating an unbatched input, but cannot give an input gradient for each entry.
    if not call.is_batched("input") and not call.args.get("output_mask", [False])[0]:
        for name, axis in (("grid", 1), ("grad", 2), ("directions", 2)):
            call.fold(name, axis)
        return (None, call.unfold(call.run()[1], 1)) if "grad" in call.args else call.unfold(call.run(), 2)
    return vmap_as_batch(call, "grid")


register_vmap(_vmap_rule, "grid_sample", "grid_sample_backward")
policies["grid_sample"] = Policy(lambda mode, _: mode == BICUBIC, "interpolation_mode", GRID_SAMPLERS)
