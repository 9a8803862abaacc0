import random

import torch
from workloads import Inputs, Suite, Workload, log_uniform, with_backward


def convolution(name: str, shape: tuple[int, ...], filters: int, groups: int = 1) -> Workload:
    def inputs() -> Inputs:
        weight = torch.randn(filters, shape[1] // groups, 3, 3, 3) / (5 * shape[1] ** 0.5)
        return torch.randn(shape), torch.randn(shape[0], 81, *shape[2:]), weight

    return Workload(f"deform_conv3d/{name}", inputs, lambda lib, *x: lib.deform_conv3d(*x, padding=1), features=(0, 2))


def random_call(draw: random.Random) -> Workload:
    shape, filters = (1, log_uniform(draw, 1, 64), *[log_uniform(draw, 3, 20)] * 3), log_uniform(draw, 1, 64)
    return convolution(f"{'x'.join(map(str, shape))}-to-{filters}", shape, filters).trained(0, 1, 2)


SUITE = Suite(
    with_backward([convolution("encoder", (1, 32, 24, 32, 32), 32)], 0, 1, 2),
    with_backward(
        [convolution("first-layer", (1, 1, 24, 32, 32), 16), convolution("depthwise", (1, 32, 12, 16, 16), 32, 32)],
        0,
        1,
        2,
    ),
    random_call,
)
