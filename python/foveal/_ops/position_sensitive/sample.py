"""Sample calls of ps_roi_align and ps_roi_pool."""

from torch import Tensor

from foveal import _torchvision_definitions
from foveal._ops._boxes.sample import features_and_rois
from foveal._ops._sample import Sample
from foveal._ops.position_sensitive import ps_roi_align, ps_roi_pool


def _sample_inputs(scale: int) -> list[Tensor]:
    return features_and_rois(scale, channels=7 * 7)


SAMPLES = [
    Sample(ps_roi_align, lambda f, *x: f(*x, 7), _sample_inputs, _torchvision_definitions.ps_roi_align),
    Sample(ps_roi_pool, lambda f, *x: f(*x, 7), _sample_inputs, _torchvision_definitions.ps_roi_pool),
]
