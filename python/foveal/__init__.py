"""Fast, fully differentiable vision operators for PyTorch."""

from foveal import _library
from foveal._accelerate import Acceleration, accelerate
from foveal._deform import DeformConv2d, deform_attn, deform_conv2d
from foveal._grid_sample import grid_sample
from foveal._library import cmake_prefix_path
from foveal._multi_scale import MultiScaleRoIAlign
from foveal._nms import batched_nms, nms
from foveal._regions import PSRoIAlign, PSRoIPool, RoIAlign, RoIPool, ps_roi_align, ps_roi_pool, roi_align, roi_pool

__version__ = "0.1.0"

__all__ = [
    "Acceleration",
    "DeformConv2d",
    "MultiScaleRoIAlign",
    "PSRoIAlign",
    "PSRoIPool",
    "RoIAlign",
    "RoIPool",
    "accelerate",
    "batched_nms",
    "cmake_prefix_path",
    "deform_attn",
    "deform_conv2d",
    "grid_sample",
    "nms",
    "ps_roi_align",
    "ps_roi_pool",
    "roi_align",
    "roi_pool",
]

if _library.load():
    from foveal import _fake, _onnx, _vmap

    _fake.register()
    _onnx.register()
    _vmap.register()
