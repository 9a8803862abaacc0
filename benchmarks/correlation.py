import random

import torch
from inputs import smooth_field
from workloads import CHANNELS, Inputs, Series, Suite, Workload, in_any_form, log_uniform, with_backward

from foveal._plain import own_places


def search(name: str, shape: tuple[int, ...], radius: int, dilation: int = 1, pixels: float | None = None) -> Workload:
    """With `pixels`, around a flow of about that many."""

    def inputs() -> Inputs:
        first, second = torch.randn(2, *shape)
        if pixels is None:
            return first, second
        return first, second, own_places(shape[2:], first) + smooth_field(shape[0], shape[2:], pixels)

    return Workload(
        f"correlation/{name}",
        inputs,
        lambda lib, first, second, centres=None: lib.correlation(first, second, radius, centres, dilation),
        features=(0, 1),
    )


def random_call(draw: random.Random) -> Workload:
    shape = draw.choice([1, 4]), log_uniform(draw, 1, 256), log_uniform(draw, 4, 48), log_uniform(draw, 4, 64)
    radius, dilation, pixels = draw.choice([0, 1, 3, 4]), draw.choice([1, 1, 2]), draw.choice([None, None, 2, 20])
    name = f"{'x'.join(map(str, shape))}-radius-{radius}-dilation-{dilation}-flow-{pixels}"
    return in_any_form(draw, search(name, shape, radius, dilation, pixels)).trained(0, 1)


SUITE = Suite(
    [
        *with_backward([search("pwc-net", (1, 64, 96, 160), 4)], 0, 1),
        search("flownet", (1, 256, 48, 64), 10, 2),
        *with_backward([search("one-raft-lookup", (1, 256, 55, 128), 4, pixels=2)], 0, 1),
    ],
    with_backward(
        [
            search("one-channel", (1, 1, 96, 96), 4),
            search("coarsest-level", (4, 196, 6, 7), 4),
            search("scattered", (1, 64, 46, 62), 4, pixels=100),
            search("tiny-lookup", (1, 256, 8, 8), 4, pixels=1),
        ],
        0,
        1,
    ),
    random_call,
    [Series(lambda n: search("channels", (1, n, 46, 62), 4, pixels=2), CHANNELS)],
    [lambda n: search("area", (1, 128, 48 * n, 128), 4, pixels=2)],
)
