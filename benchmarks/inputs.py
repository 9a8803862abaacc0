"""Random inputs that are distributed like real ones."""

import math

import torch
from torch import Tensor

PHOTO = (800, 1216)  # a COCO photo as Mask R-CNN resizes it


def boxes(count: int, smallest: float, largest: float, image: tuple[int, int] = PHOTO) -> Tensor:
    side = torch.empty(count).uniform_(math.log(smallest), math.log(largest)).exp()
    stretch = torch.empty(count).uniform_(-0.35, 0.35).exp()
    extent = torch.tensor([image[1], image[0]], dtype=torch.float32)
    size = torch.minimum(torch.stack([side * stretch, side / stretch], 1), extent)
    corner = torch.rand(count, 2) * (extent - size)
    return torch.cat([corner, corner + size], 1)


def proposals(count: int, objects: int, image: tuple[int, int] = PHOTO, largest: float = 300) -> Tensor:
    """Boxes that crowd around objects, as a detector's raw output does."""
    around = boxes(objects, 20, largest, image)[torch.randint(objects, (count,))]
    size = (around[:, 2:] - around[:, :2]).repeat(1, 2)
    return (around + size * (0.12 * torch.randn(count, 4)).clamp(-0.4, 0.4)).clamp(min=0)


def distinct_scores(count: int) -> Tensor:
    return (torch.randperm(count) + 1.0) / count


def smooth_field(batch: int, size: tuple[int, ...], pixels: float) -> Tensor:
    """A flow of about `pixels` pixels."""
    coarse = torch.randn(batch, len(size), *[8] * len(size))
    return pixels * torch.nn.functional.interpolate(coarse, size, mode="bilinear" if len(size) == 2 else "trilinear")


def flow(batch: int, size: tuple[int, ...], pixels: float) -> Tensor:
    """The identity grid, moved by such a field."""
    axes = torch.meshgrid(*[torch.linspace(-1, 1, n) for n in size], indexing="ij")
    shift = smooth_field(batch, size, pixels).movedim(1, -1) * 2 / torch.tensor(size[::-1])
    return (torch.stack(axes[::-1], -1) + shift).contiguous()


def picture(shape: tuple[int, ...], kind: str) -> Tensor:
    """`kind` is "float", or for uint8 "planar" or "interleaved"."""
    if kind == "float":
        return torch.randn(shape)
    levels = torch.randint(256, shape, dtype=torch.uint8)
    return levels if kind == "planar" else levels.movedim(1, -1).contiguous().movedim(-1, 1)


def turned(upright: Tensor, degrees: Tensor) -> Tensor:
    """As cxcywhr."""
    low, high = upright.chunk(2, 1)
    return torch.cat([(low + high) / 2, high - low, degrees[:, None]], 1)


def ships(count: int, objects: int, side: int) -> Tensor:
    """Long rotated boxes that crowd around objects in an aerial picture."""
    around = turned(boxes(objects, 15, 90, (side, side)), torch.rand(objects) * 180) * torch.tensor([1, 1, 1.6, 0.6, 1])
    around = around[torch.randint(objects, (count,))]
    noise = torch.randn(count, 5).clamp(-3, 3)
    return around + noise * (
        around[:, [3, 3, 2, 3, 4]] * torch.tensor([0.15, 0.15, 0.08, 0.08, 0]) + 4 * torch.eye(5)[4]
    )


def cuboids(count: int, objects: int, side: float) -> Tensor:
    """The same for round things in a volume, as xyzxyz."""
    chosen = torch.randint(objects, (count,))
    radius = (2 + 10 * torch.rand(objects, 1))[chosen]
    centre = (torch.rand(objects, 3) * side)[chosen] + radius * torch.randn(count, 3) / 4
    return torch.cat([centre - radius, centre + radius], 1)
