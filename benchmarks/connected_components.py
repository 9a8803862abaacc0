import random

import torch
from torch.nn import functional
from workloads import Inputs, Suite, Workload, log_uniform


def blobs(name: str, shape: tuple[int, ...], grain: int = 16) -> Workload:
    """Regions that are about `grain` pixels wide."""

    def inputs() -> Inputs:
        coarse = torch.randn(shape[0], 1, *[side // grain + 1 for side in shape[1:]])
        return (
            functional.interpolate(coarse, shape[1:], mode="bilinear" if len(shape) == 3 else "trilinear")[:, 0] > 0.5,
        )

    return Workload(f"connected_components/{name}", inputs, lambda lib, masks: lib.connected_components(masks)[1])


def random_call(draw: random.Random) -> Workload:
    rank = draw.choice([2, 2, 3])
    shape = draw.choice([1, 4]), *[round(log_uniform(draw, 400, 1_000_000) ** (1 / rank))] * rank
    grain = draw.choice([1, 4, 16])
    return blobs(f"{'x'.join(map(str, shape))}-grain-{grain}", shape, grain)


SUITE = Suite(
    [blobs("masks", (8, 1024, 1024)), blobs("scan", (1, 160, 256, 256))],
    [blobs("noise", (1, 1024, 1024), 1), blobs("mask-heads", (100, 28, 28), 8)],
    random_call,
    tenfold=[lambda n: blobs("area", (1, 400 * n, 1000), 2)],
)
