import math
import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cv2
from inputs import picture
from torch import Tensor
from workloads import Suite, Workload, in_any_form, log_uniform, with_backward


def resizing(name: str, shape: tuple[int, ...], size: tuple[int, ...], kind: str = "float", **options: Any) -> Workload:
    return Workload(
        f"resize/{name}",
        lambda: (picture(shape, kind),),
        lambda lib, x: lib.resize(x, size, **options),
        tolerance=1 if kind == "interleaved" else 1e-3,
    )


def by_opencv(x: Tensor) -> Callable[[], Any]:
    pixels = x[0].movedim(0, 2).contiguous().numpy()
    return lambda: cv2.resize(pixels, (1066, 800))


def random_call(draw: random.Random) -> Workload:
    rank, channels, factor = (
        draw.choice([2, 2, 3]),
        draw.choice([1, 3, 4, 21, 64]),
        draw.choice([0.1, 0.5, 0.8, 1.7, 2, 4]),
    )
    larger = log_uniform(draw, 100, 2_000_000 // channels) ** (1 / rank)
    shape = (draw.choice([1, 2]), channels, *[math.ceil(larger / max(factor, 1))] * rank)
    mode = draw.choice(["nearest", "area", *(["bilinear", "bicubic"] if rank == 2 else ["trilinear"])])
    size, antialias = (math.ceil(shape[2] * factor),) * rank, mode.startswith("bi") and draw.random() < 0.3
    row = resizing(f"{'x'.join(map(str, shape))}-{mode}-{factor}", shape, size, mode=mode, antialias=antialias)
    return in_any_form(draw, row).trained(0)


SUITE = Suite(
    [
        replace(resizing("uint8-photo", (1, 3, 480, 640), (800, 1066), "interleaved"), opencv=by_opencv),
        resizing("uint8-photo-antialiased", (1, 3, 1080, 1440), (224, 224), "interleaved", antialias=True),
        resizing("bicubic", (1, 3, 480, 640), (896, 1194), mode="bicubic"),
        resizing("masks", (1, 8, 480, 640), (800, 1066), "planar", mode="nearest"),
        *with_backward([resizing("volume", (1, 4, 64, 96, 96), (100, 150, 150), mode="trilinear")], 0),
    ],
    with_backward([resizing("pyramid", (2, 256, 25, 38), (50, 76), mode="nearest")], 0),
    random_call,
)
