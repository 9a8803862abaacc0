"""What the operators that read a map at points have in common: their options, vmap rule and ONNX nodes."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd.forward_ad import unpack_dual

from foveal._front import WrongValue
from foveal._onnx.arithmetic import Arithmetic, Term
from foveal._onnx.graph import Graph, Value
from foveal._trees import tree_leaves, tree_map
from foveal._vmap import MappedCall

NEAREST, BICUBIC = 1, 2


def _number_of(operator: str, name: str, value: str, choices: list[str]) -> int:
    if value not in choices:
        raise ValueError(f"{operator}: {name} must be one of {choices}, but is '{value}'")
    return choices.index(value)


def mode_numbers(operator: str, mode: str, padding_mode: str) -> tuple[int, int]:
    if mode == "bilinear" and padding_mode == "zeros":
        return 0, 0
    return (
        _number_of(operator, "mode", mode, ["bilinear", "nearest", "bicubic"]),
        _number_of(operator, "padding_mode", padding_mode, ["zeros", "border", "reflection"]),
    )


def fill_values(fill: int | float | list[int] | list[float]) -> list[float] | None:
    if isinstance(fill, (int, float)):
        return None if fill == 0 else [float(fill)]
    if not torch.jit.is_scripting():
        return _numbers_in(fill)
    if torch.jit.isinstance(fill, list[int]):
        return [float(level) for level in fill]
    return fill  # type: ignore[return-value]


@torch.jit.unused
def _numbers_in(fill: Any) -> list[float]:
    """Any sequence, array or tensor will do."""
    for level in tree_leaves(fill):
        if isinstance(level, torch.Tensor) and (level.requires_grad or unpack_dual(level).tangent is not None):
            raise WrongValue("fill must be a constant, but has a gradient or a tangent")
    return list(fill) if isinstance(fill, (list, tuple)) else torch.as_tensor(fill).double().flatten().tolist()


def read_each_entry(call: MappedCall, coordinates: str) -> Any:
    """The vmap rule for an input and a tensor of points, which may share one image."""
    images, entries = (call.leading(name).size(1) for name in ("input", coordinates))
    call.broadcast("input", 0, entries)
    for name, axis in (("input", 0), (coordinates, 0), ("grad", 0), ("directions", 1)):
        call.fold(name, axis)
    results = tree_map(call.unfold, call.run())
    if "grad" in call.values and results[0] is not None and images != entries:
        return results[0].sum(1, keepdim=True), results[1]
    return results


def sampling_node(
    g: Graph, maps: Value, grid: Value, mode: int = 0, padding: int = 0, align_corners: bool = False
) -> Value:
    modes = ["linear", "nearest", "cubic"] if g.opset >= 20 else ["bilinear", "nearest", "bicubic"]
    padding_mode = ["zeros", "border", "reflection"][padding]
    return g.GridSample(maps, grid, mode=modes[mode], padding_mode=padding_mode, align_corners=int(align_corners))


def _saturated(fill: Sequence[float], dtype: torch.dtype) -> list[float]:
    if dtype.is_floating_point:
        return list(fill)
    lowest, highest = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return [min(max(level, lowest), highest) for level in fill]


def _copied_labels(g: Graph, input: Value, grid: Value, options: Any, fill: Sequence[float]) -> Value:
    """float32 holds neither every label nor every pixel's number. So the number is sampled, in two parts."""
    images, channels, split = g.size(grid, 0), g.size(input, 1), 1 << 20
    labels = g.Reshape(g.indices(input), [0, 0, -1])
    numbers = g.Add(g.Range(0, g.Squeeze(g.size(labels, 2)), 1), 1)  # 0 stands for the fill
    extents = g.Slice(g.Shape(input), [2], [5])
    parts = g.reshape(g.Concat(g.Div(numbers, split), g.Mod(numbers, split), axis=0), 2, extents)
    picked = g.indices(
        sampling_node(g, g.Expand(g.cast(parts, torch.float32), g.shape(images, 2, extents)), grid, *options)
    )
    places = g.Add(g.Mul(g.columns(picked, [0]), split), g.columns(picked, [1]))
    backdrop = g.Expand(
        g.constant([[round(x)] for x in _saturated(fill, g.dtype(input))], torch.int64),
        g.shape(g.size(input, 0), channels, 1),
    )
    table = g.Expand(g.Concat(backdrop, labels, axis=2), g.shape(images, 1, 1))
    copied = g.GatherElements(table, g.Expand(g.Reshape(places, [0, 0, -1]), g.shape(1, channels, 1)), axis=2)
    return g.cast(g.reshape(copied, images, channels, g.Slice(g.Shape(places), [2], [5])), g.dtype(input))


def samples_to_onnx(
    g: Graph,
    input: Value,
    grid: Value,
    mode: int,
    padding: int,
    align_corners: bool,
    fill: Sequence[float] = (0,),
    off_map: Term | None = None,
) -> Value:
    """For an input of any type. `grid` has the compute type, and `off_map` is the fill's weight at each point."""
    rank, options = len(g.sizes(input)) - 2, (mode, padding, align_corners)
    if rank == 3:
        g.need_opset(20, "a volume")
        if mode == 2:
            raise g.refuse('a volume needs mode="bilinear" or "nearest": onnxruntime has no bicubic for it')
    if not g.dtype(input).is_floating_point and g.dtype(input) != torch.uint8:
        return _copied_labels(g, input, grid, options, fill)
    m = Arithmetic(g, g.compute_type(input))
    maps = m.term(input).value
    if g.sizes(input)[0] in (1, None):  # one image may serve any number of grids
        maps = g.Expand(maps, g.shape(g.size(grid, 0), *[1] * (rank + 1)))
    samples = m.term(sampling_node(g, maps, grid, *options))
    if off_map is not None:
        share = m.term(g.Unsqueeze(off_map.value, [1]))
        levels = m.term(g.reshape(m.constant(_saturated(fill, g.dtype(input))).value, -1, *[1] * rank))
        samples = m.where(m.abs(share) > 0, samples + share * levels, samples)
    return g.stored(samples.value, g.dtype(input))


def _weight_off_axis(m: Arithmetic, point: Term, size: Term, mode: int) -> Term:
    """That of a point's taps beyond either end. It is exactly 0 if there are none, so no fill reaches such a point."""
    if mode != BICUBIC:
        place = m.round(point) if mode == NEAREST else point
        return m.clamp(m.maximum(0 - place, place - (size - 1)), 0, 1)
    low, total = m.floor(point), m.constant(0)
    for step in range(-1, 3):
        d = m.abs(point - low - step)
        weight = (1.25 * d - 2.25) * d * d + 1 if step in (0, 1) else -0.75 * (d - 1) * (d - 2) * (d - 2)
        total = total + m.where((low + step >= 0) & (size > low + step), 0, weight)
    return total


def points_to_onnx(
    m: Arithmetic, input: Value, points: Sequence[Term], mode: int, padding: int, fill: Sequence[float] | None
) -> Value:
    """Reads at points in pixels, which are (N, ...) from x on."""
    sizes = spatial_sizes(m.g, input)
    grid = grid_of(m, points, sizes, mode)
    if not fill or not any(fill) or padding != 0:
        return samples_to_onnx(m.g, input, grid, mode, padding, False)
    axes = [_weight_off_axis(m, point, m.term(size), mode) for point, size in zip(points, sizes[::-1], strict=True)]
    off_map = functools.reduce(lambda a, b: a + b - a * b, axes)
    return samples_to_onnx(m.g, input, grid, mode, padding, False, fill, off_map)


def own_places(m: Arithmetic, sizes: Sequence[Value]) -> list[Term]:
    """From x on, each with the shape that broadcasts to `sizes`. A size is a number, or a vector of one."""
    g = m.g
    ranges = [g.range(size) for size in reversed(sizes)]
    return [m.term(g.Reshape(own, [-1] + [1] * axis)) for axis, own in enumerate(ranges)]


def spatial_sizes(g: Graph, maps: Value) -> list[Value]:
    return [g.size(maps, axis) for axis in range(2, len(g.sizes(maps)))]


def moved_places(m: Arithmetic, flow: Value) -> list[Term]:
    """From x on, each (N, ...)."""
    places = own_places(m, spatial_sizes(m.g, flow))
    return [place + m.term(m.g.Gather(flow, axis, axis=1)) for axis, place in enumerate(places)]


def grid_of(m: Arithmetic, points: Sequence[Term], sizes: Sequence[Value], mode: int = 0) -> Value:
    """GridSample's, for points in pixels from x on. Nearest mode rounds them first, which settles ties."""
    axes = [
        (2 * (m.round(point) if mode == NEAREST else point) + 1) / m.term(size) - 1
        for point, size in zip(points, reversed(sizes), strict=True)
    ]
    return m.g.Concat(*[m.g.Unsqueeze(axis.value, [-1]) for axis in axes], axis=-1)
