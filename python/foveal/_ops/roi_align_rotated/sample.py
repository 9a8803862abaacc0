"""Sample calls of roi_align_rotated."""

import torch
from torch import Tensor

from foveal import _definitions
from foveal._ops._boxes.sample import features_and_rois
from foveal._ops._sample import Sample, random_rotated_boxes
from foveal._ops.roi_align_rotated import roi_align_rotated


def _sample_inputs(scale: int) -> list[Tensor]:
    features, rois = features_and_rois(scale)
    return [features, torch.cat([rois[:, :1], random_rotated_boxes(len(rois), features.size(2))], 1)]


SAMPLES = [Sample(roi_align_rotated, lambda f, *x: f(*x, 7, 1.0, 2), _sample_inputs, _definitions.roi_align_rotated)]
