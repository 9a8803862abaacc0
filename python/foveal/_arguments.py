"""Turns the convenient forms of arguments into those that the operators take. All of it is valid TorchScript."""

from collections.abc import Sequence
from operator import index
from typing import Any

import torch
from torch import Tensor

# TorchScript knows this very name, and turns one number into a list of two for it.
_size_2_t = int | Sequence[int]


def _pair_of_any(operator: str, name: str, value: Any) -> tuple[int, int]:
    if not isinstance(value, int) and (isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0):
        return pair(operator, name, [index(number) for number in value])
    return value, value


def pair(operator: str, name: str, value: _size_2_t) -> tuple[int, int]:
    """(height, width), from one number or two."""
    if not torch.jit.is_scripting():  # noqa: SIM102, because TorchScript skips only a branch of its own
        if not isinstance(value, (list, tuple)):
            return _pair_of_any(operator, name, value)
    assert not isinstance(value, int)
    if len(value) != 2:
        raise RuntimeError(f"{operator}: {name} must be one number or two, but is {list(value)}")
    return value[0], value[1]


def join_boxes(operator: str, boxes: list[Tensor], features: Tensor) -> Tensor:
    """One (K, 5) tensor, from the (L, 4) boxes of each image."""
    if not torch.jit.is_tracing():  # where sizes are tensors, and comparing them warns
        if features.dim() > 0 and len(boxes) > features.size(0):
            raise RuntimeError(
                f"{operator}: boxes must hold at most one tensor for each of the {features.size(0)} images in the "
                f"batch, but holds {len(boxes)}"
            )
        for image, corners in enumerate(boxes):
            if corners.dim() != 2 or corners.size(1) != 4:
                raise RuntimeError(
                    f"{operator}: boxes[{image}] must have the shape (L, 4), but has {list(corners.shape)}"
                )
    if len(boxes) == 0:
        return features.new_zeros((0, 5))
    rows: list[Tensor] = []
    for image, corners in enumerate(boxes):
        # A 16-bit float cannot hold every batch index.
        wide = corners.to(torch.promote_types(corners.dtype, torch.float32))
        rows.append(torch.cat([torch.full_like(wide[:, :1], image), wide], dim=1))
    return rows[0] if len(rows) == 1 else torch.cat(rows)
