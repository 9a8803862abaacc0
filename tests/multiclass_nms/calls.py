import torch

import foveal
from support.boxes import random_boxes
from support.descriptions import Description, Entry, randn


def multiclass_nms(boxes, scores):
    indices, classes, counts = foveal.multiclass_nms(boxes, scores, 0.5, 0.2, 40, "cxcywh")
    return torch.cat([indices, classes, counts[:, None]], 1)


def predictions(scale):
    images, count = 2 + scale % 2, 9 + 20 * scale
    return random_boxes("cxcywh", images, count), randn(images, count, 2 + scale)


DESCRIPTION = Description([Entry(multiclass_nms, predictions, differentiable=False)], [{"grid": True}])
