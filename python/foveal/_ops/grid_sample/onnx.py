"""ONNX export of grid_sample."""

from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._sampling.onnx import sample_grid


@onnx_mapping("grid_sample")
def _to_onnx(g: Graph, input: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    return sample_grid(g, input, g.cast(grid, g.compute_type(input)), mode, padding, align_corners)
