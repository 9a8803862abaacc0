import random

import torch
from workloads import Inputs, Suite, Workload, log_uniform


def matching(name: str, problems: int, queries: int, objects: int) -> Workload:
    def inputs() -> Inputs:
        distances = torch.cdist(torch.rand(problems, queries, 4), torch.rand(problems, objects, 4), 1)
        return (distances + 0.3 * torch.rand_like(distances),)

    return Workload(f"linear_assignment/{name}", inputs, lambda lib, cost: lib.linear_assignment(cost))


def random_call(draw: random.Random) -> Workload:
    sizes = draw.choice([1, 12]), log_uniform(draw, 5, 1000), log_uniform(draw, 1, 200)
    return matching("x".join(map(str, sizes)), *sizes)


SUITE = Suite(
    [matching("detr", 96, 300, 20), matching("crowd", 8, 900, 400)],
    [matching("square", 1, 500, 500), matching("tracker", 1, 30, 40)],
    random_call,
)
