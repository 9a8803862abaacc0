"""What the descriptions and the tests of the operators on boxes share."""

import functools
import random

import torch
import torchvision.ops

import foveal
from support import random_rois, with_layout
from support.descriptions import randn
from support.draws import AROUND_VECTORS, Case, maps, spoil

REGION_ROUTES = [
    {"direct": True},
    {"direct": False, "slabs": True, "streams": True},
    {"direct": False, "slabs": False, "in place": False},
]


def map_and_boxes(scale, channels=2):
    height, width = 4 + 3 * scale, 5 + 4 * scale
    features = randn(2 + scale % 2, channels * (1 + 2 * scale), height, width)
    return features, random_rois(3 + 5 * scale, 2, 2 * height, 2 * width)


def region_case(name, draw):
    size = draw.randint(1, 4), draw.choice([1, 2, 5])
    x = maps(draw, draw.choice(AROUND_VECTORS) * (size[0] * size[1] if name.startswith("ps_") else 1))
    rois = random_rois(draw.choice(AROUND_VECTORS), len(x), *x.shape[2:]).float()
    rois[:, 1:] = spoil(draw, rois[:, 1:])
    options = [draw.choice([-1, 1, 3])] if "align" in name else []
    is_unknown = ~(rois.abs() < 100).all(1)
    if name == "ps_roi_align" and options == [-1]:  # torchvision divides by a count of zero or less
        is_unknown |= (rois[:, 3:] - rois[:, 1:3] < 1e-6).any(1)
    tamed = torch.where(is_unknown[:, None], torch.tensor([0.0, 0, 0, 1, 1]), rois)
    calls = [
        functools.partial(lambda library, x, r: getattr(library, name)(x, r, size, 1.0, *options), library)
        for library in (foveal, torchvision.ops)
    ]
    masks = [mask.view(-1, 1, 1, 1) for mask in (~rois.isfinite().all(1), is_unknown)]
    # torchvision's gradient for ps_roi_pool is wrong on the last row and column.
    return Case(*calls, [x, rois], tamed, *masks, has_peer_gradient=name != "ps_roi_pool")


def random_call(seed, channels_per_bin):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    size, scale = (draw.randint(1, 7), draw.randint(1, 7 if channels_per_bin else 20)), draw.choice([1.0, 0.25, 0.3])
    channels = draw.choice([1, 3, 16, 21, 64]) * (size[0] * size[1] if channels_per_bin else 1)
    shape = (draw.randint(1, 3), channels, draw.randint(1, 40), draw.randint(1, 70))
    rois = random_rois(draw.choice([1, 5, 120]), shape[0], shape[2] / scale, shape[3] / scale, draw.choice([0.1, 1.5]))
    if seed % 3 == 0:
        rois = (rois * 2).round() / 2
    x = torch.randn(shape, dtype=draw.choice([torch.float32, torch.float64]))
    return with_layout(x, draw.choice(["contiguous", "channels_last"])), rois.to(x.dtype), size, scale
