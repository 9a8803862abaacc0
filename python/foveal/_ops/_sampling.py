"""Shared by the sampling operators, which read a feature map at points."""

from typing import Any

import torch
from torch.autograd.forward_ad import unpack_dual

from foveal._front import ArgumentError
from foveal._rules import BatchedCall
from foveal._trees import tree_leaves, tree_map

BILINEAR, NEAREST, BICUBIC, LABEL, SPLINE = range(5)  # the values of interpolation_mode
ZEROS, BORDER, REFLECTION, CIRCULAR, MIRROR = range(5)  # and those of padding_mode


def _enum_value(operator: str, name: str, value: str, choices: list[str]) -> int:
    if value not in choices:
        raise ArgumentError(f"{operator}: {name} must be one of {choices}, but is '{value}'")
    return choices.index(value)


def mode_enums(operator: str, mode: str, padding_mode: str) -> tuple[int, int]:
    """Returns the schema's (interpolation_mode, padding_mode)."""
    if mode == "bilinear" and padding_mode == "zeros":
        return 0, 0
    return (
        _enum_value(operator, "mode", mode, ["bilinear", "nearest", "bicubic", "label", "spline"]),
        _enum_value(operator, "padding_mode", padding_mode, ["zeros", "border", "reflection", "circular", "mirror"]),
    )


def fill_values(operator: str, fill: int | float | list[int] | list[float]) -> list[float] | None:
    if isinstance(fill, (int, float)):
        return None if fill == 0 else [float(fill)]
    if not torch.jit.is_scripting():
        return _fill_as_list(operator, fill)
    if torch.jit.isinstance(fill, list[int]):
        return [float(value) for value in fill]
    return fill  # type: ignore[return-value]


@torch.jit.unused
def _fill_as_list(operator: str, fill: Any) -> list[float]:
    """Converts any sequence, array or tensor. Not scriptable."""
    for value in tree_leaves(fill):
        if isinstance(value, torch.Tensor) and (value.requires_grad or unpack_dual(value).tangent is not None):
            raise ArgumentError(f"{operator}: fill must be a constant, but has a gradient or a tangent")
    return list(fill) if isinstance(fill, (list, tuple)) else torch.as_tensor(fill).double().flatten().tolist()


def vmap_as_batch(call: BatchedCall, coordinates: str) -> Any:
    """Folds the vmap dimension into the batch. A single image may be broadcast against a batch of `coordinates`."""
    images, grids = (call.batch_first(name).size(1) for name in ("input", coordinates))
    call.broadcast("input", 0, grids)
    for name, axis in (("input", 0), (coordinates, 0), ("grad", 0), ("directions", 1)):
        call.fold(name, axis)
    results = tree_map(call.unfold, call.run())
    if "grad" in call.args and results[0] is not None and images != grids:
        return results[0].sum(1, keepdim=True), results[1]
    return results
