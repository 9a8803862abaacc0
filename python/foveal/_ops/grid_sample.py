"""Reading an image or a volume at given points."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from foveal._front import public
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._sampling import mode_numbers, read_each_entry, samples_to_onnx
from foveal._samples import SAMPLES, Sample
from foveal._vmap import MappedCall, register_vmap


@public()
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """Interpolates an image or a volume at the points of a grid, as ``torch.nn.functional.grid_sample`` does.

    Differentiable to any order in ``input`` and ``grid``.

    Args:
        input: (N, C, H, W), or (N, C, D, H, W). One image may serve any number of grids. It may be uint8, and in
            nearest mode of any integer type or bool.
        grid: (N, H', W', 2), or (N, D', H', W', 3). A point is (x, y) or (x, y, z), and the input spans -1 to 1.
        mode: ``"bilinear"``, ``"nearest"`` or ``"bicubic"``, for volumes too.
        padding_mode: What lies beyond the input: ``"zeros"``, its ``"border"`` or its ``"reflection"``.
        align_corners: Whether -1 and 1 are the centres of the outer pixels. By default they are their outer edges.

    Returns:
        (N, C, H', W') or (N, C, D', H', W'), in the type and memory format of ``input``.

    Example:
        >>> image, centre = torch.tensor([[[[0.0, 1], [2, 3]]]]), torch.zeros(1, 1, 1, 2)
        >>> foveal.grid_sample(image, centre)
        tensor([[[[1.5000]]]])
    """
    interpolation, padding = mode_numbers("grid_sample", mode, padding_mode)
    return torch.ops.foveal.grid_sample(
        input, grid, interpolation, padding, align_corners is not None and align_corners
    )


def _batched(call: MappedCall) -> Any:
    # A shared input is read at more points, and is not repeated. Its gradient, though, is one for each entry.
    if not call.is_mapped("input") and not call.values.get("output_mask", [False])[0]:
        for name, axis in (("grid", 1), ("grad", 2), ("directions", 2)):
            call.fold(name, axis)
        return (None, call.unfold(call.run()[1], 1)) if "grad" in call.values else call.unfold(call.run(), 2)
    return read_each_entry(call, "grid")


@onnx_mapping("grid_sample")
def _to_onnx(g: Graph, input: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    return samples_to_onnx(g, input, g.cast(grid, g.compute_type(input)), mode, padding, align_corners)


def _sample_inputs(rank: int, channels: int, side: int) -> list[Tensor]:
    shape = [2, channels, *[side] * rank]
    turn = torch.eye(rank, rank + 1) + 0.2 * torch.rand(2, rank, rank + 1)
    return [torch.rand(shape), nn.functional.affine_grid(turn, shape, align_corners=False)]


def _add_sample(label: str, mode: str, padding: str, inputs: Callable[[int], list[Tensor]]) -> None:
    peer = nn.functional.grid_sample
    SAMPLES.append(Sample(grid_sample, lambda sample, *x: sample(*x, mode, padding, False), inputs, peer, label))


register_vmap(_batched, "grid_sample", "grid_sample_backward")
_add_sample("of features", "bilinear", "zeros", lambda scale: _sample_inputs(2, 8 * scale, 24 * scale))
_add_sample("of photos", "bicubic", "reflection", lambda scale: _sample_inputs(2, 3, 20 * scale + 8 * scale**2))
_add_sample("of volumes", "bilinear", "border", lambda scale: _sample_inputs(3, 2, 12 * scale))
