"""What each operator's sample.py is made of: the Sample record, and random inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sample:
    function: Callable[..., Any]
    call: Callable[..., Tensor]  # call(function or definition, *inputs)
    inputs: Callable[[int], list[Tensor]]  # random inputs, at a scale from 1 (small) to 8 (as in a model)
    definition: Callable[..., Any]  # the reference in plain PyTorch; also the timing baseline if torchvision has none
    label: str = ""  # names a variant that torchvision lacks

    @property
    def name(self) -> str:
        return f"{self.function.__name__} {self.label}".strip()


def random_boxes(count: int, side: int) -> Tensor:
    corners = torch.rand(count, 2) * side * 0.8
    return torch.cat([corners, corners + 1 + torch.rand(count, 2) * side * 0.2], dim=1)


def random_rotated_boxes(count: int, side: int) -> Tensor:
    return torch.rand(count, 5) * torch.tensor([side, side, side / 4, side / 8, 360]) + torch.tensor([0, 0, 1, 1, 0])


def frames_and_flow(scale: int) -> list[Tensor]:
    side = 16 * scale + 4 * scale**2
    flow = torch.nn.functional.interpolate(4 * torch.randn(2, 2, 4, 4), (side, side), mode="bilinear")
    return [torch.rand(2, 4, side, side), flow]
