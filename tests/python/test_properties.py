"""Odd shapes, strides and types, with hostile values. Whatever route a call takes, it must compute the same thing."""

import random
from math import inf, nan

import pytest
import torch
from support import FLOATS, random_rois, value_and_gradients, with_layout

import foveal

pytestmark = pytest.mark.kernels
AROUND_VECTORS = [0, 1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 64, 65]


def spoil(draw, coordinates):
    hostile = torch.tensor([nan, inf, -inf, 1e30, -1e30, 1e-42, 0, -1, 1])[torch.randint(9, coordinates.shape)]
    return torch.where(torch.rand(coordinates.shape) < draw.choice([0, 0.03, 0.3]), hostile, coordinates.float())


def maps(draw, channels, rank=2, smallest=1):
    return torch.randn(
        draw.randint(1, 2), channels, *[draw.choice([1, 2, 3, 5, 16, 19]) + smallest - 1 for _ in range(rank)]
    )


def region(draw, name):
    size = draw.randint(1, 4), draw.choice([1, 2, 5])
    x = maps(draw, draw.choice(AROUND_VECTORS) * (size[0] * size[1] if name.startswith("ps_") else 1))
    rois = random_rois(draw.choice(AROUND_VECTORS), len(x), *x.shape[2:]).float()
    rois[:, 1:] = spoil(draw, rois[:, 1:])
    options = [draw.choice([-1, 1, 3])] if "align" in name else []
    return lambda x, r: getattr(foveal, name)(x, r, size, 1.0, *options), [x, rois], [1]


def grid(draw, name):
    rank = draw.choice([2, 3])
    x = maps(draw, draw.choice(AROUND_VECTORS), rank)
    points = torch.randn(len(x), *[draw.choice([1, 2, 3]) for _ in range(rank - 1)], draw.choice(AROUND_VECTORS), rank)
    options = (
        draw.choice(["bilinear", "nearest", "bicubic"]),
        draw.choice(["zeros", "border", "reflection"]),
        draw.random() < 0.5,
    )
    return lambda x, g: foveal.grid_sample(x, g, *options), [x, spoil(draw, points)], [1]


def convolution(draw, name):
    groups, offset_groups = draw.choice([1, 2]), draw.choice([1, 2])
    x = maps(draw, 2 * draw.choice(AROUND_VECTORS[1:12]), smallest=2)
    weight = torch.randn(groups * draw.choice(AROUND_VECTORS[:12]), x.size(1) // groups, 2, 1)
    offset = 2 * torch.randn(len(x), 4 * offset_groups, x.size(2) - 1, x.size(3))
    inputs = [x, spoil(draw, offset), weight, torch.rand_like(offset[:, ::2])]
    return lambda x, o, w, m: foveal.deform_conv2d(x, o, w, mask=m), inputs, [1]


def attention(draw, name):
    shapes = torch.tensor([[draw.randint(1, 5), draw.randint(1, 5)] for _ in range(draw.randint(1, 3))])
    areas, samples = (
        shapes.prod(1),
        (draw.randint(0, 2), draw.choice(AROUND_VECTORS), draw.randint(1, 3), len(shapes), 2),
    )
    value = torch.randn(samples[0], int(areas.sum()), samples[2], draw.choice(AROUND_VECTORS))
    inputs = [value, spoil(draw, torch.rand(*samples, 2) * 1.4 - 0.2), torch.randn(samples)]
    return lambda v, at, w: foveal.deform_attn(v, shapes, areas.cumsum(0) - areas, at, w), inputs, [1]


CALLS = dict.fromkeys(["roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool"], region)
CALLS |= {"grid_sample": grid, "deform_conv2d": convolution, "deform_attn": attention}


@pytest.mark.parametrize("name", CALLS)
def test_types_and_strides_change_only_the_rounding(name):
    for seed in range(60):
        draw = random.Random(seed)
        torch.manual_seed(seed)
        function, inputs, coordinates = CALLS[name](draw, name)
        dtype = draw.choice([dtype for dtype in FLOATS if dtype != torch.float64])
        inputs = [x if i in coordinates else x.to(dtype) for i, x in enumerate(inputs)]
        if draw.random() < 0.2:
            inputs[0] = inputs[0][..., :1].expand_as(inputs[0])
        else:
            inputs = [
                with_layout(x, draw.choice(["contiguous", "channels_last", "reversed", "sliced"])) for x in inputs
            ]
        plain = [x.float().contiguous() for x in inputs]
        for actual, expected in zip(
            value_and_gradients(function, inputs), value_and_gradients(function, plain), strict=True
        ):
            error = max(2 * torch.finfo(actual.dtype).eps, 1e-4)
            torch.testing.assert_close(
                actual.float(), expected, rtol=error, atol=2e-3, equal_nan=True, msg=f"seed {seed}"
            )
