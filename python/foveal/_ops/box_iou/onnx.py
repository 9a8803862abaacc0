"""ONNX export of box_iou."""

import torch

from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._overlaps import WIDTHS, overlap


@onnx_mapping("box_iou")
def _to_onnx(
    g: Graph, boxes1: Value, boxes2: Value, fmt: str, mode: str, paired: bool, epsilons: list[float] | None
) -> Value:
    eps, for_heights = epsilons or (0, 0)
    if for_heights:
        raise g.unsupported("it has no form with an epsilon for heights")
    m = Arithmetic(g, torch.promote_types(g.compute_type(boxes1), g.compute_type(boxes2)))
    if not paired:
        boxes1, boxes2 = g.Unsqueeze(boxes1, [-2]), g.Unsqueeze(boxes2, [-3])
    return overlap(m, m.columns(boxes1, WIDTHS[fmt]), m.columns(boxes2, WIDTHS[fmt]), fmt, mode, eps).value
