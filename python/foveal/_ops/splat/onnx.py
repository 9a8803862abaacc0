"""ONNX export of splat."""

import itertools

from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._sampling.onnx import displaced_positions, spatial_sizes


def _scatter_add(m: Arithmetic, input: Value, flow: Value) -> Value:
    """One ScatterElements for each bilinear corner."""
    g, axes = m.g, []
    for size, point in zip(spatial_sizes(g, flow), reversed(displaced_positions(m, flow)), strict=True):
        low, taps = m.floor(point), []
        for pixel, weight in ((low, 1 - (point - low)), (low + 1, point - low)):
            is_inside = (pixel >= 0) & (m.term(size) > pixel)
            taps.append((size, g.indices(m.where(is_inside, pixel, 0).value), m.where(is_inside, weight, 0).value))
        axes.append(taps)
    pixels = g.Reshape(input, [0, 0, -1])
    sums = g.zeros(g.Shape(pixels), m.dtype)
    for (_, flat_index, weight), *inner in itertools.product(*axes):
        for size, pixel, factor in inner:
            flat_index, weight = g.Add(g.Mul(flat_index, size), pixel), g.Mul(weight, factor)
        indices = g.Expand(g.Reshape(flat_index, [0, 1, -1]), g.Shape(pixels))
        sums = g.ScatterElements(sums, indices, g.Mul(pixels, g.Reshape(weight, [0, 1, -1])), axis=2, reduction="add")
    return g.Reshape(sums, g.Shape(input))


@onnx_mapping("splat")
@onnx_mapping("splat_weighted")
def _to_onnx(g: Graph, input: Value, flow: Value, weight: Value = None) -> Value:
    m = Arithmetic(g, g.compute_type(input))
    if weight is None:
        return g.cast(_scatter_add(m, m.term(input).value, flow), g.dtype(input))
    sums, weights = (m.term(_scatter_add(m, x.value, flow)) for x in (m.term(input) * m.term(weight), m.term(weight)))
    return g.cast(m.where(m.abs(weights) > 0, sums / weights, 0 * weights).value, g.dtype(input))
