import random

import torch
from inputs import boxes, turned
from workloads import CHANNELS, Inputs, Series, Suite, Workload, in_any_form, log_uniform


def crops(
    name: str, shape: tuple[int, ...], count: int, sides: tuple[float, float], size: tuple[int, int], ratio: int = 2
) -> Workload:
    def inputs() -> Inputs:
        rotated = turned(boxes(count, *sides, (shape[2], shape[3])), torch.rand(count) * 360)
        return torch.randn(shape), torch.cat([torch.randint(shape[0], (count, 1)), rotated], 1)

    return Workload(
        f"roi_align_rotated/{name}", inputs, lambda lib, x, r: lib.roi_align_rotated(x, r, size, 1.0, ratio)
    )


def random_call(draw: random.Random) -> Workload:
    channels, count, side = log_uniform(draw, 1, 256), log_uniform(draw, 1, 200), log_uniform(draw, 16, 128)
    row = crops(f"{count}-on-{channels}x{side}x{side}", (2, channels, side, side), count, (4, side / 2), (7, 7))
    return in_any_form(draw, row).trained(0)


box_head = crops("box-head", (1, 256, 200, 304), 1000, (4, 28), (7, 7))
SUITE = Suite(
    [box_head, box_head.trained(0)],
    [
        crops("text-lines", (1, 3, 720, 1280), 30, (60, 300), (32, 128), 1),
        crops("one-box", (1, 256, 200, 304), 1, (4, 28), (7, 7)),
        crops("adaptive", (1, 64, 50, 76), 100, (2, 32), (7, 7), -1),
        box_head.trained(1),
    ],
    random_call,
    [Series(lambda n: crops("channels", (1, n, 64, 64), 100, (4, 28), (7, 7)), CHANNELS)],
)
