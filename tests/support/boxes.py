"""Boxes in every format."""

import torch
from torchvision.ops import box_convert

from foveal._plain.overlaps import ROTATED, WIDTHS

MEASURES = [(fmt, mode) for fmt in WIDTHS for mode in ("iou", "iof", "probiou")[: 3 if fmt in ROTATED else 2]]
PENALISED = [(fmt, mode) for fmt in ("xyxy", "cxcywh", "xyzxyz") for mode in ("giou", "diou", "ciou")][:-1]


def rotated_as(fmt, boxes):
    """From cxcywhr, as torchvision's box_convert does from 0.23."""
    centre, (width, height, angle) = boxes[..., :2], boxes[..., 2:].split(1, -1)
    cos, sin = angle.deg2rad().cos(), angle.deg2rad().sin()
    along, down = width * torch.cat([cos, -sin], -1), height * torch.cat([sin, cos], -1)
    first = centre - (along + down) / 2
    corners = [first, first + along, first + along + down, first + down]
    return torch.cat({"cxcywhr": [boxes], "xywhr": [first, boxes[..., 2:]], "xyxyxyxy": corners}[fmt], -1)


def random_boxes(fmt, *shape, scene=20.0, largest=12.0):
    if fmt == "cxcyczwhdr":
        x, y, width, height, angle = random_boxes("cxcywhr", *shape, scene=scene, largest=largest).unbind(-1)
        z, depth = 1 + 3 * torch.rand(2, *shape, dtype=torch.float64)
        return torch.stack([x, y, z, width, height, depth, angle], -1)
    rank = 3 if fmt == "xyzxyz" else 2
    centre, size = torch.rand(2, *shape, rank, dtype=torch.float64)
    centre, size = centre * scene, 1 + size * (largest - 1)
    if fmt in ROTATED:
        angle = torch.rand(*shape, 1, dtype=torch.float64) * 720 - 360
        return rotated_as(fmt, torch.cat([centre, size, angle], -1))
    corners = torch.cat([centre - size / 2, centre + size / 2], -1)
    return corners if rank == 3 else box_convert(corners, "xyxy", fmt)


def crowds(fmt, count, scene=150.0):
    """Boxes that crowd around objects, as a detector's do."""
    objects = random_boxes(fmt, count // 6 + 1, scene=scene)
    boxes = objects[torch.randint(len(objects), (count,))]
    return boxes + (torch.rand_like(boxes) - 0.5) * 0.9
