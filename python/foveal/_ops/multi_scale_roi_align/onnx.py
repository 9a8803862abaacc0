"""ONNX export of multi_scale_roi_align."""

import math

import torch

from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._boxes.onnx import batch_indices, roi_align_node, to_compute_type
from foveal._ops.multi_scale_roi_align import (
    level_range,
)
from foveal._ops.roi_align.onnx import roi_align_to_onnx


@onnx_mapping("multi_scale_roi_align")
def _to_onnx(
    g: Graph,
    features: list[Value],
    rois: Value,
    scales: list[float],
    rows: int,
    columns: int,
    ratio: int,
    canonical_scale: int,
    canonical_level: int,
) -> Value:
    if len(features) == 1:
        return roi_align_to_onnx(g, features[0], rois, scales[0], rows, columns, ratio, False)
    _, rois, dtype = to_compute_type(g, features[0], rois)
    x1, y1, x2, y2 = (g.Gather(rois, column, axis=1) for column in range(1, 5))
    area = g.Mul(g.Sub(x2, x1), g.Sub(y2, y1))
    relative = g.cast(g.Div(g.Sqrt(area), g.constant(canonical_scale, dtype)), torch.float64)
    levels = g.cast(g.Div(g.Log(relative), g.constant(math.log(2), torch.float64)), dtype)
    levels = g.Floor(g.Add(g.Add(g.constant(canonical_level, dtype), levels), g.constant(1e-6, dtype)))
    finest, coarsest = level_range(scales)
    levels = g.Min(g.Max(levels, g.constant(finest, dtype)), g.constant(coarsest, dtype))
    has_level = g.GreaterOrEqual(area, g.constant(0, dtype))

    result = g.zeros(g.shape(g.size(rois, 0), g.size(features[0], 1), rows, columns), dtype)
    for level, (maps, scale) in enumerate(zip(features, scales, strict=True)):
        members = g.Squeeze(g.NonZero(g.And(has_level, g.Equal(levels, g.constant(finest + level, dtype)))), [0])
        level_rois = g.Gather(rois, members, axis=0)
        crops = roi_align_node(
            g,
            g.cast(maps, dtype),
            g.columns(level_rois, range(1, 5)),
            batch_indices(g, level_rois),
            scale,
            (rows, columns),
            ratio,
            False,
        )
        result = g.ScatterND(result, g.Unsqueeze(members, [1]), crops)
    return g.cast_output(result, g.dtype(features[0]))
