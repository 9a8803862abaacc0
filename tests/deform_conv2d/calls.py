import functools

import torch
import torchvision.ops

import foveal
from support.descriptions import Description, Entry, randn
from support.draws import AROUND_VECTORS, Case, far_away, maps, spoil


def deform_conv2d(x, offset, weight, bias, mask):
    return foveal.deform_conv2d(x, offset, weight, bias, padding=(1, 0), mask=mask)


def convolution_inputs(scale):
    """Two groups and two offset groups. Only the batch and the map follow the scale, as in a model."""
    images, height, width, channels = 1 + scale % 3, 2 + 2 * scale, 3 + 3 * scale, 1 if scale == 0 else 9
    planes = [randn(images, count, height + 1, width - 1) for count in (16, 8)]
    weight = randn(2 * channels, channels, 2, 2) / 3
    return randn(images, 2 * channels, height, width), planes[0], weight, randn(2 * channels), planes[1]


def random_case(draw):
    groups, offset_groups = draw.choice([1, 2]), draw.choice([1, 2])
    x = maps(draw, 2 * draw.choice(AROUND_VECTORS[1:12]), smallest=2)
    weight = torch.randn(groups * draw.choice(AROUND_VECTORS[:12]), x.size(1) // groups, 2, 1)
    offset = spoil(draw, 2 * torch.randn(len(x), 4 * offset_groups, x.size(2) - 1, x.size(3)))
    is_nan = offset.isnan().unflatten(1, (offset_groups, 4)).any(2)
    is_nan = is_nan.repeat_interleave(len(weight) // 2, 1) if groups == offset_groups == 2 else is_nan.any(1, True)
    calls = [
        functools.partial(lambda library, x, o, w, m: library.deform_conv2d(x, o, w, mask=m), library)
        for library in (foveal, torchvision.ops)
    ]
    return Case(
        *calls,
        [x, offset, weight, torch.rand_like(offset[:, ::2])],
        far_away(offset),
        is_nan,
        is_nan,
        rounds_operands=True,
    )


DESCRIPTION = Description(
    [Entry(deform_conv2d, convolution_inputs, coordinates=(1, 4))],
    [{"small column blocks": True, "PyTorch's product": True}, {"PyTorch's product": False}],
    {"deform_conv2d": random_case},
    {"interleaved columns": False},
)
