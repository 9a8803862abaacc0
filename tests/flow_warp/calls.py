import torch

import foveal
from foveal import _plain
from support.descriptions import Description, Entry
from support.draws import AROUND_VECTORS, Case, far_away, maps, spoil
from support.sampling import MODES, PADDINGS, POINT_ROUTES, flow_like, image


def flow_warp(x, flow):
    return foveal.flow_warp(x, flow, fill=-1)


def image_and_flow(scale):
    x = image(scale)
    return x, flow_like(x[:, :, 2:, 1:])


def random_case(draw):
    rank = draw.choice([2, 3])
    x = maps(draw, draw.choice(AROUND_VECTORS), rank)
    sizes = *[draw.choice([1, 2, 3]) for _ in range(rank - 1)], draw.choice(AROUND_VECTORS)
    flow = spoil(draw, 3 * torch.randn(len(x), rank, *sizes))
    options = draw.choice(MODES), draw.choice(PADDINGS), draw.choice([0, 1.5])
    is_nan = ~flow.isfinite() if options[1] in ("reflection", "circular") else flow.isnan()
    is_unknown = ~(flow.abs() < 100) if options[1] in ("reflection", "circular") else is_nan
    calls = [
        lambda x, f: foveal.flow_warp(x, f, *options),
        lambda x, f: _plain.flow_warp(x, f, *options),
    ]
    return Case(*calls, [x, flow], far_away(flow), is_nan.any(1, True), is_unknown.any(1, True))


DESCRIPTION = Description([Entry(flow_warp, image_and_flow)], POINT_ROUTES, {"flow_warp": random_case})
