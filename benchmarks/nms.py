import functools
import random
from collections.abc import Callable
from typing import Any

import torch
from inputs import boxes, cuboids, distinct_scores, proposals, ships
from torch import Tensor
from workloads import (
    COUNTS,
    Inputs,
    OnnxNode,
    Series,
    Suite,
    Workload,
    log_uniform,
)


def suppression(name: str, make_boxes: Callable[[], Tensor], threshold: float, **options: Any) -> Workload:
    def inputs() -> Inputs:
        made = make_boxes()
        return made, distinct_scores(len(made))

    def feeds(dets: Tensor, scores: Tensor) -> Inputs:
        return dets[None], scores[None, None], torch.tensor([len(dets)]), torch.tensor([threshold])

    onnx = OnnxNode("NonMaxSuppression", feeds, constants=(2, 3)) if not options else None
    return Workload(f"nms/{name}", inputs, lambda lib, b, s: lib.nms(b, s, threshold, **options), onnx=onnx)


def suppression_by_class(name: str, make_boxes: Callable[[], Tensor], classes: int) -> Workload:
    def inputs() -> Inputs:
        made = make_boxes()
        return made, distinct_scores(len(made)), torch.randint(classes, (len(made),))

    return Workload(f"batched_nms/{name}", inputs, lambda lib, b, s, c: lib.batched_nms(b, s, c, 0.5))


def suppression_shapes() -> list[Workload]:
    def scene() -> torch.Tensor:
        return proposals(3000, 100)

    def crowd() -> torch.Tensor:
        return proposals(5000, 1)

    return [
        *[suppression(f"{count}-boxes", functools.partial(proposals, count, 3), 0.5) for count in (1, 10)],
        *[suppression(f"threshold-{threshold}", scene, threshold) for threshold in (0, 0.05, 0.3, 0.95)],
        *[suppression(f"one-crowd-{threshold}", crowd, threshold) for threshold in (0, 0.5, 0.9)],
        suppression("all-sizes", lambda: boxes(5000, 2, 800), 0.5),
        suppression("usual", scene, 0.5).in_type(torch.float64),
        suppression("usual", scene, 0.5).on_one_thread(),
        *[suppression_by_class(f"{classes}-classes", scene, classes) for classes in (1, 1000)],
        suppression_by_class("10-boxes", lambda: proposals(10, 3), 3),
    ]


def aerial_scene(scale: int) -> Workload:
    return suppression("scene", lambda: proposals(30000 * scale, 5000 * scale, (8000, 8000 * scale), 80), 0.5)


def stretched_scene(name: str, factors: list[tuple[float, float]], scale: int) -> Workload:
    """The boxes take turns at the factors for their widths and heights."""

    def make_boxes() -> Tensor:
        made = boxes(30000 * scale, 10, 30, (8000, 8000 * scale))
        stretch = torch.tensor(factors).repeat(len(made) // len(factors), 1)
        return torch.cat([made[:, :2], made[:, :2] + (made[:, 2:] - made[:, :2]) * stretch], 1)

    return suppression(name, make_boxes, 0.5)


def random_call(draw: random.Random) -> Workload:
    count, threshold = log_uniform(draw, 1, 10_000), draw.choice([0.1, 0.3, 0.5, 0.7])
    objects = log_uniform(draw, 1, count)
    name, make_boxes = f"{count}-boxes-on-{objects}", functools.partial(proposals, count, objects)
    if draw.random() < 0.3:
        return suppression_by_class(name, make_boxes, log_uniform(draw, 1, 80))
    return suppression(f"{name}-at-{threshold}", make_boxes, threshold)


SUITE = Suite(
    [
        suppression("100", lambda: proposals(100, 10), 0.5),
        suppression("rpn-2k", lambda: proposals(2000, 100), 0.7),
        suppression("yolo-8k", lambda: proposals(8400, 150), 0.45),
        suppression("aerial-30k", lambda: proposals(30000, 5000, (8000, 8000), 80), 0.5),
        suppression_by_class("80-classes", lambda: proposals(5000, 60), 80),
        suppression("rotated-2k", lambda: ships(2000, 100, 1024), 0.1, fmt="cxcywhr"),
        suppression("yolo-obb", lambda: ships(4000, 150, 1024), 0.7, fmt="cxcywhr", mode="probiou", greedy=False),
        suppression("volumes-5k", lambda: cuboids(5000, 300, 400), 0.22, fmt="xyzxyz"),
    ],
    suppression_shapes(),
    random_call,
    [Series(lambda n: suppression("boxes", lambda: proposals(10 * n, n), 0.5), COUNTS)],
    [
        aerial_scene,
        lambda n: suppression(
            "rotated-scene", lambda: ships(30000 * n, 3000 * n, int(8000 * n**0.5)), 0.5, fmt="cxcywhr"
        ),
        functools.partial(stretched_scene, "scene-of-mixed-sizes", [(20, 20), *[(1, 1)] * 4]),
        functools.partial(stretched_scene, "scene-of-thin-boxes", [(20, 0.1), (0.1, 20)]),
    ],
)
