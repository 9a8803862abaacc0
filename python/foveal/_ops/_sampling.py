"""What the operators that read a map at points have in common: their options, vmap rule and ONNX nodes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map

from foveal._onnx.arithmetic import Arithmetic, Term
from foveal._onnx.graph import Graph, Value
from foveal._vmap import MappedCall

NEAREST = 1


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
    if getattr(fill, "requires_grad", False):
        raise ValueError("fill must be a constant, but requires a gradient")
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
    backdrop = g.Expand(g.constant([[round(x)] for x in fill], torch.int64), g.shape(g.size(input, 0), channels, 1))
    table = g.Expand(g.Concat(backdrop, labels, axis=2), g.shape(images, 1, 1))
    copied = g.GatherElements(table, g.Expand(g.Reshape(places, [0, 0, -1]), g.shape(1, channels, 1)), axis=2)
    return g.cast(g.reshape(copied, images, channels, g.Slice(g.Shape(places), [2], [5])), g.dtype(input))


def samples_to_onnx(
    g: Graph, input: Value, grid: Value, mode: int, padding: int, align_corners: bool, fill: Sequence[float] | None
) -> Value:
    """For an input of any type. `grid` has the compute type."""
    rank, options = len(g.sizes(input)) - 2, (mode, padding, align_corners)
    if rank == 3:
        g.need_opset(20, "a volume")
        if mode == 2:
            raise g.refuse('a volume needs mode="bilinear" or "nearest": onnxruntime has no bicubic for it')
    if not g.dtype(input).is_floating_point and g.dtype(input) != torch.uint8:
        return _copied_labels(g, input, grid, options, fill or [0])
    m = Arithmetic(g, g.compute_type(input))
    maps = m.term(input)
    if g.sizes(input)[0] == 1:  # which may serve any number of grids
        maps = m.term(g.Expand(maps.value, g.shape(g.size(grid, 0), *[1] * (rank + 1))))
    if not fill or not any(fill):
        return g.stored(sampling_node(g, maps.value, grid, *options), g.dtype(input))
    if not all(abs(x) < 1e6 for x in fill):
        raise g.refuse(f"fill must be below a million, or it would swamp the pixels, but is {fill}")
    levels = fill if g.dtype(input).is_floating_point else [min(max(x, 0), 255) for x in fill]
    backdrop = m.term(g.reshape(m.constant(list(levels)).value, -1, *[1] * rank))
    samples = m.term(sampling_node(g, (maps - backdrop).value, grid, *options)) + backdrop
    return g.stored(samples.value, g.dtype(input))


def own_places(m: Arithmetic, sizes: Sequence[Value]) -> list[Term]:
    """From x on, each with the shape that broadcasts to `sizes`. A size is a number, or a vector of one."""
    g = m.g
    ranges = [g.Range(0, size if isinstance(size, int) else g.Squeeze(size), 1) for size in reversed(sizes)]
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
