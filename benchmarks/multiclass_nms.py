import random
from typing import Any

import torch
from inputs import proposals
from torch import Tensor
from workloads import Inputs, Suite, Workload, log_uniform


def detections(name: str, images: int, count: int, classes: int, lowest: float) -> Workload:
    def inputs() -> Inputs:
        logits = 1.7 * torch.randn(images, count, classes) + 3 * torch.randn(images, count, 1).relu() - 10
        return torch.stack([proposals(count, 40, (640, 640), 200) for _ in range(images)]), logits.sigmoid()

    def call(lib: Any, boxes: Tensor, scores: Tensor) -> Tensor:
        return torch.stack(lib.multiclass_nms(boxes, scores, lowest, 0.6, 300)[:2])

    return Workload(f"multiclass_nms/{name}", inputs, call, features=(1,))


def random_call(draw: random.Random) -> Workload:
    sizes = draw.choice([1, 4]), log_uniform(draw, 10, 10_000), log_uniform(draw, 1, 80)
    return detections("x".join(map(str, sizes)), *sizes, draw.choice([0.25, 0.01]))


serving = detections("yolo-serving", 1, 8400, 80, 0.25)
SUITE = Suite(
    [serving, detections("yolo-validation", 4, 8400, 80, 0.001)],
    [serving.channels_last(), detections("one-class", 2, 20_000, 1, 0.001)],
    random_call,
)
