"""detectron2's extension, and the operators that it registers in torch.ops.detectron2."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from foveal._accelerate.adapters._boxes import at_or_above
from foveal._accelerate.stand_in import StandIn, counted, kernels
from foveal._accelerate.stand_ins._shared import convolution, cuda_version, has_cuda
from foveal._accelerate.stand_ins._shared.positional_convolutions import with_convolutions
from foveal._arguments import pair
from foveal._imports import after_import

_EXTENSION = StandIn("detectron2._C")
_EXTENSION.members.update(get_compiler_version=lambda: "foveal", get_cuda_version=cuda_version, has_cuda=has_cuda)
_SCHEMAS = [
    "nms_rotated(Tensor boxes, Tensor scores, float threshold) -> Tensor",
    "box_iou_rotated(Tensor boxes1, Tensor boxes2) -> Tensor",
    "roi_align_rotated_forward(Tensor input, Tensor rois, float scale, int rows, int columns, int ratio) -> Tensor",
    "roi_align_rotated_backward(Tensor grad, Tensor rois, float scale, int rows, int columns, SymInt images, "
    "SymInt channels, SymInt height, SymInt width, int ratio) -> Tensor",
]
_libraries: list[torch.library.Library] = []  # which keeps them registered


@_EXTENSION.serves("nms")
def nms_rotated(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """Only its CPU kernel also suppresses an overlap that equals the threshold."""
    limit = at_or_above(threshold, torch.float64) if boxes.is_cpu else threshold
    return kernels.nms(boxes.reshape(-1, 5), scores, limit, None, "cxcywhr")


@_EXTENSION.serves("box_iou")
def box_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    return kernels.box_iou(boxes1.detach().reshape(-1, 5), boxes2.detach().reshape(-1, 5), "cxcywhr").float()


@_EXTENSION.serves("roi_align_rotated")
def roi_align_rotated_forward(input: Tensor, rois: Tensor, scale: float, rows: int, columns: int, ratio: int) -> Tensor:
    return kernels.roi_align_rotated(input, rois.detach(), scale, rows, columns, ratio, True, None, True)


@_EXTENSION.serves("roi_align_rotated")
def roi_align_rotated_backward(grad: Tensor, rois: Tensor, *options: Any) -> Tensor:
    return kernels.roi_align_rotated_backward(grad, rois, *options, True)


with_convolutions(_EXTENSION, "deform_conv_backward_filter")


def _convolve_on_cpu(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    deformable_groups: int = 1,
) -> Tensor:
    sizes = {"stride": stride, "padding": padding, "dilation": dilation}
    window = [*(own for item in sizes.items() for own in pair("DeformConv", *item)), groups, deformable_groups]
    if offset.requires_grad and offset.dim() == 4:
        moves = offset.unflatten(1, (-1, *weight.shape[2:], 2))
        offset = torch.where(convolution.is_skipped(offset, weight, window), moves.detach(), moves).flatten(1, 4)
    return kernels.deform_conv2d(
        input, weight, convolution.without_nan(offset), mask, bias, *window, mask is not None, None, True
    )


def _let_cpus_convolve() -> None:
    """detectron2's own wrappers refuse CPU tensors, before they would call the extension."""
    layers, modulated = sys.modules["detectron2.layers.deform_conv"], counted("deform_conv2d", _convolve_on_cpu)

    def plain(input: Tensor, offset: Tensor, weight: Tensor, *options: Any) -> Tensor:
        return modulated(input, offset, None, weight, None, *options[:5])

    def by_device(original: Callable[..., Tensor], on_cpu: Callable[..., Tensor], *arguments: Any) -> Tensor:
        return (on_cpu if arguments[0].is_cpu and arguments[0].dim() == 4 else original)(*arguments)

    for name, on_cpu in (("deform_conv", plain), ("modulated_deform_conv", modulated)):
        if name in vars(layers):
            setattr(layers, name, functools.partial(by_device, getattr(layers, name), on_cpu))


def _evaluate_with_pycocotools() -> None:
    """That is what detectron2 does without an extension. The compiled evaluation only gives the same numbers sooner."""
    module = vars(sys.modules["detectron2.evaluation.fast_eval_api"])
    if "COCOeval" in module:
        module["COCOeval_opt"] = module["COCOeval"]


def _map_to_onnx() -> None:
    """A trace holds these operators, and not those that they call."""
    symbolic = sys.modules["foveal._onnx.torchscript"].symbolic
    mappings = {
        "roi_align_rotated_forward": lambda graph, *given: symbolic("roi_align_rotated", graph, *given, True),
        "box_iou_rotated": lambda graph, *given: symbolic("box_iou", graph, *given, "cxcywhr"),
    }
    for name, mapping in mappings.items():
        torch.onnx.register_custom_op_symbolic(f"detectron2::{name}", mapping, 9)


@_EXTENSION.prepares
def _register(extension: ModuleType) -> None:
    _libraries.append(torch.library.Library("detectron2", "FRAGMENT"))
    for schema in _SCHEMAS:
        name = _libraries[0].define(schema)
        _libraries[0].impl(name, getattr(extension, name), "CompositeImplicitAutograd")
    after_import("foveal._onnx.torchscript", _map_to_onnx)
    after_import("detectron2.layers.deform_conv", _let_cpus_convolve)
    after_import("detectron2.evaluation.fast_eval_api", _evaluate_with_pycocotools)


PATCHES = [_EXTENSION]
