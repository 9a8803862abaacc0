"""Sample calls of multi_scale_roi_align."""

from typing import Any

from torch import Tensor

from foveal import _torchvision_definitions
from foveal._ops._boxes.sample import features_and_rois
from foveal._ops._sample import Sample
from foveal._ops.multi_scale_roi_align import MultiScaleRoIAlign


def _sample_call(module: Any, fine: Tensor, coarse: Tensor, boxes: Tensor) -> Tensor:
    side = fine.size(2)
    pool = module(["fine", "coarse"], 7, 2, canonical_scale=side, canonical_level=4)
    return pool({"fine": fine, "coarse": coarse}, [boxes], [(side, side)])


def _sample_inputs(scale: int) -> list[Tensor]:
    fine, rois = features_and_rois(scale)
    return [fine, fine[:, :, ::2, ::2].clone(), rois[:, 1:].clone()]


SAMPLES = [Sample(MultiScaleRoIAlign, _sample_call, _sample_inputs, _torchvision_definitions.multi_scale_roi_align)]
