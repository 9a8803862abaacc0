"""ONNX export of flow_warp."""

from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._sampling.onnx import displaced_positions, sample_points


@onnx_mapping("flow_warp")
def _to_onnx(g: Graph, input: Value, flow: Value, mode: int, padding: int, fill: list[float] | None) -> Value:
    m = Arithmetic(g, g.compute_type(input))
    return sample_points(m, input, displaced_positions(m, flow), mode, padding, fill)
