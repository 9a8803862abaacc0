"""The overlap of upright, rotated and three-dimensional boxes."""

from typing import Any

import torch
from torch import Tensor

from foveal import _definitions
from foveal._front import public
from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._overlaps import WIDTHS, overlap
from foveal._samples import SAMPLES, Sample, random_rotated_boxes
from foveal._vmap import MappedCall, register_vmap


@public()
def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy", mode: str = "iou", paired: bool = False) -> Tensor:
    """How much each box of one list overlaps each box of another.

    Differentiable to any order in both, so that it can serve as a loss.

    Args:
        boxes1: (..., N, k).
        boxes2: (..., M, k). The leading axes broadcast.
        fmt: ``"xyxy"``, ``"xywh"`` or ``"cxcywh"`` for upright boxes; ``"cxcywhr"`` or ``"xywhr"`` for rotated
            ones, with angles in degrees, anticlockwise; ``"xyxyxyxy"`` for the convex hull of four corners in any
            order; or ``"xyzxyz"`` for cuboids.
        mode: ``"iou"`` divides the intersection by the union, and ``"iof"`` by the first box's area. ``"probiou"`` is
            the overlap of Gaussians that stand for rotated boxes or four corners.
        paired: Whether to broadcast box against box, in place of taking all pairs.

    Returns:
        (..., N, M), or (..., N) if ``paired``. It is float64 if either list is, and otherwise float32.

    Example:
        >>> a, b = torch.tensor([[0.0, 0, 4, 2, 0]]), torch.tensor([[0.0, 0, 4, 2, 90]])
        >>> foveal.box_iou(a, b, fmt="cxcywhr")
        tensor([[0.3333]])
    """
    return torch.ops.foveal.box_iou(boxes1, boxes2, fmt, mode, paired)


def _batched(call: MappedCall) -> Any:
    """The mapped axis becomes the first of those that broadcast."""
    shapes = [call.leading(name).shape for name in ("boxes1", "boxes2")]
    rank = max(map(len, shapes))
    for boxes, directions, shape in zip(("boxes1", "boxes2"), ("directions", "other_directions"), shapes, strict=True):
        padded = (call.size, *[1] * (rank - len(shape)), *shape[1:])
        call.values[boxes] = call.leading(boxes).reshape(padded)
        if call.values[directions] is not None:
            stack = call.leading(directions).movedim(0, 1)
            call.values[directions] = stack.reshape(len(stack), *padded)
    if "grad" not in call.values:
        return call.run()
    call.values["grad"] = call.leading("grad")
    return tuple(None if x is None else x.view(shape) for x, shape in zip(call.run(), shapes, strict=True))


@onnx_mapping("box_iou")
def _to_onnx(g: Graph, boxes1: Value, boxes2: Value, fmt: str, mode: str, paired: bool) -> Value:
    m = Arithmetic(g, torch.promote_types(g.compute_type(boxes1), g.compute_type(boxes2)))
    if not paired:
        boxes1, boxes2 = g.Unsqueeze(boxes1, [-2]), g.Unsqueeze(boxes2, [-3])
    return overlap(m, m.columns(boxes1, WIDTHS[fmt]), m.columns(boxes2, WIDTHS[fmt]), fmt, mode).value


def _sample_inputs(scale: int) -> list[Tensor]:
    return [random_rotated_boxes(count * scale, 100) for count in (20, 300)]


register_vmap(_batched, "box_iou", "box_iou_backward")
SAMPLES.append(Sample(box_iou, lambda iou, a, b: iou(a, b, "cxcywhr"), _sample_inputs, _definitions.box_iou, "rotated"))
