"""ONNX export of roi_pool."""

from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._boxes.onnx import to_compute_type


@onnx_mapping("roi_pool_values")
def _to_onnx(g: Graph, input: Value, rois: Value, scale: float, rows: int, columns: int) -> Value:
    maps, rois, _ = to_compute_type(g, input, rois)
    return g.cast(g.MaxRoiPool(maps, rois, pooled_shape=[rows, columns], spatial_scale=float(scale)), g.dtype(input))
