"""A sample call of each operator, for `foveal check`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sample:
    function: Callable[..., Any]
    call: Callable[..., Tensor]  # takes the function or its definition, and the inputs
    inputs: Callable[[int], list[Tensor]]  # random ones, for a scale of 1 (small) to 8 (as in a model)
    definition: Callable[..., Any]  # in plain PyTorch; what users would call instead, unless torchvision has a namesake
    label: str = ""  # for a variant, which torchvision lacks

    @property
    def name(self) -> str:
        return f"{self.function.__name__} {self.label}".strip()


SAMPLES: list[Sample] = []


def random_boxes(count: int, side: int) -> Tensor:
    corners = torch.rand(count, 2) * side * 0.8
    return torch.cat([corners, corners + 1 + torch.rand(count, 2) * side * 0.2], dim=1)


def random_rotated_boxes(count: int, side: int) -> Tensor:
    return torch.rand(count, 5) * torch.tensor([side, side, side / 4, side / 8, 360]) + torch.tensor([0, 0, 1, 1, 0])


def frames_and_flow(scale: int) -> list[Tensor]:
    side = 16 * scale + 4 * scale**2
    flow = torch.nn.functional.interpolate(4 * torch.randn(2, 2, 4, 4), (side, side), mode="bilinear")
    return [torch.rand(2, 4, side, side), flow]
