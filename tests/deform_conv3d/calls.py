import torch

import foveal
from deform_conv2d.calls import DESCRIPTION as IN_TWO_DIMENSIONS
from foveal import _plain
from support.descriptions import Description, Entry, randn
from support.draws import AROUND_VECTORS, Case, far_away, maps, spoil


def deform_conv3d(x, offset, weight, bias, mask):
    return foveal.deform_conv3d(x, offset, weight, bias, padding="same", mask=mask)


def convolution_inputs(scale):
    """Two groups and two offset groups. Only the batch and the volume follow the scale, as in a model."""
    images, sizes, channels = 1 + scale % 3, (2 + scale // 4, 1 + scale, 2 + 2 * scale), 1 if scale == 0 else 9
    weight = randn(2 * channels, channels, 2, 1, 1) / 3
    return (
        randn(images, 2 * channels, *sizes),
        randn(images, 12, *sizes),
        weight,
        randn(2 * channels),
        randn(images, 4, *sizes),
    )


def random_case(draw):
    x = maps(draw, draw.choice(AROUND_VECTORS[1:10]), rank=3, smallest=2)[:, :, :4]
    weight = torch.randn(draw.choice(AROUND_VECTORS[1:10]), x.size(1), 2, 1, 2)
    offset = spoil(draw, 2 * torch.randn(len(x), 12, x.size(2) - 1, x.size(3), x.size(4) - 1))
    is_nan = offset.isnan().any(1, True)
    calls = [
        lambda x, o, w, m: foveal.deform_conv3d(x, o, w, mask=m),
        lambda x, o, w, m: _plain.deform_conv3d(x, o, w, mask=m),
    ]
    return Case(
        *calls,
        [x, offset, weight, torch.rand_like(offset[:, ::3])],
        far_away(offset),
        is_nan,
        is_nan,
        rounds_operands=True,
    )


DESCRIPTION = Description(
    [Entry(deform_conv3d, convolution_inputs, coordinates=(1, 4))],
    IN_TWO_DIMENSIONS.routes,
    {"deform_conv3d": random_case},
    IN_TWO_DIMENSIONS.gpu_route,
)
