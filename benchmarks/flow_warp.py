import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cv2
from inputs import picture, smooth_field
from torch import Tensor
from workloads import Suite, Workload, in_any_form, log_uniform, with_backward

from foveal._plain import own_places


def by_opencv(x: Tensor, flow: Tensor) -> Callable[[], Any]:
    pixels, places = (t.movedim(0, 2).contiguous().numpy() for t in (x[0], flow[0] + own_places(x.shape[2:], flow)))
    return lambda: cv2.remap(pixels, places, None, cv2.INTER_LINEAR)


def along_flow(operator: str, name: str, shape: tuple[int, ...], pixels: float = 6, kind: str = "float") -> Workload:
    return Workload(
        f"{operator}/{name}",
        lambda: (picture(shape, kind), smooth_field(shape[0], shape[2:], pixels)),
        lambda lib, *x: getattr(lib, operator)(*x),
        tolerance=1e-3,
    )


def random_flow_call(operator: str, draw: random.Random) -> Workload:
    rank, channels = draw.choice([2, 2, 3]), draw.choice([1, 2, 3, 4, 5, 8, 17, 64])
    shape = (draw.choice([1, 4]), channels, *[round(log_uniform(draw, 100, 400_000 // channels) ** (1 / rank))] * rank)
    row = along_flow(operator, "x".join(map(str, shape)), shape, draw.choice([1, 6, 30]))
    return in_any_form(draw, row).trained(*draw.choice([(0, 1), (0,), (1,)]))


SUITE = Suite(
    [
        replace(along_flow("flow_warp", "uint8-720p", (1, 3, 720, 1280), kind="interleaved"), opencv=by_opencv),
        along_flow("flow_warp", "volume", (1, 1, 96, 112, 96)).trained(1),
    ],
    with_backward([along_flow("flow_warp", f"{n}-channels", (2, n, 64, 96)) for n in (3, 64)], 0, 1),
    lambda draw: random_flow_call("flow_warp", draw),
)
