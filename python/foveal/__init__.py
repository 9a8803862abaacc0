"""Fast, fully differentiable vision operators for PyTorch."""

from foveal import _library
from foveal._library import cmake_prefix_path
from foveal._nms import batched_nms, nms
from foveal._regions import RoIAlign, roi_align

__version__ = "0.1.0"

__all__ = [
    "RoIAlign",
    "batched_nms",
    "cmake_prefix_path",
    "nms",
    "roi_align",
]

if _library.load():
    from foveal import _fake, _vmap

    _fake.register()
    _vmap.register()
