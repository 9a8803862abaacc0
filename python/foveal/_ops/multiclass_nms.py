"""A one-stage detector's last step."""

from typing import Any

import torch
from torch import Tensor

from foveal import _definitions
from foveal._front import public
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops.nms import node_arguments
from foveal._samples import SAMPLES, Sample, random_boxes
from foveal._vmap import MappedCall, register_vmap


@public()
def multiclass_nms(
    boxes: Tensor, scores: Tensor, score_threshold: float, iou_threshold: float, max_output: int, fmt: str = "xyxy"
) -> tuple[Tensor, Tensor, Tensor]:
    """Runs :func:`nms` within each class of each image, and keeps the image's best detections.

    Its results have fixed shapes, so a whole detector can compile and export as one graph.

    Args:
        boxes: (B, N, k), in the format ``fmt``.
        scores: (B, N, C), with any strides.
        score_threshold: A box is a candidate in every class in which its score is above this.
        iou_threshold: A candidate is dropped if its IoU with a kept one of its class is above this.
        max_output: The most detections in an image. Ties go to the lower box, and then to the lower class.
        fmt: As for :func:`box_iou`.

    Returns:
        The detections' box indices and classes, best first, each (B, max_output) and padded with -1; and their counts,
        (B,). All are int64.

    Example:
        >>> boxes = torch.tensor([[[0.0, 0, 10, 10], [0, 0, 10, 8]]])
        >>> scores = torch.tensor([[[0.9, 0.1], [0.8, 0.7]]])
        >>> foveal.multiclass_nms(boxes, scores, score_threshold=0.2, iou_threshold=0.5, max_output=3)
        (tensor([[ 0,  1, -1]]), tensor([[ 0,  1, -1]]), tensor([2]))
    """
    return torch.ops.foveal.multiclass_nms(boxes, scores, score_threshold, iou_threshold, max_output, fmt)


def _batched(call: MappedCall) -> Any:
    call.fold("boxes")
    call.fold("scores")
    return tuple(map(call.unfold, call.run()))


@onnx_mapping("multiclass_nms")
def _to_onnx(g: Graph, boxes: Value, scores: Value, lowest: float, threshold: float, most: int, fmt: str) -> Value:
    """The survivors' scores go back into a table of -inf, whose best entries are then the detections."""
    boxes, limit = node_arguments(g, boxes, threshold, fmt)
    scores, never = g.cast(scores, torch.float32), g.constant(-torch.inf, torch.float32)
    by_class = g.Transpose(scores, perm=[0, 2, 1])
    chosen = g.columns(
        g.NonMaxSuppression(boxes, by_class, [most], limit, g.constant([lowest], torch.float32)), [0, 2, 1]
    )
    table = g.ScatterND(g.Expand(never, g.Shape(scores)), chosen, g.GatherND(scores, chosen))
    best, places = g.TopK(g.Pad(g.Flatten(table, axis=1), [0, 0, 0, most], never), [most], axis=1, outputs=2)
    is_found, classes = g.Greater(best, never), g.Max(g.size(scores, 2), 1)
    found = g.Where(is_found, g.Div(places, classes), -1), g.Where(is_found, g.Mod(places, classes), -1)
    return *found, g.ReduceSum(g.indices(is_found), [1], keepdims=0)


def _sample_inputs(scale: int) -> list[Tensor]:
    return [random_boxes(400 * scale, 100).view(2, -1, 4), torch.rand(2, 200 * scale, 5 * scale)]


def _sample_call(detect: Any, boxes: Tensor, scores: Tensor) -> Tensor:
    return torch.stack(detect(boxes, scores, 0.98, 0.3, 100)[:2])


register_vmap(_batched, "multiclass_nms")
SAMPLES.append(Sample(multiclass_nms, _sample_call, _sample_inputs, _definitions.multiclass_nms))
