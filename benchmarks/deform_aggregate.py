import random

import torch
from workloads import Inputs, Suite, Workload, log_uniform, with_backward


def aggregation(name: str, images: int, side: int, groups: int, depth: int = 16, size: int = 3) -> Workload:
    def inputs() -> Inputs:
        steps = images, side, side, groups, size * size
        return torch.randn(*steps[:3], groups * depth), 2 * torch.randn(*steps, 2), torch.rand(steps) / size

    return Workload(f"deform_aggregate/{name}", inputs, lambda lib, *x: lib.deform_aggregate(*x, size, 1, size // 2))


def random_call(draw: random.Random) -> Workload:
    sizes = (
        draw.choice([1, 2]),
        log_uniform(draw, 4, 64),
        draw.choice([1, 4, 10]),
        draw.choice([1, 5, 16, 32]),
        draw.choice([1, 3, 3, 5]),
    )
    return aggregation("x".join(map(str, sizes)), *sizes).trained(0, 1, 2)


SUITE = Suite(
    with_backward([aggregation("internimage", 4, 56, 4)], 0, 1, 2),
    with_backward([aggregation("last-stage", 4, 7, 32), aggregation("one-deep-group", 1, 56, 1, 256)], 0, 1, 2),
    random_call,
)
