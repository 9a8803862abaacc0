import torch

import foveal
from support import random_rois
from support.boxes import random_boxes
from support.descriptions import Description, Entry, randn


def nms(boxes, scores):
    return foveal.nms(boxes, scores, 0.2)


def batched_nms(boxes, scores, classes):
    return foveal.batched_nms(boxes, scores, classes, 0.1, max_output=30)


def nms_rotated(boxes, scores):
    return foveal.nms(boxes, scores, 0.2, fmt="cxcywhr", greedy=False)


def rotated_detections(scale):
    return random_boxes("cxcywhr", 12 + 50 * scale, scene=20 + 10 * scale), randn(12 + 50 * scale)


def detections(scale):
    count = 12 + 50 * scale
    return random_rois(count, 1, 20, 20, largest=3 / (3 + scale))[:, 1:].contiguous(), randn(count)


def labelled_detections(scale):
    boxes, scores = detections(scale)
    return boxes, scores, torch.arange(len(boxes)) % 3


DESCRIPTION = Description(
    [
        Entry(nms, detections, per_box=(0, 1), differentiable=False),
        Entry(batched_nms, labelled_detections, per_box=(0, 1, 2), differentiable=False),
        Entry(nms_rotated, rotated_detections, differentiable=False, has_onnx_form=False),
    ],
    [{"grid": True, "strips": False, "crowd": False}, {"grid": False, "crowd": True}, {"strips": True}],
    gpu_route={"counted ranks": False},
)
