import functools

import foveal
from support.descriptions import Description, Entry
from support.regions import map_and_boxes, region_case


def roi_pool(x, rois):
    return foveal.roi_pool(x, rois, (2, 3), 0.5)


DESCRIPTION = Description(
    [Entry(roi_pool, map_and_boxes, per_box=(1,))],
    [{"slabs": True}, {"slabs": False}, {"small tiles": True}],
    {"roi_pool": functools.partial(region_case, "roi_pool")},
)
