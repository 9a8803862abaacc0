"""The ONNX mappings of resize and its fused forms."""

from typing import Any

import torch

from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping


def _extents(g: Graph, maps: Value, size: list[Value]) -> list[Value]:
    return [g.size(maps, 2 + axis) for axis in range(len(size))]


def _nearest(g: Graph, input: Value, size: list[Value], offset: float) -> Value:
    """Resize would divide where PyTorch multiplies, and so pick other pixels at ties. Nor does it take every type."""
    m = Arithmetic(g, torch.float32)
    for axis, (extent, count) in enumerate(zip(_extents(g, input, size), size, strict=True)):
        places = (m.term(g.range(count)) + offset) * (m.term(extent) / m.term(count))
        input = g.Gather(input, g.Min(g.indices(places.value), g.Sub(extent, 1)), axis=2 + axis)
    return input


def _means(m: Arithmetic, maps: Value, size: list[Value]) -> Value:
    """One matrix product for each axis, from the last."""
    g, last = m.g, len(size) + 1
    for extent, count in reversed(list(zip(_extents(g, maps, size), size, strict=True))):
        starts, ends = g.Mul(g.Unsqueeze(g.range(extent), [1]), count), g.Mul(g.Add(g.range(count), 1), extent)
        overlaps = m.term(
            g.cast(g.And(g.Less(starts, ends), g.Greater(g.Add(starts, count), g.Sub(ends, extent))), m.dtype)
        )
        weights = overlaps / m.term(g.ReduceSum(overlaps.value, [0]))
        maps = g.Transpose(g.MatMul(maps, weights.value), perm=[0, 1, last, *range(2, last)])
    return maps


def _filtered(m: Arithmetic, maps: Value, size: list[Value], saturates: bool, options: dict[str, Any]) -> Value:
    g, batch, extents = m.g, [m.g.size(maps, 0), m.g.size(maps, 1)], _extents(m.g, maps, size)

    def resized(given: Value, *shape: Value) -> Value:
        absent = g.constant([], torch.float32)  # the region and the scales
        return g.Resize(given, absent, absent, g.shape(*shape), **options)

    if options["mode"] == "linear":
        return resized(maps, *batch, *size)
    # Runtimes have the cubic filter for two axes only.
    planes = batch if len(size) == 2 else [batch[0], g.Mul(batch[1], extents[0])]
    maps = g.reshape(maps, *planes, *extents[-2:])
    if saturates:
        maps = m.clamp(m.term(resized(maps, *planes, extents[-2], size[-1])), 0, 255).value
    maps = resized(maps, *planes, *size[-2:])
    if len(size) == 2:
        return maps
    area = g.Mul(size[1], size[2])
    return g.reshape(resized(g.reshape(maps, *batch, extents[0], area), *batch, size[0], area), *batch, *size)


@onnx_mapping("resize", dynamic=("size",))
def _resize(
    g: Graph,
    input: Value,
    size: list[Value],
    mode: str,
    align_corners: bool,
    antialias: bool,
    scales: Any = None,
    *_: Any,
) -> Value:
    if mode in ("label", "spline"):
        raise g.unsupported(f"Resize has no {mode} mode")
    if scales or (antialias and align_corners):
        raise g.unsupported("Resize has neither scales beside sizes, nor PyTorch's antialias with aligned corners")
    size = [g.shape(own) if isinstance(own, int) else g.Reshape(own, [1]) for own in size]
    if mode.startswith("nearest"):
        return _nearest(g, input, size, 0.5 if mode == "nearest-exact" else 0)
    m, dtype = Arithmetic(g, g.compute_type(input)), g.dtype(input)
    if mode == "area":
        return g.cast_output(_means(m, m.term(input).value, size), dtype)
    options: dict[str, Any] = {
        "mode": "cubic" if mode == "bicubic" else "linear",
        "coordinate_transformation_mode": "align_corners" if align_corners else "half_pixel",
    }
    if antialias:
        g.require_opset(18, "antialias")
        options |= {"antialias": 1, "cubic_coeff_a": -0.5, "exclude_outside": 1}
    return g.cast_output(_filtered(m, m.term(input).value, size, dtype == torch.uint8, options), dtype)


@onnx_mapping("resize_threshold", dynamic=("size",))
def _resize_threshold(g: Graph, input: Value, size: list[Value], threshold: float, *options: Any) -> Value:
    m = Arithmetic(g, g.compute_type(input))
    return (m.term(g.cast(_resize(g, input, size, *options), m.dtype)) > threshold).value


@onnx_mapping("resize_argmax", dynamic=("size",))
def _resize_argmax(g: Graph, input: Value, size: list[Value], *options: Any) -> Value:
    return g.ArgMax(g.cast(_resize(g, input, size, *options), g.compute_type(input)), axis=1, keepdims=0)
