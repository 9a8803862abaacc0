"""torchvision's native operators, and the two that it composes in Python."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from foveal._accelerate import gives_box_gradients
from foveal._arguments import join_boxes
from foveal._ops.multi_scale_roi_align import octaves_of
from foveal._routing import is_plain_cpu, originals, redirect, replaced


def suppress_by_class(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    # A trace must outlive the routing.
    if is_plain_cpu(boxes) and is_plain_cpu(scores) and is_plain_cpu(idxs) and not torch.jit.is_tracing():
        try:
            return torch.ops.foveal.batched_nms(boxes, scores, idxs, iou_threshold)
        except RuntimeError:  # torchvision may take the call, and otherwise has its own words for it
            pass
    return originals["torchvision.ops.boxes.batched_nms"](boxes, scores, idxs, iou_threshold)


def _has_usual_levels(scales: list[float] | None, mapper: Any) -> bool:
    from torchvision.ops.poolers import LevelMapper

    if not scales or type(mapper) is not LevelMapper or mapper.eps != 1e-6:
        return False
    return (mapper.k_min, mapper.k_max) == octaves_of(scales) and type(mapper.s0) is type(mapper.lvl0) is int


def read_pyramid(levels: list[Tensor], boxes: list[Tensor], size: Any, ratio: int, scales: Any, mapper: Any) -> Tensor:
    is_plain = len(levels) > 0 and all(is_plain_cpu(x) for x in (*levels, *boxes)) and not torch.jit.is_tracing()
    if is_plain and _has_usual_levels(scales, mapper):
        try:
            rois = join_boxes("MultiScaleRoIAlign", boxes, levels[0])
            # If only the boxes require a gradient, torchvision's result requires one too, so that backward() can run.
            if gives_box_gradients() or not rois.requires_grad or any(level.requires_grad for level in levels):
                rois = rois if gives_box_gradients() else rois.detach()
                options = scales, *size, ratio, mapper.s0, mapper.lvl0
                return torch.ops.foveal.multi_scale_roi_align(levels, rois, *options, contiguous=True)
        except RuntimeError:
            pass
    return originals["torchvision.ops.poolers._multiscale_roi_align"](levels, boxes, size, ratio, scales, mapper)


def _batched_nms(boxes: Any, scores: Any, idxs: Any, iou_threshold: Any) -> Tensor:
    import foveal._adapters.torchvision as adapter

    return adapter.suppress_by_class(boxes, scores, idxs, iou_threshold)


def _multiscale_roi_align(
    x_filtered: Any, boxes: Any, output_size: Any, sampling_ratio: Any, scales: Any, mapper: Any
) -> Tensor:
    import foveal._adapters.torchvision as adapter

    return adapter.read_pyramid(x_filtered, boxes, output_size, sampling_ratio, scales, mapper)


def _convolution_to_onnx(context: Any, input: Any, weight: Any, offset: Any, *others: Any) -> Any:
    """In a trace, torchvision's numbers of groups are computed from sizes. ONNX needs them as constants."""
    from foveal._onnx.torchscript import symbolic

    channels, planes = input.type().varyingSizes()[1], offset.type().varyingSizes()[1]
    _, depth, rows, columns = weight.type().varyingSizes()
    groups = others[-3] if None in (channels, depth) else channels // depth
    offset_groups = others[-2] if None in (planes, rows, columns) else planes // (2 * rows * columns)
    return symbolic("deform_conv2d", context, input, weight, offset, *others[:-3], groups, offset_groups, others[-1])


@contextlib.contextmanager
def _convolution_in_torchscript_exporter() -> Iterator[None]:
    from torch.onnx._internal.torchscript_exporter.registration import registry

    name, opset = "torchvision::deform_conv2d", 19
    if registry.is_registered_op(name, opset):  # by the user
        yield
        return
    torch.onnx.register_custom_op_symbolic(name, _convolution_to_onnx, opset)
    try:
        yield
    finally:
        torch.onnx.unregister_custom_op_symbolic(name, opset)


@contextlib.contextmanager
def adapted() -> Iterator[None]:
    for name in ("nms", "ps_roi_align", "ps_roi_pool", "roi_align", "roi_pool"):
        redirect(f"torchvision::{name}", name)
    redirect("torchvision::deform_conv2d", "deform_conv2d", has_onnx_mapping=False)
    with (
        replaced(sys.modules.get("torchvision.ops.boxes"), "batched_nms", _batched_nms),
        replaced(sys.modules.get("torchvision.ops.poolers"), "_multiscale_roi_align", _multiscale_roi_align),
        _convolution_in_torchscript_exporter(),
    ):
        yield
