"""Fast, fully differentiable vision operators for PyTorch."""

from foveal import _at_start  # noqa: F401, which must come before torch
from foveal._accelerate.acceleration import Acceleration, accelerate, report
from foveal._accelerate.report import Report, Tally
from foveal._library import cmake_prefix_path
from foveal._ops.box_iou import box_iou
from foveal._ops.connected_components import connected_components
from foveal._ops.correlation import correlation
from foveal._ops.deform_aggregate import deform_aggregate
from foveal._ops.deform_attn import deform_attn
from foveal._ops.deform_conv2d import DeformConv2d, deform_conv2d
from foveal._ops.deform_conv3d import DeformConv3d, deform_conv3d
from foveal._ops.flow_warp import flow_warp
from foveal._ops.grid_sample import grid_sample
from foveal._ops.linear_assignment import linear_assignment
from foveal._ops.multi_scale_roi_align import MultiScaleRoIAlign
from foveal._ops.multiclass_nms import multiclass_nms
from foveal._ops.nms import batched_nms, nms
from foveal._ops.paste_masks import paste_masks
from foveal._ops.position_sensitive import PSRoIAlign, PSRoIPool, ps_roi_align, ps_roi_pool
from foveal._ops.resize import resize
from foveal._ops.roi_align import RoIAlign, roi_align
from foveal._ops.roi_align_rotated import RoIAlignRotated, roi_align_rotated
from foveal._ops.roi_pool import RoIPool, roi_pool
from foveal._ops.soft_nms import soft_nms
from foveal._ops.splat import splat
from foveal._ops.warp import warp

__version__ = "0.4.0"

__all__ = [
    "Acceleration",
    "DeformConv2d",
    "DeformConv3d",
    "MultiScaleRoIAlign",
    "PSRoIAlign",
    "PSRoIPool",
    "Report",
    "RoIAlign",
    "RoIAlignRotated",
    "RoIPool",
    "Tally",
    "accelerate",
    "batched_nms",
    "box_iou",
    "cmake_prefix_path",
    "connected_components",
    "correlation",
    "deform_aggregate",
    "deform_attn",
    "deform_conv2d",
    "deform_conv3d",
    "flow_warp",
    "grid_sample",
    "linear_assignment",
    "multiclass_nms",
    "nms",
    "paste_masks",
    "ps_roi_align",
    "ps_roi_pool",
    "report",
    "resize",
    "roi_align",
    "roi_align_rotated",
    "roi_pool",
    "soft_nms",
    "splat",
    "warp",
]

from foveal import _earlier_paths, _library

_earlier_paths.restore()
if _library.is_loaded:
    from foveal import _onnx

    _onnx.register()
