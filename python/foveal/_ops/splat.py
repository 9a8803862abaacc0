"""Pushing pixels along a flow."""

import functools
import itertools

import torch
from torch import Tensor

from foveal import _sampling_definitions
from foveal._front import public
from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._sampling import moved_places, read_each_entry, spatial_sizes
from foveal._samples import SAMPLES, Sample, frames_and_flow
from foveal._vmap import register_vmap


@public()
def splat(input: Tensor, flow: Tensor, weight: Tensor | None = None) -> Tensor:
    """Pushes each pixel to its own place plus its flow, and sums what arrives: the transpose of :func:`flow_warp`.

    Differentiable to any order in all three tensors.

    Args:
        input: (N, C, H, W), or (N, C, D, H, W).
        flow: (N, 2, H, W) or (N, 3, D, H, W), in pixels and with x first.
        weight: (N, 1, ...). With it the result is a mean, ``splat(input * weight) / splat(weight)``, and 0
            where nothing lands. Softmax splatting is ``weight=metric.exp()``.

    Returns:
        The shape, type and memory format of ``input``.

    Example:
        >>> row, flow = torch.tensor([[[[8.0, 0, 0]]]]), torch.tensor([[[[1.25, 0, 0]], [[0, 0, 0]]]])
        >>> foveal.splat(row, flow)
        tensor([[[[0., 6., 2.]]]])
    """
    if weight is None:
        return torch.ops.foveal.splat(input, flow)
    return torch.ops.foveal.splat_weighted(input, flow, weight)


def _sums(m: Arithmetic, input: Value, flow: Value) -> Value:
    """A ScatterElements for each corner."""
    g, axes = m.g, []
    for size, point in zip(spatial_sizes(g, flow), reversed(moved_places(m, flow)), strict=True):
        low, taps = m.floor(point), []
        for pixel, share in ((low, 1 - (point - low)), (low + 1, point - low)):
            is_inside = (pixel >= 0) & (m.term(size) > pixel)
            taps.append((size, g.indices(m.where(is_inside, pixel, 0).value), m.where(is_inside, share, 0).value))
        axes.append(taps)
    pixels = g.Reshape(input, [0, 0, -1])
    sums = g.zeros(g.Shape(pixels), m.dtype)
    for (_, place, share), *inner in itertools.product(*axes):
        for size, pixel, own in inner:
            place, share = g.Add(g.Mul(place, size), pixel), g.Mul(share, own)
        places = g.Expand(g.Reshape(place, [0, 1, -1]), g.Shape(pixels))
        sums = g.ScatterElements(sums, places, g.Mul(pixels, g.Reshape(share, [0, 1, -1])), axis=2, reduction="add")
    return g.Reshape(sums, g.Shape(input))


@onnx_mapping("splat")
@onnx_mapping("splat_weighted")
def _to_onnx(g: Graph, input: Value, flow: Value, weight: Value = None) -> Value:
    m = Arithmetic(g, g.compute_type(input))
    if weight is None:
        return g.cast(_sums(m, m.term(input).value, flow), g.dtype(input))
    sums, shares = (m.term(_sums(m, own.value, flow)) for own in (m.term(input) * m.term(weight), m.term(weight)))
    return g.cast(m.where(m.abs(shares) > 0, sums / shares, 0 * shares).value, g.dtype(input))


register_vmap(functools.partial(read_each_entry, coordinates="flow"), "splat", "splat_backward")
SAMPLES.append(Sample(splat, lambda push, *x: push(*x), frames_and_flow, _sampling_definitions.splat))
