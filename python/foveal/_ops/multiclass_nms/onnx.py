"""ONNX export of multiclass_nms."""

import torch

from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops.nms.onnx import nms_node_inputs


@onnx_mapping("multiclass_nms")
def _to_onnx(
    g: Graph, boxes: Value, scores: Value, score_threshold: float, threshold: float, max_output: int, fmt: str
) -> Value:
    """Scatters the kept scores into a table of -inf, and takes its top k as the detections."""
    boxes, limit = nms_node_inputs(g, boxes, threshold, fmt)
    scores, minus_inf = g.cast(scores, torch.float32), g.constant(-torch.inf, torch.float32)
    by_class = g.Transpose(scores, perm=[0, 2, 1])
    chosen = g.columns(
        g.NonMaxSuppression(boxes, by_class, [max_output], limit, g.constant([score_threshold], torch.float32)),
        [0, 2, 1],
    )
    table = g.ScatterND(g.Expand(minus_inf, g.Shape(scores)), chosen, g.GatherND(scores, chosen))
    best, indices = g.TopK(
        g.Pad(g.Flatten(table, axis=1), [0, 0, 0, max_output], minus_inf), [max_output], axis=1, outputs=2
    )
    is_found, classes = g.Greater(best, minus_inf), g.Max(g.size(scores, 2), 1)
    found = g.Where(is_found, g.Div(indices, classes), -1), g.Where(is_found, g.Mod(indices, classes), -1)
    return *found, g.ReduceSum(g.indices(is_found), [1], keepdims=0)
