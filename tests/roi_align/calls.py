import functools

import foveal
from support.descriptions import Description, Entry
from support.regions import REGION_ROUTES, map_and_boxes, region_case


def roi_align(x, rois):
    return foveal.roi_align(x, rois, (2, 3), 0.5, 2, True)


def roi_align_adaptive(x, rois):
    return foveal.roi_align(x, rois, 2, 0.5)


DESCRIPTION = Description(
    [Entry(call, map_and_boxes, per_box=(1,)) for call in (roi_align, roi_align_adaptive)],
    REGION_ROUTES,
    {"roi_align": functools.partial(region_case, "roi_align")},
)
