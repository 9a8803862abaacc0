"""Sample calls of paste_masks."""

from typing import Any

import torch
from torch import Tensor

from foveal import _definitions
from foveal._ops._sample import Sample, random_boxes
from foveal._ops.paste_masks import paste_masks


def _sample_call(paste: Any, masks: Tensor, boxes: Tensor) -> Tensor:
    return paste(masks, boxes, (8 * len(masks), 10 * len(masks)))


def _sample_inputs(scale: int) -> list[Tensor]:
    return [torch.rand(8 * scale, 14, 14), random_boxes(8 * scale, 64 * scale)]


SAMPLES = [Sample(paste_masks, _sample_call, _sample_inputs, _definitions.paste_masks)]
