import functools

import foveal
from support.descriptions import Description, Entry
from support.regions import map_and_boxes, region_case


def roi_pool(x, rois):
    return foveal.roi_pool(x, rois, (2, 3), 0.5)


DESCRIPTION = Description(
    [Entry(roi_pool, map_and_boxes, per_box=(1,))],
    [
        {"direct": False, "slabs": True},
        {"direct": False, "slabs": False, "in place": False},
        {"direct": False, "small tiles": True},
        {"direct": True, "small tiles": True},
        {"direct": True},
    ],
    {"roi_pool": functools.partial(region_case, "roi_pool")},
)
