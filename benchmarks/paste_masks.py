import random
from typing import Any

import torch
from inputs import PHOTO, boxes
from torch import Tensor
from workloads import Inputs, Suite, Workload, log_uniform


def pasting(name: str, count: int, threshold: float | None, image: tuple[int, int] = PHOTO) -> Workload:
    def inputs() -> Inputs:
        return torch.rand(count, 28, 28), boxes(count, image[0] / 40, image[0] * 0.6, image)

    def call(lib: Any, masks: Tensor, corners: Tensor) -> Tensor:
        return lib.paste_masks(masks, corners, image, threshold)

    return Workload(f"paste_masks/{name}", inputs, call)


def random_call(draw: random.Random) -> Workload:
    count, side = log_uniform(draw, 1, 20), log_uniform(draw, 40, 400)
    return pasting(f"{count}-in-{side}x{side}", count, None, (side, side)).trained(0, 1)


SUITE = Suite(
    [pasting("bool", 100, 0.5), pasting("soft", 100, None)],
    [pasting("one-mask", 1, 0.5), pasting("thumbnails", 200, None, (56, 56))],
    random_call,
)
