import torch

import foveal
from foveal import _plain
from support.descriptions import Description, Entry
from support.draws import AROUND_VECTORS, Case, maps, spoil
from support.sampling import POINT_ROUTES, flow_like, image, volume


def splat_volume(x, flow):
    return foveal.splat(x, flow)


def splat_weighted(x, flow, weight):
    return foveal.splat(x, flow, weight)


def volume_and_flow(scale):
    x = volume(scale)
    return x, flow_like(x)


def image_flow_and_weight(scale):
    """Every pixel keeps a good share of itself, so that no sum of weights is tiny."""
    x = image(scale)
    return x, flow_like(x).tanh() / 2, torch.rand_like(x[:, :1]) + 0.5


def random_case(draw):
    x = maps(draw, draw.choice(AROUND_VECTORS), draw.choice([2, 3]))
    flow, never = spoil(draw, flow_like(x)), torch.tensor(False)
    return Case(foveal.splat, _plain.splat, [x, flow], flow.nan_to_num(100).clamp(-100, 100), never, never)


DESCRIPTION = Description(
    [Entry(splat_volume, volume_and_flow), Entry(splat_weighted, image_flow_and_weight, coordinates=(1, 2))],
    POINT_ROUTES,
    {"splat": random_case},
)
