"""ONNX export of roi_align_rotated."""

import math

from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._boxes.onnx import average_bilinear_samples, sample_fractions


@onnx_mapping("roi_align_rotated")
def _to_onnx(
    g: Graph, input: Value, rois: Value, scale: float, rows: int, columns: int, ratio: int, aligned: bool
) -> Value:
    m = Arithmetic(g, g.compute_type(input))
    _, x, y, width, height, angle = m.columns(g.Unsqueeze(rois, [1, 2]), 6)
    sides = [side * scale if aligned else m.maximum(side * scale, 1) for side in (width, height)]
    u, v = ((part - 0.5) * side for part, side in zip(sample_fractions(m, [rows, columns], ratio), sides, strict=True))
    cos, sin = m.cos(angle * (math.pi / 180)), m.sin(angle * (math.pi / 180))
    points = [x * scale - aligned / 2 + (u * cos + v * sin), y * scale - aligned / 2 + (v * cos - u * sin)]
    return average_bilinear_samples(m, input, rois, points, [rows, columns])
