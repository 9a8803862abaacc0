"""torchvision's native operators, and the work on boxes and masks that it composes in Python."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from foveal._accelerate import gpu
from foveal._accelerate.adapters._boxes import require_usual_eps, require_wide, upright_overlap, widened
from foveal._accelerate.adapters._guards import is_tracked, require_finite, require_on_host, values_of
from foveal._accelerate.adapters.torchvision import elastic, raft, transforms
from foveal._accelerate.patches import Function, Operator, Patch, Undo, require, without_onnx_mapping
from foveal._accelerate.state import state
from foveal._arguments import join_boxes
from foveal._front import is_exporting
from foveal._onnx import tracing_exporters
from foveal._ops.multi_scale_roi_align import level_range

_ROTATED = "cxcywhr", "xywhr", "xyxyxyxy"


def _gpu_threshold(threshold: float) -> float:
    return torch.ops.foveal._torchvisions_gpu_threshold(threshold)


_gpu_threshold._dynamo_marked_constant = True  # type: ignore[attr-defined]  # so Dynamo calls it as it traces


def _batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    require(isinstance(scores, Tensor) and isinstance(idxs, Tensor) and iou_threshold is not None, "absent arguments")
    if gpu.is_cuda(boxes):
        iou_threshold = _gpu_threshold(float(iou_threshold))
    return torch.ops.foveal.batched_nms(boxes, scores, idxs, iou_threshold)


def _has_usual_levels(scales: list[float] | None, mapper: Any) -> bool:
    from torchvision.ops.poolers import LevelMapper

    if not scales or type(mapper) is not LevelMapper or mapper.eps != 1e-6:
        return False
    return (mapper.k_min, mapper.k_max) == level_range(scales) and type(mapper.s0) is type(mapper.lvl0) is int


def _read_pyramid(
    x_filtered: list[Tensor], boxes: list[Tensor], output_size: Any, sampling_ratio: int, scales: Any, mapper: Any
) -> Tensor:
    require(len(x_filtered) > 0 and _has_usual_levels(scales, mapper), "an unusual choice of levels")
    require(len(boxes) <= x_filtered[0].size(0), "more lists of boxes than images")
    rois = join_boxes("MultiScaleRoIAlign", boxes, x_filtered[0])
    if not state.box_gradients:
        if rois.requires_grad and torch.compiler.is_compiling():
            # torchvision's result would require one too, so that backward() can run.
            require(any(level.requires_grad for level in x_filtered), "only the boxes require a gradient")
        is_recorded = is_exporting() or torch.jit.is_tracing()
        rois = rois.detach() if is_recorded else torch.ops.foveal._constant_boxes(rois)
    options = scales, *output_size, sampling_ratio, mapper.s0, mapper.lvl0
    return torch.ops.foveal.multi_scale_roi_align(x_filtered, rois, *options, contiguous=True)


def _generalized_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    return upright_overlap(boxes1, boxes2, "xyxy", "giou")


def _table_with_distance(mode: str) -> Callable[..., Tensor]:
    def serve(boxes1: Tensor, boxes2: Tensor, eps: float) -> Tensor:
        require_usual_eps(eps)
        return upright_overlap(boxes1, boxes2, "xyxy", mode)

    return serve


def _loss(mode: str) -> Callable[..., Tensor]:
    def serve(boxes1: Tensor, boxes2: Tensor, reduction: str, eps: float) -> Tensor:
        require(reduction in ("none", "mean", "sum"), "an unknown reduction")
        require(boxes1.shape == boxes2.shape and boxes1.numel() > 0, "no boxes, or lists of two shapes")
        require(eps > 0 or (eps == 0 and mode == "giou"), "an eps of zero or less")
        if mode == "ciou":  # torchvision gives it only to the aspect's weight
            require_usual_eps(eps)
        boxes1, boxes2 = (boxes if boxes.dtype == torch.float64 else boxes.float() for boxes in (boxes1, boxes2))
        losses = 1 - upright_overlap(boxes1, boxes2, "xyxy", mode, paired=True, epsilons=[eps, 0])
        return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()

    return serve


def _box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str) -> Tensor:
    if fmt not in _ROTATED:
        require(fmt in ("xyxy", "xywh", "cxcywh"), "an unknown format")
        return upright_overlap(boxes1, boxes2, fmt, "iou")
    require_wide(boxes1, boxes2)
    require_on_host(boxes1, "rotated boxes")
    require_finite("boxes", boxes1, boxes2)
    require(state.box_gradients or not (is_tracked(boxes1) or is_tracked(boxes2)), "rotated boxes with derivatives")
    # torchvision takes any four corners for a rectangle.
    convert = sys.modules["torchvision.ops.boxes"].box_convert
    lists = [boxes if fmt == "cxcywhr" else convert(boxes, fmt, "cxcywhr") for boxes in (boxes1, boxes2)]
    require(not any(values_of(boxes[..., 2:4] < 0).any() for boxes in lists), "rotated boxes with a negative side")
    return torch.ops.foveal.box_iou(*lists, "cxcywhr").float()


def _has_many_pairs(boxes1: Tensor, boxes2: Tensor, fmt: str) -> bool:
    """For rotated boxes, torchvision has a kernel of its own."""
    return fmt not in _ROTATED or boxes1.numel() * boxes2.numel() > 5000 or state.box_gradients


def _paste_masks(masks: Tensor, boxes: Tensor, img_shape: Any, padding: int) -> Tensor:
    """torchvision frames each mask with zeros, and stretches it over whole pixels."""
    require(padding >= 1, "masks without padding")
    require(masks.is_floating_point() and masks.dim() == 4 and masks.size(1) == 1, "unusual masks")
    require(len(masks) == len(boxes), "unusual masks")
    roi_heads = sys.modules["torchvision.models.detection.roi_heads"]
    framed, growth = roi_heads.expand_masks(masks if len(masks) else masks.detach(), padding)
    if len(masks) and gpu.is_cuda(masks) and torch.is_autocast_enabled(masks.device.type):
        framed = widened(framed)  # as CUDA's autocast does for torchvision's interpolate
    pixels = roi_heads.expand_boxes(boxes.detach(), growth).long()
    pixels = torch.cat([pixels[:, :2], pixels[:, 2:] + 1], 1)
    return torch.ops.foveal.paste_masks(framed[:, 0], pixels, *img_shape).unsqueeze(1)


def _convolution_to_onnx(context: Any, input: Any, weight: Any, offset: Any, *others: Any) -> Any:
    """In a trace, torchvision's numbers of groups are computed from sizes. ONNX needs them as constants."""
    from foveal._onnx.torchscript import symbolic

    channels, planes = input.type().varyingSizes()[1], offset.type().varyingSizes()[1]
    _, depth, rows, columns = weight.type().varyingSizes()
    groups = others[-3] if None in (channels, depth) else channels // depth
    offset_groups = others[-2] if None in (planes, rows, columns) else planes // (2 * rows * columns)
    return symbolic("deform_conv2d", context, input, weight, offset, *others[:-3], groups, offset_groups, others[-1])


class _ConvolutionInOnnx(Patch):
    """torchvision has no mapping of its own for the exporter with dynamo=False."""

    def apply(self) -> Undo:
        registry = tracing_exporters("_internal.registration").registry
        name, opset = "torchvision::deform_conv2d", 19
        if registry.is_registered_op(name, opset):  # by the user
            return lambda: None
        torch.onnx.register_custom_op_symbolic(name, _convolution_to_onnx, opset)
        return lambda: torch.onnx.unregister_custom_op_symbolic(name, opset)


without_onnx_mapping.add("torchvision::deform_conv2d")
PATCHES = [
    *Operator.all_of("torchvision", "torchvision"),
    _ConvolutionInOnnx("torch.onnx", "deform_conv2d", library="torchvision"),
    # torchvision's own steps for these two cannot be exported for any number of boxes.
    Function("torchvision.ops.boxes", "batched_nms", "batched_nms", _batched_nms, compiles=True, exports=True),
    Function(
        "torchvision.ops.poolers",
        "_multiscale_roi_align",
        "multi_scale_roi_align",
        _read_pyramid,
        relies_on=[("torchvision.ops.poolers", "LevelMapper")],
        compiles=True,
        exports=True,
        in_onnx=_read_pyramid,
    ),
    Function("torchvision.ops.boxes", "box_iou", "box_iou", _box_iou, pays=_has_many_pairs),
    Function("torchvision.ops.boxes", "generalized_box_iou", "box_iou", _generalized_box_iou),
    Function("torchvision.ops.boxes", "distance_box_iou", "box_iou", _table_with_distance("diou")),
    Function("torchvision.ops.boxes", "complete_box_iou", "box_iou", _table_with_distance("ciou")),
    Function("torchvision.ops.giou_loss", "generalized_box_iou_loss", "box_iou", _loss("giou")),
    Function("torchvision.ops.diou_loss", "distance_box_iou_loss", "box_iou", _loss("diou")),
    Function("torchvision.ops.ciou_loss", "complete_box_iou_loss", "box_iou", _loss("ciou")),
    Function(
        "torchvision.models.detection.roi_heads",
        "paste_masks_in_image",
        "paste_masks",
        _paste_masks,
        in_onnx=_paste_masks,
    ),
    *raft.PATCHES,
    *transforms.PATCHES,
    *elastic.PATCHES,
]
