"""The ONNX mapping of deformable attention.

Its layout follows onnxruntime's profile. That runtime broadcasts and sums slowly over a short last axis, so the queries
come last. And the samples of all points together would not fit a cache, so they are never joined.
"""

import functools
from typing import Any

from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.grids import NEAREST, grid_sample_node, normalized_grid
from foveal._onnx.mappings import onnx_mapping

_MANY_QUERIES = 1024  # an encoder's, for which even one level's samples are too large


def _without_short_broadcasts(g: Graph, value: Value, tail: Value, steps: int = 4) -> Value:
    """Repeats the last steps of the model's own arithmetic, on operands that have the `tail` of the result's shape.

    Models scale and shift their offsets by (x, y) pairs, which takes onnxruntime a call for each pair. The values stay
    the same, and the exporter drops the nodes that this replaces.
    """
    if not g.rank(value):  # a number, as far as is known
        return value
    kind, operands = g.producer(value)
    if steps and kind in ("Add", "Sub", "Mul", "Div"):
        return getattr(g, kind)(*(_without_short_broadcasts(g, x, tail, steps - 1) for x in operands))
    return g.Expand(value, tail)


def _batches_of_points(g: Graph, locations: Value, levels: int, counts: list[int] | None) -> list[list[Any]]:
    """For each level, the (first, count) of the points that are sampled together."""
    _, queries, *_, last, _ = g.sizes(locations)
    if counts is None:
        if last is None:
            count = g.size(locations, 4)
            return [[(g.Mul(count, level), count)] for level in range(levels)]
        counts = [last] * levels
    spans = [(sum(counts[:level]), count) for level, count in enumerate(counts)]
    if queries is not None and queries < _MANY_QUERIES:
        return [[span] for span in spans]
    return [[(first + point, 1) for point in range(count)] or [(first, 0)] for first, count in spans]


@onnx_mapping("deform_attn")
def _deform_attn(
    g: Graph,
    value: Value,
    shapes: Value,
    starts: Value,
    locations: Value,
    weights: Value,
    counts: list[int] | None,
    is_discrete: bool,
) -> Value:
    """One GridSample for each level or each point, with the heads on the batch axis."""
    levels = g.sizes(shapes)[0] or g.sizes(locations)[3] if counts is None else len(counts)
    if levels is None:
        raise g.unsupported("the number of levels must be fixed, but spatial_shapes has a dynamic length")
    m, batches = Arithmetic(g, g.compute_type(value)), _batches_of_points(g, locations, levels, counts)
    images, pixels, heads, depth = (g.size(value, axis) for axis in range(4))
    folded_batch, channels, queries = g.Mul(images, heads), g.Mul(heads, depth), g.size(weights, 1)
    tail = g.shape(g.Slice(g.Shape(weights), [3], [5]), 2)
    points = g.Mul(g.size(weights, 4), levels) if counts is None else g.size(weights, 3)

    def by_point(samples: Value, *rest: int) -> Value:
        """To (N * heads, points of all levels, queries, *rest). Runtimes are fastest at swapping two axes."""
        rows = g.reshape(samples, images, queries, g.Mul(heads, points), *rest)
        return g.reshape(g.Transpose(rows, perm=[0, 2, 1, 3][: 3 + len(rest)]), folded_batch, points, queries, *rest)

    places = m.term(_without_short_broadcasts(g, locations, tail))
    grids = by_point((places if is_discrete else 2 * places - 1).value, 2)
    factors, rows = by_point(m.term(weights).value), g.reshape(m.term(value).value, images, pixels, channels)

    terms = []
    for level, spans in enumerate(batches):
        extent, start = g.indices(g.Gather(shapes, level, axis=0)), g.indices(g.Gather(starts, [level], axis=0))
        sizes = [g.Gather(extent, [axis], axis=0) for axis in range(2)]
        level_rows = g.Slice(rows, start, g.Add(start, g.Mul(*sizes)), [1])
        maps = g.reshape(g.Transpose(level_rows, perm=[0, 2, 1]), folded_batch, depth, extent)
        for first, count in spans:
            bounds = ([first], [first + count]) if isinstance(first, int) else (first, g.Add(first, count))
            grid, factor = (g.Slice(x, *bounds, [1]) for x in (grids, factors))
            if is_discrete:
                taps = [m.floor(x * m.term(n) + 0.5) for x, n in zip(m.columns(grid, 2), sizes[::-1], strict=True)]
                samples = grid_sample_node(g, maps, normalized_grid(m, taps, sizes), NEAREST, padding=1)
            else:
                samples = grid_sample_node(g, maps, grid)
            term = g.Mul(samples, g.Unsqueeze(factor, [1]))
            terms.append(term if isinstance(count, int) and count == 1 else g.ReduceSum(term, [2], keepdims=1))
    total = g.reshape(functools.reduce(g.Add, terms), images, channels, queries)
    return g.cast(g.Transpose(total, perm=[0, 2, 1]), g.dtype(value))
