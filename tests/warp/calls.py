import torch

import foveal
from foveal import _plain
from support.descriptions import Description, Entry
from support.draws import AROUND_VECTORS, Case, maps, spoil
from support.sampling import MODES, PADDINGS, POINT_ROUTES, image, near_identity, volume


def warp(x, matrix):
    return foveal.warp(x, matrix, (5, 11))


def warp_perspective(x, matrix):
    return foveal.warp(x, matrix, (3, 4), "bicubic", fill=0.5)


def warp_antialiased(x, matrix):
    return foveal.warp(x, matrix, (3, 5), padding_mode="circular", antialias=True)


def warp_nearest(x, matrix):
    return foveal.warp(x, matrix, (4, 9), "nearest")


def warp_volume(x, matrix):
    return foveal.warp(x, matrix, (2, 3, 4), padding_mode="reflection")


def with_matrices(x, rows):
    return x, near_identity(len(x), 2, rows)


def shrinking(x, matrix):
    return x, matrix * torch.tensor([1.5, 2.5, 1], dtype=matrix.dtype)


def random_case(draw):
    rank = draw.choice([2, 3])
    x = maps(draw, draw.choice(AROUND_VECTORS), rank)
    size = *[draw.choice([1, 2, 3]) for _ in range(rank - 1)], draw.choice(AROUND_VECTORS[1:])
    matrix = spoil(draw, near_identity(len(x), rank, draw.choice([rank, 3])))
    options = size, draw.choice(MODES), draw.choice(PADDINGS), draw.choice([0, 1.5])
    is_odd = (~(matrix.abs() < 100)).flatten(1).any(1) | (matrix[:, rank:] - torch.eye(rank + 1)[rank:3]).abs().gt(
        0.1
    ).flatten(1).any(1)
    tamed = torch.where(is_odd[:, None, None], torch.eye(*matrix.shape[1:]), matrix)
    masks = [mask.view(-1, *[1] * (rank + 1)) for mask in (matrix.isnan().flatten(1).any(1), is_odd)]
    calls = [lambda x, m: foveal.warp(x, m, *options), lambda x, m: _plain.warp(x, m, *options)]
    return Case(*calls, [x, matrix], tamed, *masks)


DESCRIPTION = Description(
    [
        Entry(warp, lambda scale: with_matrices(image(scale), 2)),
        Entry(warp_perspective, lambda scale: with_matrices(image(scale), 3)),
        Entry(warp_antialiased, lambda scale: shrinking(*with_matrices(image(scale), 3))),
        Entry(warp_nearest, lambda scale: with_matrices(image(scale), 2)),
        Entry(warp_volume, lambda scale: (volume(scale), near_identity(1, 3)[0])),
    ],
    [POINT_ROUTES[0] | {"affine copies": True}, POINT_ROUTES[1] | {"affine copies": False}],
    {"warp": random_case},
)
