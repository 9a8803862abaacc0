import math
import random

import torch
from workloads import (
    CHANNELS,
    Inputs,
    OnnxNode,
    Series,
    Suite,
    Workload,
    in_all_forms,
    in_any_form,
    log_uniform,
    with_backward,
)


def deformable(
    name: str, shape: tuple[int, int, int, int], filters: int, groups: int = 1, offset_groups: int = 1, kernel: int = 3
) -> Workload:
    images, channels, height, width = shape
    steps, padding = kernel * kernel, kernel // 2

    def inputs() -> Inputs:
        weight = torch.randn(filters, channels // groups, kernel, kernel) / math.sqrt(steps * channels / groups)
        offset = 2 * torch.randn(images, 2 * steps * offset_groups, height, width)
        return torch.randn(shape), offset, weight, torch.rand(images, steps * offset_groups, height, width)

    attributes = {"kernel_shape": [kernel] * 2, "pads": [padding] * 4, "group": groups, "offset_group": offset_groups}
    return Workload(
        f"deform_conv2d/{name}",
        inputs,
        lambda lib, x, offset, weight, mask: lib.deform_conv2d(
            x, offset, weight, padding=(padding, padding), mask=mask
        ),
        onnx=OnnxNode("DeformConv", lambda x, o, w, m: (x, w, o, torch.zeros(filters), m), attributes, (1, 3)),
        floor=Workload(
            "conv2d", inputs, lambda _, x, o, weight, m: torch.conv2d(x, weight, padding=padding, groups=groups)
        ),
        features=(0, 2),
    )


def convolution_shapes() -> list[Workload]:
    return [
        *in_all_forms(deformable("usual", (1, 32, 32, 32), 32)),
        *[deformable(f"{channels}-channels", (1, channels, 32, 32), channels) for channels in (1, 3, 17, 100)],
        deformable("4x4-map", (1, 16, 4, 4), 16),
        deformable("4x4-map-512-channels", (1, 512, 4, 4), 512),
        deformable("7x7-maps", (32, 128, 7, 7), 128),
        deformable("wide-output", (1, 8, 32, 32), 512),
        deformable("32-groups", (1, 128, 24, 24), 128, groups=32),
        deformable("an-offset-for-each-channel", (1, 16, 32, 32), 16, offset_groups=16),
    ]


def random_call(draw: random.Random) -> Workload:
    channels, kernel = draw.choice([3, 8, 16, 20, 32, 64, 128, 256, 512, 1024]), draw.choice([1, 3, 3, 5])
    filters, images = draw.choice([channels, channels, 16, 256]), draw.choice([1, 1, 2, 8])
    groups, offset_groups = (draw.choice([1, 1, 1, math.gcd(channels, filters, most)]) for most in (32, 4))
    most_positions = 2e9 / (channels * kernel * kernel * (filters / groups + 200))
    side = log_uniform(draw, 2, min(max(math.sqrt(most_positions / images), 2), 100))
    name = f"{images}x{channels}x{side}x{side}-to-{filters}-by-{kernel}x{kernel}-in-{groups}-and-{offset_groups}-groups"
    row = deformable(name, (images, channels, side, side), filters, groups, offset_groups, kernel)
    return in_any_form(draw, row).trained(0, 1, 2, 3)


backbone = deformable("resnet-stage", (2, 128, 50, 76), 128)
depthwise = deformable("depthwise", (2, 128, 56, 56), 128, groups=128, offset_groups=4)

SUITE = Suite(
    [
        backbone,
        backbone.trained(0, 1, 2, 3),
        deformable("video-alignment", (1, 64, 96, 160), 64, offset_groups=8),
        deformable("last-stage", (1, 512, 25, 38), 512),
        depthwise,
        depthwise.trained(0, 1, 2, 3),
    ],
    with_backward(convolution_shapes(), 0, 1, 2, 3),
    random_call,
    [
        Series(lambda n: deformable("channels", (1, n, 32, 32), 32), CHANNELS),
        Series(lambda n: deformable("filters", (1, 32, 32, 32), n).trained(0, 1, 2, 3), CHANNELS),
    ],
    [lambda n: deformable("area", (2, 128, 50 * n, 76), 128).trained(0, 1, 2, 3)],
    share_of_random_calls=2,
)
