"""A whole torchvision detector, with and without accelerate()."""

import functools
from collections.abc import Callable

import torch
from inputs import boxes
from measure import milliseconds
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_fpn

import foveal

SIDE = 480


def accelerated(work: Callable[[], None]) -> None:
    with foveal.accelerate():
        work()


def print_table() -> None:
    torch.manual_seed(0)
    model = fasterrcnn_mobilenet_v3_large_fpn(weights_backbone=None, min_size=SIDE, max_size=SIDE)
    images = list(torch.rand(2, 3, SIDE, SIDE))
    targets = [{"boxes": boxes(8, 40, 300, (SIDE, SIDE)), "labels": torch.randint(1, 91, (8,))} for _ in images]
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

    def train() -> None:
        optimizer.zero_grad()
        torch.stack([*model.train()(images, targets).values()]).sum().backward()
        optimizer.step()

    @torch.inference_mode()
    def infer() -> None:
        model.eval()(images)

    print(f"| fasterrcnn_mobilenet_v3_large_fpn, two images of {SIDE} pixels | Plain, ms | Accelerated, ms | Ratio |")
    print("|---|--:|--:|--:|")
    for name, work in (("training step", train), ("inference", infer)):
        times = milliseconds({"plain": work, "fast": functools.partial(accelerated, work)})
        print(
            f"| {name} | {times['plain']:.0f} | {times['fast']:.0f} | {times['plain'] / times['fast']:.2f}x |",
            flush=True,
        )
