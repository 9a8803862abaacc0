"""Sample calls of box_iou."""

from torch import Tensor

from foveal import _definitions
from foveal._ops._sample import Sample, random_rotated_boxes
from foveal._ops.box_iou import box_iou


def _sample_inputs(scale: int) -> list[Tensor]:
    return [random_rotated_boxes(count * scale, 100) for count in (20, 300)]


SAMPLES = [Sample(box_iou, lambda f, a, b: f(a, b, "cxcywhr"), _sample_inputs, _definitions.box_iou, "rotated")]
