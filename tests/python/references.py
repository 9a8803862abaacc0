"""What PyTorch has no operator for, composed of the ones that it has."""

import torch
from torch.nn import functional


def tricubic(x, grid, mode, padding, corners):
    """PyTorch's bicubic on every slice, and then along z, as an image of one column."""
    images, channels, depth = x.shape[:3]
    points = grid.flatten(1, 3)
    slices = functional.grid_sample(x.flatten(1, 2), points[:, None, :, :2], mode, padding, corners)
    columns = slices.view(images, channels, depth, -1).permute(0, 3, 1, 2).flatten(0, 1)[..., None]
    along_z = functional.pad(points[..., 2].reshape(-1, 1, 1, 1), (1, 0))
    values = functional.grid_sample(columns, along_z, mode, padding, corners)
    return values.view(images, -1, channels).transpose(1, 2).reshape(images, channels, *grid.shape[1:4])


def pytorch_sampler(rank, *options):
    sample = tricubic if rank == 3 and options[0] == "bicubic" else functional.grid_sample
    return lambda x, grid: sample(x, grid, *options)


def attention_by_grid_sample(value, shapes, starts, locations, weights):
    total = 0
    for level, ((height, width), start) in enumerate(zip(shapes.tolist(), starts.tolist(), strict=True)):
        maps = value[:, start : start + height * width].permute(0, 2, 3, 1).flatten(0, 1).unflatten(2, (height, width))
        grid = 2 * locations[:, :, :, level].transpose(1, 2).flatten(0, 1) - 1
        samples = functional.grid_sample(maps, grid, align_corners=False).unflatten(0, (len(value), -1))
        total = total + torch.einsum("nhdqp,nqhp->nqhd", samples, weights[:, :, :, level])
    return total.flatten(2)
