"""Sample calls of soft_nms."""

import torch
from torch import Tensor

from foveal import _definitions
from foveal._ops._sample import Sample, random_boxes
from foveal._ops.soft_nms import soft_nms


def _sample_inputs(scale: int) -> list[Tensor]:
    return [random_boxes(100 * scale, 100), torch.rand(100 * scale)]


SAMPLES = [Sample(soft_nms, lambda f, *x: f(*x)[0], _sample_inputs, _definitions.soft_nms)]
