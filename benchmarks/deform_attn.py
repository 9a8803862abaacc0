import random

import torch
from workloads import COUNTS, Inputs, Series, Suite, Workload, in_all_forms, log_uniform, with_backward

LEVELS = [(32, 40), (16, 20), (8, 10)]
ENCODER_LEVELS = [(50, 76), (25, 38), (13, 19), (7, 10)]


def attention(name: str, queries: int, levels: list[tuple[int, int]], heads: int = 8, depth: int = 32) -> Workload:
    def inputs() -> Inputs:
        shapes, samples = torch.tensor(levels), (1, queries, heads, len(levels), 4)
        areas = shapes.prod(1)
        locations = torch.rand(1, queries, 1, 1, 1, 2) + 3 * torch.randn(*samples, 2) / shapes.flip(1)[:, None]
        weights = torch.randn(samples).flatten(3).softmax(-1).view(samples)
        return torch.randn(1, int(areas.sum()), heads, depth), shapes, areas.cumsum(0) - areas, locations, weights

    return Workload(f"deform_attn/{name}", inputs, lambda lib, *tensors: lib.deform_attn(*tensors))


def attention_shapes() -> list[Workload]:
    return [
        *[row for row in in_all_forms(attention("decoder", 300, LEVELS)) if "channels-last" not in row.name],
        attention("one-query", 1, LEVELS),
        attention("one-head", 1000, LEVELS, 1, 64),
        attention("depth-5", 1000, LEVELS, 3, 5),
        attention("4x4-map", 16, [(4, 4)]),
    ]


def random_call(draw: random.Random) -> Workload:
    queries, heads, depth = log_uniform(draw, 1, 3000), draw.choice([1, 4, 8]), draw.choice([4, 12, 16, 32, 64])
    return attention(f"{queries}x{heads}x{depth}", queries, LEVELS[draw.randrange(3) :], heads, depth).trained(0, 3, 4)


SUITE = Suite(
    with_backward([attention("encoder", 5000, ENCODER_LEVELS)], 0, 3, 4),
    with_backward(attention_shapes(), 0, 3, 4),
    random_call,
    [Series(lambda n: attention("queries", 4 * n, LEVELS).trained(0, 3, 4), COUNTS)],
    [lambda n: attention("queries", 5000 * n, ENCODER_LEVELS).trained(0, 3, 4)],
)
