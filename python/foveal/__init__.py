"""Fast, fully differentiable vision operators for PyTorch."""

from foveal import _library
from foveal._grid_sample import grid_sample
from foveal._library import cmake_prefix_path
from foveal._multi_scale import MultiScaleRoIAlign
from foveal._nms import batched_nms, nms
from foveal._regions import PSRoIAlign, PSRoIPool, RoIAlign, RoIPool, ps_roi_align, ps_roi_pool, roi_align, roi_pool

__version__ = "0.1.0"

__all__ = [
    "MultiScaleRoIAlign",
    "PSRoIAlign",
    "PSRoIPool",
    "RoIAlign",
    "RoIPool",
    "batched_nms",
    "cmake_prefix_path",
    "grid_sample",
    "nms",
    "ps_roi_align",
    "ps_roi_pool",
    "roi_align",
    "roi_pool",
]

if _library.load():
    from foveal import _fake, _vmap

    _fake.register()
    _vmap.register()
