"""ONNX export of roi_align."""

from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._boxes.onnx import (
    average_bilinear_samples,
    batch_indices,
    roi_align_node,
    sample_fractions,
    to_compute_type,
)


@onnx_mapping("roi_align")
def roi_align_to_onnx(
    g: Graph, input: Value, rois: Value, scale: float, rows: int, columns: int, ratio: int, aligned: bool
) -> Value:
    maps, rois, _ = to_compute_type(g, input, rois)
    result = roi_align_node(
        g, maps, g.columns(rois, range(1, 5)), batch_indices(g, rois), scale, (rows, columns), ratio, aligned
    )
    return g.cast_output(result, g.dtype(input))


@onnx_mapping("roi_align_3d")
def _volume_to_onnx(
    g: Graph, input: Value, rois: Value, scale: float, slices: int, rows: int, columns: int, ratio: int, aligned: bool
) -> Value:
    m, bins, points = Arithmetic(g, g.compute_type(input)), [slices, rows, columns], []
    edges = [edge * scale - aligned / 2 for edge in m.columns(g.Unsqueeze(rois, [1, 2]), 7)[1:]]
    for low, high, fraction in zip(edges[:3], edges[3:], sample_fractions(m, bins, ratio), strict=True):
        points.append(low + fraction * (high - low if aligned else m.maximum(high - low, 1)))
    return average_bilinear_samples(m, input, rois, points, bins)
