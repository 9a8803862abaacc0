import random

from inputs import PHOTO, distinct_scores, proposals
from workloads import Inputs, Suite, Workload, log_uniform


def lowering(name: str, count: int, objects: int, method: str, image: tuple[int, int] = PHOTO) -> Workload:
    def inputs() -> Inputs:
        return proposals(count, objects, image, 120), distinct_scores(count)

    return Workload(f"soft_nms/{name}", inputs, lambda lib, b, s: lib.soft_nms(b, s, 0.3, 0.5, 0.05, method)[1])


def random_call(draw: random.Random) -> Workload:
    count, method = log_uniform(draw, 1, 500), draw.choice(["linear", "gaussian"])
    return lowering(f"{count}-boxes-{method}", count, log_uniform(draw, 1, count), method)


SUITE = Suite(
    [lowering("linear-1k", 1000, 50, "linear")],
    [lowering("one-box", 1, 1, "linear"), lowering("one-crowd", 3000, 1, "gaussian")],
    random_call,
    tenfold=[lambda n: lowering("scene", 10_000 * n, 1000 * n, "gaussian", (4000, 4000 * n))],
)
