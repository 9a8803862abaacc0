"""connected_components has no ONNX form. This mapping makes the export say why."""

from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping


@onnx_mapping("connected_components")
def _to_onnx(g: Graph, *_: Value) -> Value:
    raise g.unsupported("no standard node labels regions")
