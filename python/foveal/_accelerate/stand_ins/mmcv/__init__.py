"""mmcv-lite, which is mmcv without its compiled module. foveal stands in for that module, on every device."""

from types import FunctionType
from typing import Any

from torch import Tensor

from foveal._accelerate.adapters._attention import attend_to_levels
from foveal._accelerate.adapters._boxes import from_clockwise_radians
from foveal._accelerate.known.live import Unknown
from foveal._accelerate.patches import Function
from foveal._accelerate.stand_in import HAS_ITS_OWN, kernels
from foveal._accelerate.stand_ins.mmcv import boxes, convolutions, regions, sampling, training  # noqa: F401 (they fill it)
from foveal._accelerate.stand_ins.mmcv.extension import EXTENSION


class _InLite(Function):
    def _find(self) -> FunctionType:
        if not EXTENSION.is_in_use():
            raise Unknown(HAS_ITS_OWN)
        return super()._find()


class _WithoutOriginal(_InLite):
    """For a function whose own code ends in an operator that foveal lacks."""

    needs_kernels = False

    def refusal(self, arguments: tuple[Any, ...]) -> str:
        return ""


def _paired_overlap(box1: Tensor, box2: Tensor) -> Tensor:
    turned = from_clockwise_radians(box1), from_clockwise_radians(box2)
    return kernels.box_iou(*turned, "cxcywhr", "iou", True).to(box1.dtype)


def _paired_cuboid_overlap(box3d1: Tensor, box3d2: Tensor) -> Tensor:
    turned = from_clockwise_radians(box3d1), from_clockwise_radians(box3d2)
    return kernels.box_iou(*turned, "cxcyczwhdr", "iou", True).to(box3d1.dtype)


PATCHES = [
    EXTENSION,
    # On a CPU, mmcv's attention does not call its extension.
    _InLite(
        "mmcv.ops.multi_scale_deform_attn",
        "multi_scale_deformable_attn_pytorch",
        "deform_attn",
        attend_to_levels,
        compiles=True,
        in_onnx=attend_to_levels,
    ),
    _WithoutOriginal(
        "mmcv.ops.diff_iou_rotated", "diff_iou_rotated_2d", "box_iou", _paired_overlap, compiles=True, exports=True
    ),
    _WithoutOriginal(
        "mmcv.ops.diff_iou_rotated",
        "diff_iou_rotated_3d",
        "box_iou",
        _paired_cuboid_overlap,
        compiles=True,
        exports=True,
    ),
]
