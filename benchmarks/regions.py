"""The work of the operators that read one map through boxes."""

import functools
import math
import random
from typing import Any

import torch
from inputs import boxes
from workloads import (
    Inputs,
    OnnxNode,
    Workload,
    in_all_forms,
    in_any_form,
    log_uniform,
    with_backward,
)


def region(
    name: str,
    shape: tuple[int, int, int, int],
    count: int,
    sides: tuple[float, float],
    size: tuple[int, int],
    stride: int,
    *options: Any,
) -> Workload:
    """`name` starts with the operator's. `sides` is the range of the boxes' sizes in the image."""
    operator = name.split("/")[0]

    def inputs() -> Inputs:
        margin = 2 if operator == "ps_roi_pool" else 0  # torchvision's gradient is wrong on the last row and column
        image = ((shape[2] - margin) * stride, (shape[3] - margin) * stride)
        index = torch.randint(shape[0], (count, 1)).sort(0).values.float()
        return torch.randn(shape), torch.cat([index, boxes(count, *sides, image)], 1)

    onnx = None
    if operator == "roi_align":
        attributes = {
            "output_height": size[0],
            "output_width": size[1],
            "spatial_scale": 1 / stride,
            "sampling_ratio": max(options[0], 0),
            "coordinate_transformation_mode": "half_pixel" if options[1] else "output_half_pixel",
        }
        onnx = OnnxNode("RoiAlign", lambda x, r: (x, r[:, 1:], r[:, 0].long()), attributes)
    if operator == "roi_pool":
        onnx = OnnxNode("MaxRoiPool", lambda x, r: (x, r), {"pooled_shape": size, "spatial_scale": 1 / stride})
    return Workload(name, inputs, lambda lib, x, r: getattr(lib, operator)(x, r, size, 1 / stride, *options), onnx=onnx)


def pooled(
    operator: str,
    name: str,
    channels: int = 64,
    count: int = 100,
    extent: tuple[int, int] = (50, 76),
    images: int = 1,
    size: int = 7,
    sides: tuple[float, float] = (2, 30),
) -> Workload:
    if operator.startswith("ps_"):
        channels = max(channels // 8, 1) * size * size
    options = {"roi_align": (2, True), "ps_roi_align": (2,)}.get(operator, ())
    return region(f"{operator}/{name}", (images, channels, *extent), count, sides, (size, size), 1, *options)


def region_shapes(operator: str) -> list[Workload]:
    shape = functools.partial(pooled, operator)
    rows = [
        *in_all_forms(shape("usual")),
        *[shape(f"{channels}-channels", channels) for channels in (1, 17, 100)],
        shape("3-channels", 3).channels_last(),
        shape("100-channels", 100).channels_last(),
        shape("32-images", 32, 64, (28, 28), images=32),
        shape("one-box", count=1),
        shape("one-box", count=1).channels_last(),
        shape("one-box-one-channel", 1, 1),
        shape("4x4-map", extent=(4, 4), sides=(1, 4)),
        shape("one-bin", size=1),
        shape("tiny-boxes", sides=(0.5, 2)),
        shape("few-huge-boxes", 16, 4, (400, 400), sides=(200, 400)),
        shape("many-boxes", 8, 5000, size=2),
    ]
    return with_backward(rows, 0)


def random_region_call(operator: str, draw: random.Random) -> Workload:
    size, side, images = draw.choice([1, 2, 3, 7, 7, 14]), log_uniform(draw, 8, 300), draw.choice([1, 1, 2, 4])
    channels = log_uniform(draw, 1, 256)
    if operator.startswith("ps_"):
        size = min(size, 7)
        channels = log_uniform(draw, 1, 20) * size * size
    side = min(side, math.isqrt(8_000_000 // (channels * images)))
    count = log_uniform(draw, 1, min(1000, 1_000_000 // (channels * size * size) + 20))
    largest, ratio = log_uniform(draw, 3, side), draw.choice([-1, 2])
    options = {"roi_align": (ratio, True), "ps_roi_align": (ratio,)}.get(operator, ())
    name = f"{operator}/{images}x{channels}x{side}x{side}-{count}-boxes-to-{largest}-in-{size}-bins"
    name += "-adaptive" if options and ratio < 0 else ""
    row = region(name, (images, channels, side, side), count, (largest / 3, largest), (size, size), 1, *options)
    return in_any_form(draw, row).trained(0)
