import random
from collections.abc import Callable

from inputs import boxes, proposals, ships
from workloads import Inputs, Suite, Workload, log_uniform


def overlap(
    name: str, inputs: Callable[[], Inputs], fmt: str = "cxcywhr", paired: bool = False, mode: str = "iou"
) -> Workload:
    return Workload(f"box_iou/{name}", inputs, lambda lib, a, b: lib.box_iou(a, b, fmt, mode, paired), features=())


def lists(first: int, second: int, fmt: str) -> Workload:
    def inputs() -> Inputs:
        return tuple(ships(count, 5, 300) if fmt.endswith("r") else boxes(count, 20, 400) for count in (first, second))

    return overlap(f"{first}x{second}-{fmt}", inputs, fmt)


def random_call(draw: random.Random) -> Workload:
    fmt = draw.choice(["xyxy", "xyxy", "cxcywh", "cxcywhr", "xywhr"])
    return lists(log_uniform(draw, 1, 300), log_uniform(draw, 1, 3000), fmt).trained(0, 1)


SUITE = Suite(
    [
        overlap("anchors", lambda: (boxes(20, 20, 400), boxes(242_991, 32, 512)), "xyxy"),
        overlap("rotated-anchors", lambda: (ships(50, 50, 1024), ships(20_000, 20_000, 1024))),
        overlap("rotated-crowd", lambda: ships(1000, 1, 1024).chunk(2)),
        overlap("rotated-loss", lambda: ships(40_000, 1, 1024).chunk(2), paired=True).trained(0),
        overlap("giou-matcher", lambda: (boxes(4800, 20, 400), boxes(200, 20, 400)), "xyxy", mode="giou"),
        overlap("ciou-loss", lambda: proposals(40_000, 3).chunk(2), "xyxy", paired=True, mode="ciou").trained(0),
    ],
    [lists(*sizes, fmt) for sizes in ((1, 1), (5000, 2), (2, 5000)) for fmt in ("xyxy", "xywh", "cxcywhr", "xywhr")],
    random_call,
)
