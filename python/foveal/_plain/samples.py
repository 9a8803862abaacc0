"""What the sample calls are made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import foveal


@dataclass(frozen=True)
class Sample:
    operator: str  # its name in foveal
    call: Callable[..., Tensor]  # call(function or definition, *inputs)
    inputs: Callable[[int], list[Tensor]]  # random inputs, at a scale from 1 (small) to 8 (as in a model)
    definition: Callable[..., Any]  # the reference in plain PyTorch; also the timing baseline if torchvision has none
    label: str = ""  # names a variant that torchvision lacks

    @property
    def function(self) -> Callable[..., Any]:
        return getattr(foveal, self.operator)

    @property
    def name(self) -> str:
        return f"{self.operator} {self.label}".strip()


def random_boxes(count: int, side: int) -> Tensor:
    corners = torch.rand(count, 2) * side * 0.8
    return torch.cat([corners, corners + 1 + torch.rand(count, 2) * side * 0.2], dim=1)


def random_rotated_boxes(count: int, side: int) -> Tensor:
    return torch.rand(count, 5) * torch.tensor([side, side, side / 4, side / 8, 360]) + torch.tensor([0, 0, 1, 1, 0])
