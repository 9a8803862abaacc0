"""roi_align's samples as ONNX nodes, for the boxes that RoiAlign cannot take."""

import functools
import itertools
import operator

from foveal._onnx.arithmetic import Arithmetic, Term
from foveal._onnx.graph import Value
from foveal._ops._boxes import images_of


def lattice_fractions(m: Arithmetic, bins: list[int], ratio: int) -> list[Term]:
    """For each axis from x on, how far along its box each sample lies, as (bins, samples of a bin)."""
    if ratio <= 0:
        raise m.g.refuse(f"it needs a sampling_ratio above 0, which fixes the number of samples, but this is {ratio}")
    cells, steps = (list(itertools.product(*map(range, counts))) for counts in (bins, [ratio] * len(bins)))
    return [
        m.constant([[cell[axis] / bins[axis]] for cell in cells])
        + m.constant([(step[axis] + 0.5) / (ratio * bins[axis]) for step in steps])
        for axis in reversed(range(len(bins)))
    ]


def mean_of_samples(m: Arithmetic, input: Value, rois: Value, points: list[Term], bins: list[int]) -> Value:
    """`points` has the samples' positions from x on, each (K, bins, samples of a bin)."""
    g, rank = m.g, len(bins)
    channels = g.size(input, 1)
    pixels = g.Flatten(g.Transpose(m.term(input).value, perm=[0, *range(2, 2 + rank), 1]), axis=1 + rank)
    axes = []  # from the outermost: the extent, and the two taps
    for axis, point in enumerate(reversed(points)):
        extent = g.size(input, 2 + axis)
        is_inside, last = (point >= -1) & (m.term(extent) >= point), m.term(extent) - 1
        on_map = m.clamp(point, 0, last)
        low = m.floor(on_map)
        taps = (low, 1 - (on_map - low)), (m.minimum(low + 1, last), on_map - low)
        axes.append([(extent, g.indices(pixel.value), m.where(is_inside, weight, 0)) for pixel, weight in taps])

    terms = []
    for corner in itertools.product(*axes):
        place = g.Unsqueeze(images_of(g, rois), [1, 2])
        for extent, pixel, _ in corner:
            place = g.Add(g.Mul(place, extent), pixel)
        weight = functools.reduce(operator.mul, [weight for _, _, weight in corner])
        terms.append(
            g.ReduceSum(g.Mul(g.Gather(pixels, place, axis=0), g.Unsqueeze(weight.value, [3])), [2], keepdims=0)
        )
    mean = g.Div(g.Sum(*terms), g.cast(g.size(points[0].value, 2), m.dtype))
    return g.stored(g.reshape(g.Transpose(mean, perm=[0, 2, 1]), g.size(rois, 0), channels, *bins), g.dtype(input))
