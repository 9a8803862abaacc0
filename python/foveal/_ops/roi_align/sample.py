"""Sample calls of roi_align."""

import torch
from torch import Tensor

from foveal import _definitions
from foveal._ops._boxes.sample import features_and_rois
from foveal._ops._sample import Sample
from foveal._ops.roi_align import roi_align


def _volume_and_boxes(scale: int) -> list[Tensor]:
    count, side = 6 * scale**2, 8 * scale
    low = torch.rand(count, 3) * 0.7 * side
    rois = torch.cat([torch.randint(2, (count, 1)), low, low + 1 + torch.rand(count, 3) * 0.3 * side], 1)
    return [torch.rand(2, 4 * scale, side, side, side), rois]


SAMPLES = [
    Sample(roi_align, lambda f, x, rois: f(x, rois, 7, 1.0, 2, True), features_and_rois, _definitions.roi_align),
    Sample(roi_align, lambda f, *x: f(*x, 4, 1.0, 2), _volume_and_boxes, _definitions.roi_align, "of volumes"),
]
