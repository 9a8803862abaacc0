"""ONNX export of paste_masks."""

from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping


@onnx_mapping("paste_masks", dynamic=("height", "width"))
def _to_onnx(g: Graph, masks: Value, boxes: Value, height: Value, width: Value, threshold: float | None) -> Value:
    """Separable bilinear interpolation: a MatMul for each axis, with (K, image size, mask size) weights."""
    m = Arithmetic(g, g.compute_type(masks))
    edges, weights = m.columns(g.Unsqueeze(boxes, [1, 2]), 4), []
    for axis, pixels in enumerate((width, height)):
        cells, side = g.Squeeze(g.size(masks, 2 - axis)), edges[2 + axis] - edges[axis]
        from_low = m.term(g.Unsqueeze(g.range(pixels), [1])) + 0.5 - edges[axis]
        distance = from_low / (side / m.term(cells)) - 0.5 - m.term(g.Range(0, cells, 1))
        weights.append(m.where(side > 0, m.relu(1 - m.abs(distance)), 0).value)
    pasted = g.MatMul(g.MatMul(weights[1], m.term(masks).value), g.Transpose(weights[0], perm=[0, 2, 1]))
    if threshold is not None:
        return g.GreaterOrEqual(pasted, m.constant(threshold).value)
    return g.cast(pasted, g.dtype(masks)) if g.dtype(masks).is_floating_point else pasted
