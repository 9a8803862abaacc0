import random
from typing import Any

import torch
from inputs import PHOTO, boxes
from torch import Tensor
from workloads import Inputs, Suite, Workload, in_all_forms, in_any_form, log_uniform, with_backward


def pyramid(name: str, count: int, size: int, channels: int = 256, image: tuple[int, int] = PHOTO) -> Workload:
    def inputs() -> Inputs:
        levels = [torch.randn(1, channels, image[0] // stride, image[1] // stride) for stride in (4, 8, 16, 32)]
        return (*levels, boxes(count, 24, 600, image))

    def call(lib: Any, *tensors: Tensor) -> Tensor:
        pool = lib.MultiScaleRoIAlign(list("0123"), size, 2)
        return pool(dict(zip("0123", tensors[:4], strict=True)), [tensors[4]], [image])

    return Workload(f"multi_scale_roi_align/{name}", inputs, call, features=(0, 1, 2, 3))


def random_call(draw: random.Random) -> Workload:
    count, channels, side = log_uniform(draw, 1, 300), log_uniform(draw, 1, 128), 32 * draw.randint(2, 16)
    return in_any_form(
        draw, pyramid(f"{channels}x{side}x{side}-{count}-boxes", count, 7, channels, (side, side))
    ).trained(0)


box_head = pyramid("box-head", 1000, 7)
SUITE = Suite(
    with_backward([box_head], 0, 1, 2, 3),
    with_backward([*in_all_forms(pyramid("usual", 100, 7, 50, (256, 320))), pyramid("one-box", 1, 7, 17)], 0),
    random_call,
    tenfold=[lambda n: pyramid("boxes", 1000 * n, 7).trained(0, 1, 2, 3)],
)
