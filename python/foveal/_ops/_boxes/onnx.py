"""ONNX subgraphs shared by the region operators."""

import functools
import itertools
import operator

import torch

from foveal._onnx.arithmetic import Arithmetic, Term
from foveal._onnx.graph import Graph, Value


def to_compute_type(g: Graph, input: Value, rois: Value) -> tuple[Value, Value, torch.dtype]:
    dtype = g.compute_type(input)
    return g.cast(input, dtype), g.cast(rois, dtype), dtype


def batch_indices(g: Graph, rois: Value) -> Value:
    return g.cast(g.Gather(rois, 0, axis=1), torch.int64)


def roi_align_node(
    g: Graph, maps: Value, corners: Value, images: Value, scale: float, size: tuple[int, int], ratio: int, aligned: bool
) -> Value:
    if aligned and ratio <= 0:  # onnxruntime fails on an inverted box. An empty one also gives 0.
        corners = g.Max(corners, g.columns(corners, [0, 1, 0, 1]))
    return g.RoiAlign(
        maps,
        corners,
        images,
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=size[0],
        output_width=size[1],
        sampling_ratio=max(ratio, 0),
        spatial_scale=float(scale),
    )


def sample_fractions(m: Arithmetic, bins: list[int], ratio: int) -> list[Term]:
    """The sample positions as fractions of a box's side: a (bins, samples per bin) constant for each axis, x first."""
    if ratio <= 0:
        raise m.g.unsupported(
            f"it needs a sampling_ratio above 0, which fixes the number of samples, but this is {ratio}"
        )
    cells, steps = (list(itertools.product(*map(range, counts))) for counts in (bins, [ratio] * len(bins)))
    return [
        m.constant([[cell[axis] / bins[axis]] for cell in cells])
        + m.constant([(step[axis] + 0.5) / (ratio * bins[axis]) for step in steps])
        for axis in reversed(range(len(bins)))
    ]


def average_bilinear_samples(m: Arithmetic, input: Value, rois: Value, points: list[Term], bins: list[int]) -> Value:
    """roi_align from Gather nodes, for boxes that RoiAlign cannot take (rotated or 3D).

    `points` holds the sample coordinates, x first, each (K, bins, samples per bin).
    """
    g, rank = m.g, len(bins)
    channels = g.size(input, 1)
    pixels = g.Flatten(g.Transpose(m.term(input).value, perm=[0, *range(2, 2 + rank), 1]), axis=1 + rank)
    axes = []  # for each axis, outermost first: two taps, as (extent, index, weight)
    for axis, point in enumerate(reversed(points)):
        extent = g.size(input, 2 + axis)
        is_inside, last = (point >= -1) & (m.term(extent) >= point), m.term(extent) - 1
        clamped = m.clamp(point, 0, last)
        low = m.floor(clamped)
        taps = (low, 1 - (clamped - low)), (m.minimum(low + 1, last), clamped - low)
        axes.append([(extent, g.indices(pixel.value), m.where(is_inside, weight, 0)) for pixel, weight in taps])

    terms = []
    for corner in itertools.product(*axes):
        flat_index = g.Unsqueeze(batch_indices(g, rois), [1, 2])
        for extent, pixel, _ in corner:
            flat_index = g.Add(g.Mul(flat_index, extent), pixel)
        weight = functools.reduce(operator.mul, [weight for _, _, weight in corner])
        terms.append(
            g.ReduceSum(g.Mul(g.Gather(pixels, flat_index, axis=0), g.Unsqueeze(weight.value, [3])), [2], keepdims=0)
        )
    mean = g.Div(g.Sum(*terms), g.cast(g.size(points[0].value, 2), m.dtype))
    return g.cast_output(g.reshape(g.Transpose(mean, perm=[0, 2, 1]), g.size(rois, 0), channels, *bins), g.dtype(input))
