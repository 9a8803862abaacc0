import torch

import foveal
from support.boxes import random_boxes
from support.descriptions import Description, Entry
from support.regions import map_and_boxes


def roi_align_rotated(x, rois):
    return foveal.roi_align_rotated(x, rois, (2, 3), 0.5, 2)


def map_and_rotated_boxes(scale):
    x, rois = map_and_boxes(scale)
    return x, torch.cat([rois[:, :1], random_boxes("cxcywhr", len(rois), scene=2 * x.size(2))], 1)


DESCRIPTION = Description(
    [Entry(roi_align_rotated, map_and_rotated_boxes, per_box=(1,))],
    [{"slabs": True, "streams": True}, {"slabs": False, "in place": False}, {"small tiles": True}],
)
