"""Sample calls of multiclass_nms."""

from typing import Any

import torch
from torch import Tensor

from foveal import _definitions
from foveal._ops._sample import Sample, random_boxes
from foveal._ops.multiclass_nms import multiclass_nms


def _sample_inputs(scale: int) -> list[Tensor]:
    return [random_boxes(400 * scale, 100).view(2, -1, 4), torch.rand(2, 200 * scale, 5 * scale)]


def _sample_call(detect: Any, boxes: Tensor, scores: Tensor) -> Tensor:
    return torch.stack(detect(boxes, scores, 0.98, 0.3, 100)[:2])


SAMPLES = [Sample(multiclass_nms, _sample_call, _sample_inputs, _definitions.multiclass_nms)]
