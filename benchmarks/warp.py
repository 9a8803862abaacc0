import math
import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cv2
import torch
from inputs import picture
from torch import Tensor
from workloads import CHANNELS, Inputs, Series, Suite, Workload, in_all_forms, in_any_form, log_uniform, with_backward


def about_centres(extent: tuple[int, ...], size: tuple[int, ...], degrees: float, zoom: float, tilt: float) -> Tensor:
    rank, angle = len(size), math.radians(degrees)
    matrix = torch.eye(rank + 1)
    matrix[:2, :2] = torch.tensor([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    matrix[:rank, :rank] = (matrix[:rank, :rank] + 0.01 * torch.randn(rank, rank)) / zoom
    matrix[:rank, rank] = (torch.tensor(extent[::-1]) - matrix[:rank, :rank] @ torch.tensor(size[::-1]).float()) / 2
    matrix[:rank, rank] += torch.rand(rank)  # or the centre would lie on a pixel, where slopes jump
    matrix[rank, 0] = tilt
    return matrix if tilt else matrix[:rank]


def turning(
    name: str,
    shape: tuple[int, ...],
    degrees: float,
    kind: str = "float",
    mode: str = "bilinear",
    size: tuple[int, ...] = (),
    tilt: float = 0,
    options: tuple[Any, ...] = (),
) -> Workload:
    size = size or shape[2:]

    def inputs() -> Inputs:
        zoom = (size[-1] / shape[-1]) ** 0.5
        return picture(shape, kind), torch.stack(
            [about_centres(shape[2:], size, degrees, zoom, tilt) for _ in range(shape[0])]
        )

    def by_opencv(x: Tensor, matrix: Tensor) -> Callable[[], Any]:
        flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_LINEAR if mode == "bilinear" else cv2.INTER_NEAREST)
        pixels, numbers = x[0].movedim(0, 2).contiguous().numpy(), matrix[0].numpy()
        return lambda: (cv2.warpPerspective if tilt else cv2.warpAffine)(pixels, numbers, size[::-1], flags=flags)

    row = Workload(f"warp/{name}", inputs, lambda lib, *x: lib.warp(*x, size, mode, *options))
    return replace(row, tolerance=0.1 if mode == "nearest" else 1e-3, opencv=None if kind == "float" else by_opencv)


def shrinking(name: str, shape: tuple[int, ...], kind: str, size: tuple[int, ...]) -> Workload:
    """The peer samples more finely, and averages."""
    row = turning(name, shape, 15, kind, size=size, options=("zeros", 0, True))
    return replace(row, opencv=None)


def random_call(draw: random.Random) -> Workload:
    rank, channels, kind = (
        draw.choice([2, 2, 3]),
        draw.choice([1, 2, 3, 3, 4, 5, 8, 17]),
        draw.choice(["float", "float", "planar", "interleaved"]),
    )
    shape = (draw.choice([1, 4]), channels, *[round(log_uniform(draw, 100, 400_000 // channels) ** (1 / rank))] * rank)
    mode, padding = (
        draw.choice(["bilinear", "bilinear", "nearest", "bicubic"][: 6 - rank]),
        draw.choice(["zeros", "border", "reflection"]),
    )
    tilt, degrees = draw.choice([0, 0.1 / shape[-1]]) * (rank == 2), draw.randrange(360)
    name = f"{'x'.join(map(str, shape))}-{kind}-{mode}-{padding}-{degrees}"
    row = turning(name, shape, degrees, kind, mode, tilt=tilt, options=(padding, draw.choice([0, 114])))
    return in_any_form(draw, row).trained(*draw.choice([(0, 1), (0,), (1,)])) if kind == "float" else row


PHOTO = 1, 3, 1080, 1920
transformer, volume = (
    turning("spatial-transformer", (16, 3, 224, 224), 20),
    turning("volume", (1, 1, 128, 128, 128), 15),
)

SUITE = Suite(
    [
        turning("uint8-1080p", PHOTO, 12, "interleaved"),
        turning("uint8-1080p-45-degrees", PHOTO, 45, "interleaved"),
        turning("uint8-perspective", (1, 3, 720, 1280), 8, "interleaved", tilt=1e-4),
        turning("uint8-planar-crop", (1, 3, 500, 375), 30, "planar", size=(224, 224)),
        turning("uint8-labels", (1, 1, 1024, 2048), 10, "planar", "nearest"),
        shrinking("uint8-antialiased", PHOTO, "interleaved", (224, 224)),
        *with_backward([transformer, volume], 1),
    ],
    [
        *with_backward(in_all_forms(turning("photo", (2, 3, 128, 128), 30))[:2], 0, 1),
        *with_backward([turning("features", (2, 64, 64, 64), 70), turning("digits", (256, 1, 28, 28), 10)], 0, 1),
        *[turning(f"uint8-{n}-channels", (1, n, 300, 300), 90, "interleaved") for n in (2, 4, 5, 16)],
        turning("uint8-bicubic", (1, 3, 300, 300), 30, "interleaved", "bicubic"),
        turning("one-column", (1, 3, 64, 64), 30, size=(5000, 1)),
    ],
    random_call,
    [Series(lambda n: turning("channels", (1, n, 96, 96), 20, "interleaved"), CHANNELS)],
    [lambda n: turning("area", (1, 3, 400 * n, 1000), 12, "interleaved")],
    share_of_random_calls=2,
)
