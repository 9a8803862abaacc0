"""ONNX export of deform_attn."""

from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._sampling.onnx import NEAREST, grid_sample_node, normalized_grid


@onnx_mapping("deform_attn")
def _to_onnx(
    g: Graph,
    value: Value,
    shapes: Value,
    starts: Value,
    locations: Value,
    weights: Value,
    counts: list[int] | None,
    is_discrete: bool,
) -> Value:
    """One GridSample for each level, with the heads on the batch axis."""
    levels = g.sizes(shapes)[0] or g.sizes(locations)[3] if counts is None else len(counts)
    if levels is None:
        raise g.unsupported("the number of levels must be fixed, but spatial_shapes has a dynamic length")
    m = Arithmetic(g, g.compute_type(value))
    images, heads, depth = (g.size(value, axis) for axis in (0, 2, 3))
    folded_batch, queries = g.Mul(images, heads), g.size(locations, 1)
    maps = g.Transpose(m.term(value).value, perm=[0, 2, 3, 1])

    def of_level(samples: Value, level: int) -> Value:
        """Selects one level's (N, queries, heads, points, ...)."""
        if counts is None:
            return g.Gather(m.term(samples).value, level, axis=3)
        return g.Slice(m.term(samples).value, [sum(counts[:level])], [sum(counts[: level + 1])], [3])

    terms = []
    for level in range(levels):
        points = g.size(locations, 4) if counts is None else counts[level]
        extent, start = g.indices(g.Gather(shapes, level, axis=0)), g.indices(g.Gather(starts, [level], axis=0))
        sizes = [g.Gather(extent, [axis], axis=0) for axis in range(2)]
        level_map = g.reshape(g.Slice(maps, start, g.Add(start, g.Mul(*sizes)), [3]), folded_batch, depth, extent)
        grid = g.reshape(
            g.Transpose(of_level(locations, level), perm=[0, 2, 1, 3, 4]), folded_batch, queries, points, 2
        )
        if is_discrete:
            pixels = [m.floor(x * m.term(size) + 0.5) for x, size in zip(m.columns(grid, 2), sizes[::-1], strict=True)]
            samples = grid_sample_node(g, level_map, normalized_grid(m, pixels, sizes), NEAREST, padding=1)
        else:
            samples = grid_sample_node(g, level_map, (2 * m.term(grid) - 1).value)
        tap_weights = g.reshape(
            g.Transpose(of_level(weights, level), perm=[0, 2, 1, 3]), folded_batch, 1, queries, points
        )
        terms.append(g.ReduceSum(g.Mul(samples, tap_weights), [3], keepdims=0))
    total = g.reshape(g.Sum(*terms), images, g.Mul(heads, depth), queries)
    return g.cast(g.Transpose(total, perm=[0, 2, 1]), g.dtype(value))
