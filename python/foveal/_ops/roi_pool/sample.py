"""Sample calls of roi_pool."""

from foveal import _torchvision_definitions
from foveal._ops._boxes.sample import features_and_rois
from foveal._ops._sample import Sample
from foveal._ops.roi_pool import roi_pool

SAMPLES = [Sample(roi_pool, lambda f, x, rois: f(x, rois, 7), features_and_rois, _torchvision_definitions.roi_pool)]
