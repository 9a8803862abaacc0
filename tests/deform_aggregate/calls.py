import torch

import foveal
from foveal import _plain
from support.descriptions import Description, Entry, randn
from support.draws import AROUND_VECTORS, Case, far_away, spoil


def deform_aggregate(x, offset, mask):
    return foveal.deform_aggregate(x, offset, mask, (2, 3), padding=(0, 1), offset_scale=1.5)


def inputs_of_scale(scale):
    images, rows, columns = 1 + scale % 3, 3 + 2 * scale, 2 + 3 * scale
    steps = images, rows - 1, columns, 2, 6
    return randn(images, rows, columns, 4 + 6 * scale), randn(*steps, 2), randn(*steps)


def random_case(draw):
    size, stride, padding, dilation = (
        [draw.randint(low, high) for _ in range(2)] for low, high in [(1, 3), (1, 2), (0, 2), (1, 2)]
    )
    groups, depth = draw.randint(1, 3), draw.choice(AROUND_VECTORS[1:])
    x = torch.randn(draw.randint(1, 2), draw.randint(5, 9), draw.randint(5, 19), groups * depth)
    positions = torch.conv2d(
        torch.ones(1, *x.shape[1:3]), torch.ones(1, 1, *size), None, stride, padding, dilation
    ).shape[1:]
    steps, options = (
        (len(x), *positions, groups, size[0] * size[1]),
        (size, stride, padding, dilation, draw.choice([1, 2.0])),
    )
    offset = spoil(draw, 2 * torch.randn(*steps, 2))
    is_nan = offset.isnan().flatten(4).any(4).repeat_interleave(depth, 3)
    calls = [
        lambda *x: foveal.deform_aggregate(*x, *options),
        lambda *x: _plain.deform_aggregate(*x, *options),
    ]
    return Case(*calls, [x, offset, torch.randn(steps)], far_away(offset), is_nan, is_nan)


DESCRIPTION = Description(
    [Entry(deform_aggregate, inputs_of_scale, coordinates=(1, 2))],
    [{"dense copy": True}, {"dense copy": False}],
    {"deform_aggregate": random_case},
)
