import foveal
from support.boxes import random_boxes
from support.descriptions import Description, Entry


def box_iou_of_volumes(a, b):
    return foveal.box_iou(a, b, "xyzxyz", "iof")


def box_iou_rotated(a, b):
    return foveal.box_iou(a, b, "cxcywhr")


def box_iou_gaussian_pairs(a, b):
    return foveal.box_iou(a, b, "xywhr", "probiou", paired=True)


def box_iou_generalized(a, b):
    return foveal.box_iou(a, b, "xyxy", "giou")


def lists(fmt):
    return lambda scale: (random_boxes(fmt, 2, 2 + 3 * scale, scene=5), random_boxes(fmt, 3 + 25 * scale, scene=5))


def pairs(scale):
    return tuple(random_boxes("xywhr", *shape, 2 + 30 * scale, scene=5) for shape in ((), (2,)))


DESCRIPTION = Description(
    [
        Entry(box_iou_of_volumes, lists("xyzxyz"), per_box=(1,), has_wide_result=True),
        Entry(box_iou_rotated, lists("cxcywhr"), per_box=(1,), has_wide_result=True),
        Entry(box_iou_generalized, lists("xyxy"), per_box=(1,), has_wide_result=True),
        Entry(box_iou_gaussian_pairs, pairs, has_wide_result=True),
    ],
    [{"small jet blocks": True}, {"small parts": True}],
)
