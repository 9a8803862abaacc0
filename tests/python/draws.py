"""Random calls of each sampling operator, with odd sizes and hostile coordinates, and what a peer says of them."""

import functools
import random
from collections.abc import Callable
from dataclasses import dataclass
from math import inf, nan

import torch
import torchvision.ops
from references import attention_by_grid_sample, pytorch_sampler
from support import random_rois

import foveal

AROUND_VECTORS = [0, 1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 64, 65]


@dataclass
class Case:
    """The second input holds the coordinates. A peer would crash on some, and gets harmless ones in their place."""

    call: Callable
    peer: Callable
    inputs: list
    tamed: torch.Tensor
    is_nan: torch.Tensor  # which results must be NaN
    is_unknown: torch.Tensor  # which the peer cannot tell, because taming changes them


def spoil(draw, coordinates):
    hostile = torch.tensor([nan, inf, -inf, 1e30, -1e30, 1e-42, 0, -1, 1])[torch.randint(9, coordinates.shape)]
    return torch.where(torch.rand(coordinates.shape) < draw.choice([0, 0.03, 0.3]), hostile, coordinates.float())


def far_away(coordinates):
    return coordinates.nan_to_num(0).clamp(-100, 100)


def maps(draw, channels, rank=2, smallest=1):
    extent = [draw.choice([1, 2, 3, 5, 16, 19]) + smallest - 1 for _ in range(rank)]
    return torch.randn(draw.randint(1, 2), channels, *extent)


def region(name, draw):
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
    return Case(*calls, [x, rois], tamed, ~rois.isfinite().all(1).view(-1, 1, 1, 1), is_unknown.view(-1, 1, 1, 1))


def grid(draw):
    rank = draw.choice([2, 3])
    x = maps(draw, draw.choice(AROUND_VECTORS), rank)
    shape = len(x), *[draw.choice([1, 2, 3]) for _ in range(rank - 1)], draw.choice(AROUND_VECTORS), rank
    points = spoil(draw, torch.randn(shape))
    padding = draw.choice(["zeros", "border", "reflection"])
    options = draw.choice(["bilinear", "nearest", "bicubic"]), padding, draw.random() < 0.5
    is_nan = ~points.isfinite() if padding == "reflection" else points.isnan()
    is_unknown = ~(points.abs() < 100) if padding == "reflection" else is_nan
    masks = [mask.any(-1)[:, None] for mask in (is_nan, is_unknown)]
    if options[2] and 1 in x.shape[2:]:  # an axis of one pixel multiplies its coordinate by zero
        masks = [points.isnan().any(-1)[:, None], ~points.isfinite().all(-1)[:, None] | masks[1]]
    peer = pytorch_sampler(rank, *options)
    return Case(lambda x, g: foveal.grid_sample(x, g, *options), peer, [x, points], far_away(points), *masks)


def convolution(draw):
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
    return Case(*calls, [x, offset, weight, torch.rand_like(offset[:, ::2])], far_away(offset), is_nan, is_nan)


def attention(draw):
    shapes = torch.tensor([[draw.randint(1, 5), draw.randint(1, 5)] for _ in range(draw.randint(1, 3))])
    areas = shapes.prod(1)
    samples = draw.randint(0, 2), draw.choice(AROUND_VECTORS), draw.randint(1, 3), len(shapes), 2
    value = torch.randn(samples[0], int(areas.sum()), samples[2], draw.choice(AROUND_VECTORS))
    locations = spoil(draw, torch.rand(*samples, 2) * 1.4 - 0.2)
    is_nan = locations.isnan().flatten(3).any(3).repeat_interleave(value.size(3), 2)
    calls = [
        functools.partial(lambda attend, v, at, w: attend(v, shapes, areas.cumsum(0) - areas, at, w), attend)
        for attend in (foveal.deform_attn, attention_by_grid_sample)
    ]
    return Case(*calls, [value, locations, torch.randn(samples)], far_away(locations), is_nan, is_nan)


DRAWS = {name: functools.partial(region, name) for name in ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool")}
DRAWS |= {"grid_sample": grid, "deform_conv2d": convolution, "deform_attn": attention}


def seeded(count):
    for seed in range(count):
        print("seed", seed)  # pytest shows it if the test fails
        torch.manual_seed(seed)
        yield random.Random(seed)
