"""Converts the convenient forms of arguments to those that the operators take. All of it must stay scriptable."""

from collections.abc import Sequence
from operator import index
from typing import Any

import torch
from torch import Tensor

from foveal._backend import has_kernels, is_compiling
from foveal._front import ArgumentError

# TorchScript recognises this exact name, and broadcasts an int to a list of two for it.
_size_2_t = int | Sequence[int]


def _as_list(value: Any, count: int) -> list[int]:
    if not isinstance(value, int) and (isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0):
        return list(value) if torch.jit.is_tracing() else [index(number) for number in value]
    return [value] * count


def pair(operator: str, name: str, value: _size_2_t) -> tuple[int, int]:
    """(height, width), from one number or two."""
    if not torch.jit.is_scripting():  # noqa: SIM102, because TorchScript only skips a bare `if`
        if not isinstance(value, (list, tuple)):
            value = _as_list(value, 2)
    assert not isinstance(value, int)
    if len(value) != 2:
        raise ArgumentError(f"{operator}: {name} must be one number or two, but is {list(value)}")
    return value[0], value[1]


def triple(operator: str, name: str, value: _size_2_t) -> tuple[int, int, int]:
    """(depth, height, width), from one number or three."""
    if not torch.jit.is_scripting():  # noqa: SIM102, as above
        if not isinstance(value, (list, tuple)):
            value = _as_list(value, 3)
    assert not isinstance(value, int)
    if torch.jit.is_scripting() and len(value) == 2 and value[0] == value[1]:  # an int, broadcast by _size_2_t
        return value[0], value[0], value[0]
    if len(value) != 3:
        raise ArgumentError(f"{operator}: {name} must be one number or three for a volume, but is {list(value)}")
    return value[0], value[1], value[2]


def _is_triple(value: _size_2_t) -> bool:
    if not torch.jit.is_scripting():  # noqa: SIM102, as above
        if not isinstance(value, (list, tuple)):
            value = _as_list(value, 2)
    assert not isinstance(value, int)
    return len(value) == 3


def spatial_size(operator: str, input: Tensor, size: _size_2_t) -> list[int]:
    """Two sizes for pictures, or three for volumes. Three sizes make a 4-D input one volume."""
    if input.dim() == 5 or (input.dim() == 4 and _is_triple(size)):
        return list(triple(operator, "size", size))
    return list(pair(operator, "size", size))


def _is_eager(features: Tensor) -> bool:
    return not (is_compiling() or torch.jit.is_tracing()) and features.dim() > 0 and has_kernels(features)


def join_boxes(operator: str, boxes: list[Tensor], features: Tensor, width: int = 4) -> Tensor:
    """One (K, 1 + width) tensor, from the (L, width) boxes of each image."""
    if not torch.jit.is_scripting():  # noqa: SIM102, as above
        if type(boxes) in (list, tuple) and _is_eager(features) and len(boxes) <= features.size(0):
            rois = torch.ops.foveal._try_joining(boxes, width)  # one launch, where no derivative is needed
            if rois is not None:
                return rois
    if not torch.jit.is_tracing():  # traced sizes are tensors, and comparing them warns
        if features.dim() > 0 and len(boxes) > features.size(0):
            raise ArgumentError(
                f"{operator}: boxes must hold at most one tensor for each of the {features.size(0)} images in the "
                f"batch, but holds {len(boxes)}"
            )
        for image, corners in enumerate(boxes):
            if corners.dim() != 2 or corners.size(1) != width:
                raise ArgumentError(
                    f"{operator}: boxes[{image}] must have the shape (L, {width}), but has {list(corners.shape)}"
                )
    if len(boxes) == 0:
        return features.new_zeros((0, 1 + width))
    rows: list[Tensor] = []
    for image, corners in enumerate(boxes):
        # A 16-bit float cannot hold every batch index.
        wide = corners.to(torch.promote_types(corners.dtype, torch.float32))
        rows.append(torch.cat([torch.full_like(wide[:, :1], image), wide], dim=1))
    return rows[0] if len(rows) == 1 else torch.cat(rows)
