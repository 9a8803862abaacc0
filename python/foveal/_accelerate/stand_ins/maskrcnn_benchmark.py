"""The extension of maskrcnn-benchmark, which GLIP and much scene-graph code have copied."""

from typing import Any

from torch import Tensor

from foveal._accelerate.stand_in import StandIn, kernels
from foveal._accelerate.stand_ins._shared import pixel_boxes
from foveal._accelerate.stand_ins._shared.focal_loss import focal_loss, focal_slope
from foveal._accelerate.stand_ins._shared.positional_convolutions import with_convolutions

_EXTENSION = StandIn("maskrcnn_benchmark._C")
_EXTENSION.serves("nms")(pixel_boxes.nms)
_EXTENSION.serves("nms")(pixel_boxes.ml_nms)
with_convolutions(_EXTENSION, "deform_conv_backward_parameters")


@_EXTENSION.serves("roi_align")
def roi_align_forward(input: Tensor, rois: Tensor, scale: float, rows: int, columns: int, ratio: int) -> Tensor:
    return kernels.roi_align(input, rois.detach(), scale, rows, columns, ratio, False).contiguous()


@_EXTENSION.serves("roi_align")
def roi_align_backward(grad: Tensor, rois: Tensor, *options: Any) -> Tensor:
    return kernels.roi_align_backward(grad, rois, *options, False)


@_EXTENSION.serves("roi_pool")
def roi_pool_forward(input: Tensor, rois: Tensor, scale: float, rows: int, columns: int) -> tuple[Tensor, ...]:
    return tuple(own.contiguous() for own in kernels.roi_pool(input, rois.detach(), scale, rows, columns))


@_EXTENSION.serves("roi_pool")
def roi_pool_backward(grad: Tensor, _input: Tensor, rois: Tensor, argmax: Tensor, *options: Any) -> Tensor:
    return kernels.roi_pool_backward(grad, rois, argmax, *options)


@_EXTENSION.serves("sigmoid_focal_loss")
def sigmoid_focalloss_forward(logits: Tensor, labels: Tensor, _classes: int, gamma: float, alpha: float) -> Tensor:
    """The label 0 is the background, and a negative one is ignored."""
    return focal_loss(logits, labels - 1, gamma, alpha) * (labels >= 0)[:, None]


@_EXTENSION.serves("sigmoid_focal_loss")
def sigmoid_focalloss_backward(
    logits: Tensor, labels: Tensor, grad: Tensor, _classes: int, gamma: float, alpha: float
) -> Tensor:
    return grad * focal_slope(logits, labels - 1, gamma, alpha) * (labels >= 0)[:, None]


PATCHES = [_EXTENSION]
