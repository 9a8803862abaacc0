import torch

from support.descriptions import Description, Entry, randn
from support.regions import map_and_boxes


def multi_scale_roi_align(fine, coarse, rois):
    return torch.ops.foveal.multi_scale_roi_align([fine, coarse], rois, [0.5, 0.25], 2, 2, 2, 4, 2)


def pyramid_and_boxes(scale):
    fine, rois = map_and_boxes(scale, channels=1)
    return fine, randn(*fine.shape[:2], 2 + 2 * scale, 3 + 2 * scale), rois


DESCRIPTION = Description(
    [Entry(multi_scale_roi_align, pyramid_and_boxes, coordinates=(2,), per_box=(2,))],
    [{"slabs": True, "streams": True}, {"slabs": False, "in place": False}, {"small tiles": True}],
)
