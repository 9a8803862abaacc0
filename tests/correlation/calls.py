import torch

import foveal
from foveal import _plain
from support.descriptions import Description, Entry, randn
from support.draws import AROUND_VECTORS, Case, far_away, maps, spoil
from support.sampling import flow_like


def correlation(first, second):
    return foveal.correlation(first, second, (1, 2), dilation=2)


def correlation_lookup(first, coordinates, second):
    return foveal.correlation(first, second, 1, coordinates)


def two_maps(scale):
    return tuple(randn(2, 1 + scale % 3, 2 + 5 * scale, 3 + 2 * scale, 3 + 3 * scale))


def near_own_places(x, pixels):
    return _plain.own_places(x.shape[2:], x) + flow_like(x, pixels)


def maps_and_coordinates(scale):
    first, second = two_maps(scale)
    first = first[:, :, 1:].contiguous()
    return first, near_own_places(first, 0.7), second


def random_case(draw):
    first = maps(draw, draw.choice(AROUND_VECTORS[1:]))
    second = torch.randn(*first.shape[:2], draw.randint(1, 20), draw.randint(1, 20))
    coordinates = spoil(draw, near_own_places(first, draw.choice([0.3, 5])))
    radius, dilation = (draw.randint(0, 3), draw.randint(0, 3)), draw.choice([1, 1, 2])
    is_nan = coordinates.isnan().any(1)[:, None, None]
    calls = [
        lambda a, at, b: foveal.correlation(a, b, radius, at, dilation),
        lambda a, at, b: _plain.correlation(a, b, radius, at, dilation),
    ]
    return Case(*calls, [first, coordinates, second], far_away(coordinates), is_nan, is_nan)


DESCRIPTION = Description(
    [Entry(correlation, two_maps, coordinates=()), Entry(correlation_lookup, maps_and_coordinates)],
    [{"shared cells": True}, {"shared cells": False}],
    {"correlation": random_case},
)
