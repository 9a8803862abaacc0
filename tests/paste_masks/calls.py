import foveal
from support.boxes import random_boxes
from support.descriptions import Description, Entry, randn


def paste_masks(masks, boxes):
    return foveal.paste_masks(masks, boxes, (5, 9))


def masks_and_boxes(scale):
    count = 2 + 3 * scale
    return randn(count, 2 + scale, 3 + scale), random_boxes("xyxy", count, scene=6, largest=8)


DESCRIPTION = Description([Entry(paste_masks, masks_and_boxes, per_box=(0, 1))], [])
