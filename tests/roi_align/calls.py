import functools

import torch

import foveal
from support.boxes import random_boxes
from support.descriptions import Description, Entry, randn
from support.regions import REGION_ROUTES, map_and_boxes, region_case


def roi_align(x, rois):
    return foveal.roi_align(x, rois, (2, 3), 0.5, 2, True)


def roi_align_adaptive(x, rois):
    return foveal.roi_align(x, rois, 2, 0.5)


def roi_align_volume(x, rois):
    return foveal.roi_align(x, rois, (2, 1, 3), 0.5, 2, True)


def cuboids(count, images, scene, largest):
    return torch.cat(
        [torch.randint(images, (count, 1)), random_boxes("xyzxyz", count, scene=scene, largest=largest)], 1
    )


def volume_and_boxes(scale):
    return randn(2, 1 + 3 * scale, 3 + scale, 2 + scale, 4 + scale), cuboids(2 + 2 * scale, 2, 4 + 2 * scale, 7)


DESCRIPTION = Description(
    [
        *[Entry(call, map_and_boxes, per_box=(1,)) for call in (roi_align, roi_align_adaptive)],
        Entry(roi_align_volume, volume_and_boxes, per_box=(1,)),
    ],
    [*REGION_ROUTES, {"small tiles": True}],
    {"roi_align": functools.partial(region_case, "roi_align")},
)
