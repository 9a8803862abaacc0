import torch
from torch.nn import functional

import foveal
from support.descriptions import Description, Entry, randn
from support.draws import AROUND_VECTORS, Case, far_away, maps, spoil
from support.regions import map_and_boxes
from support.sampling import POINT_ROUTES


def tricubic(x, grid, mode, padding, corners):
    """PyTorch's bicubic on every slice, and then along z, as an image of one column."""
    images, channels, depth = x.shape[:3]
    points = grid.flatten(1, 3)
    slices = functional.grid_sample(x.flatten(1, 2), points[:, None, :, :2], mode, padding, corners)
    columns = slices.view(images, channels, depth, -1).permute(0, 3, 1, 2).flatten(0, 1)[..., None]
    along_z = functional.pad(points[..., 2].reshape(-1, 1, 1, 1), (1, 0))
    values = functional.grid_sample(columns, along_z, mode, padding, corners)
    return values.view(images, -1, channels).transpose(1, 2).reshape(images, channels, *grid.shape[1:4])


def grid_sample(x, grid):
    return foveal.grid_sample(x, grid)


def grid_sample_bicubic(x, grid):
    return foveal.grid_sample(x, grid, "bicubic", "reflection", True)


def grid_sample_volume(x, grid):
    return foveal.grid_sample(x, grid, "bilinear", "border")


def grid_sample_nearest_volume(x, grid):
    return foveal.grid_sample(x, grid, "nearest")


def image_and_grid(scale):
    return map_and_boxes(scale)[0], 0.7 * randn(2 + scale % 2, 2 + 2 * scale, 3 + 3 * scale, 2)


def volume_and_grid(scale):
    return randn(2, 2 + scale, 2 + scale, 3 + scale, 3 + 2 * scale), 0.7 * randn(2, 2, 1 + 2 * scale, 2 + 3 * scale, 3)


def pytorch_sampler(rank, *options):
    sample = tricubic if rank == 3 and options[0] == "bicubic" else functional.grid_sample
    return lambda x, grid: sample(x, grid, *options)


def random_case(draw):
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


DESCRIPTION = Description(
    [
        Entry(grid_sample, image_and_grid, autocasts_to_float32=True),
        Entry(grid_sample_bicubic, image_and_grid, autocasts_to_float32=True),
        Entry(grid_sample_volume, volume_and_grid, autocasts_to_float32=True),
        Entry(grid_sample_nearest_volume, volume_and_grid, autocasts_to_float32=True),
    ],
    [
        *POINT_ROUTES,
        {"across channels": False, "interior": False, "fused backward": False},
        {"across channels": True, "own images": True, "cached packs": False},
    ],
    {"grid_sample": random_case},
)
