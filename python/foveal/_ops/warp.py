"""Affine and perspective warps."""

import functools
from typing import Any

import torch
from torch import Tensor

from foveal import _sampling_definitions
from foveal._arguments import _size_2_t, pair, triple
from foveal._front import public
from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._sampling import fill_values, mode_numbers, own_places, points_to_onnx
from foveal._samples import SAMPLES, Sample
from foveal._trees import tree_map
from foveal._vmap import MappedCall, register_vmap


@public()
def warp(
    input: Tensor,
    matrix: Tensor,
    size: _size_2_t,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    fill: int | float | list[int] | list[float] = 0.0,
) -> Tensor:
    """Warps an image or a volume by a matrix, without building a grid.

    Differentiable to any order in ``input`` and ``matrix``.

    Args:
        input: (N, C, H, W), or (N, C, D, H, W). It may be uint8, and in nearest mode of any integer type or bool.
        matrix: From output pixels to input pixels, with x first and whole numbers at pixel centres. It is (N, 2, 3),
            or (N, 3, 3) for a perspective, or (N, 3, 4) for a volume. Without N it serves all images.
        size: The result's (H, W) or (D, H, W), or one number for all.
        mode: ``"bilinear"``, ``"nearest"`` or ``"bicubic"``.
        padding_mode: What lies beyond the input: ``"zeros"``, its ``"border"`` or its ``"reflection"``.
        fill: What stands in place of those zeros: a number, or one for each channel.

    Returns:
        ``(N, C, *size)``, in the type and memory format of ``input``.

    Example:
        >>> row = torch.tensor([[[[10, 20, 30]]]], dtype=torch.uint8)
        >>> foveal.warp(row, torch.tensor([[1.0, 0, 1], [0, 1, 0]]), (1, 3), fill=99)
        tensor([[[[20, 30, 99]]]], dtype=torch.uint8)
    """
    interpolation, padding = mode_numbers("warp", mode, padding_mode)
    sizes = list(triple("warp", "size", size)) if input.dim() == 5 else list(pair("warp", "size", size))
    return torch.ops.foveal.warp(input, matrix, sizes, interpolation, padding, fill_values(fill))


def _batched(call: MappedCall) -> Any:
    """Each image gets a matrix of its own, and the gradients of a shared one are summed."""
    images, shape = call.leading("input").size(1), call.leading("matrix").shape
    for name, axis in (("matrix", 0), ("directions", 1)):
        if call.values[name] is not None and len(shape) == 3:
            call.values[name], call.dims[name] = call.leading(name).unsqueeze(-3), 0
        call.broadcast(name, axis, images)
    for name, axis in (("input", 0), ("matrix", 0), ("grad", 0), ("directions", 1)):
        call.fold(name, axis)
    results = tree_map(call.unfold, call.run())
    if "grad" not in call.values or results[1] is None:
        return results
    return results[0], results[1].sum(1) if len(shape) == 3 else results[1].sum_to_size(shape)


def _near_one(m: Arithmetic, matrices: Value) -> Value:
    """Divides each matrix by its largest entry, if that is of an unusual scale."""
    largest = functools.reduce(m.maximum, map(m.abs, m.columns(m.g.reshape(matrices, -1, 1, 1, 9), 9)))
    return (
        m.term(matrices) / m.where((largest > 1e-6) & (m.constant(1e9) > largest), 1, m.where(largest > 0, largest, 1))
    ).value


@onnx_mapping("warp", dynamic=("size",))
def _to_onnx(
    g: Graph, input: Value, matrix: Value, size: list[Value], mode: int, padding: int, fill: list[float] | None
) -> Value:
    m, rank, rows = Arithmetic(g, g.compute_type(input)), len(size), g.sizes(matrix)[-2]
    if rows is None:
        raise g.refuse("the matrix's number of rows must be fixed, but is dynamic")
    each = g.Expand(matrix, g.shape(g.size(input, 0), 1, 1))
    if rows > rank:  # any multiple is the same perspective, but not every one fits the compute type
        each = _near_one(Arithmetic(g, g.compute_type(matrix)), each)
    entries = m.columns(g.reshape(each, -1, *[1] * rank, rows * (rank + 1)), rows * (rank + 1))
    places, points = own_places(m, size), []
    for row in range(rows):
        *factors, shift = entries[row * (rank + 1) : (row + 1) * (rank + 1)]
        points.append(sum((factor * place for factor, place in zip(factors, places, strict=True)), shift))
    if rows > rank:  # the horizon lies far off the map
        depth = points.pop()
        points = [m.where(m.abs(depth) > 0, m.clamp(point / depth, -1e7, 1e7), 1e7) for point in points]
    return points_to_onnx(m, input, points, mode, padding, fill)


def _sample_inputs(scale: int) -> list[Tensor]:
    side = 20 * scale + 8 * scale**2
    return [
        torch.rand(2, 3, side, side),
        torch.eye(3) + torch.rand(2, 3, 3) * torch.tensor([[0.2], [0.2], [0.1 / side]]),
    ]


register_vmap(_batched, "warp", "warp_backward")
SAMPLES.append(
    Sample(
        warp, lambda turn, x, matrix: turn(x, matrix, tuple(x.shape[2:])), _sample_inputs, _sampling_definitions.warp
    )
)
