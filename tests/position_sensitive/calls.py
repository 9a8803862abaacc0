import functools

import foveal
from support.descriptions import Description, Entry
from support.regions import REGION_ROUTES, map_and_boxes, region_case


def ps_roi_align(x, rois):
    return foveal.ps_roi_align(x, rois, (2, 1), 0.5, 2)


def ps_roi_pool(x, rois):
    return foveal.ps_roi_pool(x, rois, (1, 2), 0.5)


DESCRIPTION = Description(
    [Entry(call, map_and_boxes, per_box=(1,)) for call in (ps_roi_align, ps_roi_pool)],
    [*REGION_ROUTES, {"direct": True, "plane by plane": True}],
    {
        "ps_roi_align": functools.partial(region_case, "ps_roi_align"),
        "ps_roi_pool": functools.partial(region_case, "ps_roi_pool"),
    },
)
