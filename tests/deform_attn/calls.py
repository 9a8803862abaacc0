import functools

import torch

import foveal
from foveal import _plain
from support.descriptions import Description, Entry, randn
from support.draws import AROUND_VECTORS, Case, far_away, spoil


def deform_attn(value, shapes, starts, locations, weights):
    return foveal.deform_attn(value, shapes, starts, locations, weights)


def deform_attn_discrete(value, shapes, starts, locations, weights):
    return foveal.deform_attn(value, shapes, starts, locations, weights, [3, 1], "discrete")


def attention_inputs(images, queries, heads, depth, levels, points):
    shapes = torch.tensor(levels)
    areas, samples = shapes.prod(1), (images, queries, heads, len(levels), points)
    value = randn(images, int(areas.sum()), heads, depth)
    return value, shapes, areas.cumsum(0) - areas, 0.5 + 0.3 * randn(*samples, 2), randn(*samples)


def inputs_of_scale(scale):
    return attention_inputs(
        1 + scale % 3, 2 + 9 * scale, 2, 2 + scale // 2 * 3 + scale % 2, [(2 + scale, 3), (1, 2)], 2
    )


def uneven_inputs(scale):
    *others, locations, weights = inputs_of_scale(scale)
    return *others, locations.flatten(3, 4), weights.flatten(3)


def random_case(draw):
    shapes = torch.tensor([[draw.randint(1, 5), draw.randint(1, 5)] for _ in range(draw.randint(1, 3))])
    areas = shapes.prod(1)
    samples = draw.randint(0, 2), draw.choice(AROUND_VECTORS), draw.randint(1, 3), len(shapes), 2
    value = torch.randn(samples[0], int(areas.sum()), samples[2], draw.choice(AROUND_VECTORS))
    locations = spoil(draw, torch.rand(*samples, 2) * 1.4 - 0.2)
    is_nan = locations.isnan().flatten(3).any(3).repeat_interleave(value.size(3), 2)
    calls = [
        functools.partial(lambda attend, v, at, w: attend(v, shapes, areas.cumsum(0) - areas, at, w), attend)
        for attend in (foveal.deform_attn, _plain.deform_attn)
    ]
    return Case(*calls, [value, locations, torch.randn(samples)], far_away(locations), is_nan, is_nan)


DESCRIPTION = Description(
    [
        Entry(deform_attn, inputs_of_scale, coordinates=(3,)),
        Entry(deform_attn_discrete, uneven_inputs, coordinates=(3,)),
    ],
    [{"dense copy": True}, {"dense copy": False}],
    {"deform_attn": random_case},
    {"levels as arguments": False},
)
