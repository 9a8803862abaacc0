"""Sample calls of nms and batched_nms."""

import torch
from torch import Tensor

from foveal import _definitions, _torchvision_definitions
from foveal._ops._sample import Sample, random_boxes, random_rotated_boxes
from foveal._ops.nms import batched_nms, nms


def _sample_inputs(scale: int) -> list[Tensor]:
    count = 1000 + 500 * scale
    return [random_boxes(count, 100), torch.randperm(count).float(), torch.randint(3, (count,))]


def _rotated_inputs(scale: int) -> list[Tensor]:
    return [random_rotated_boxes(100 * scale, 100), torch.rand(100 * scale)]


SAMPLES = [
    Sample(nms, lambda f, boxes, scores, _: f(boxes, scores, 0.5), _sample_inputs, _definitions.nms),
    Sample(
        batched_nms,
        lambda f, *inputs: f(*inputs, 0.5),
        _sample_inputs,
        _torchvision_definitions.batched_nms,
    ),
    Sample(nms, lambda f, *x: f(*x, 0.1, fmt="cxcywhr"), _rotated_inputs, _definitions.nms, "rotated"),
]
