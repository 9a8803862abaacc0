"""The resampling functions of scipy.ndimage, and so of scikit-image. Only their two compiled kernels are replaced."""

import functools
import math
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from foveal._accelerate.adapters._arrays import Array, as_tensor, is_shareable, np, require_finite_pixels
from foveal._accelerate.adapters._tables import (
    SPLINE_MARGIN,
    Result,
    Table,
    apply_tables,
    fill_around,
    run_of,
    spline_coefficients,
)
from foveal._accelerate.patches import Unserved, require
from foveal._accelerate.report import TOO_SMALL
from foveal._accelerate.reruns import Invocation, Rerun
from foveal._ops._sampling import BILINEAR, BORDER, CIRCULAR, MIRROR, NEAREST, REFLECTION, SPLINE, ZEROS

_MODULE = "scipy.ndimage._interpolation"
_CONSTANT = 4  # the mode that interpolates nothing beyond the outer pixels' centres
_PADDINGS = {0: BORDER, 2: REFLECTION, 3: MIRROR, _CONSTANT: ZEROS, 5: CIRCULAR, 6: ZEROS}  # by SciPy's codes
_MODES = {0: NEAREST, 1: BILINEAR, 3: SPLINE}  # by the order
_LEAST_RESULTS = {0: 50_000, 1: 25_000, 3: 6_000}  # which repay the work in Python
_SPARE_BYTES = 1 << 22  # the scratch that a call may take beyond SciPy's
_READABLE = "float32", "float64", "uint8", "int16", "uint16"
_NUMBERS = *_READABLE, "int8", "int32", "int64"


class _Unfiltered(NamedTuple):
    """Stands for the coefficients of an array's spline."""

    array: Array


class _Resampling:
    """A call of either kernel. All of SciPy's coordinates are in its order of axes, with x last."""

    def __init__(self, source: Any, output: Array, order: int, mode: int, cval: Any) -> None:
        require(order in _MODES, "a spline of order 2, 4 or 5")
        require(order < 3 or isinstance(source, _Unfiltered), "prefilter=False")
        require(mode in _PADDINGS, "mode='wrap'")
        array = source.array if order == 3 else source
        require(array.ndim > 1 and array.size > 0, "an array that is empty or has one axis")
        require(output.size >= _LEAST_RESULTS[order] and (order != 1 or array.size < 30 * output.size), TOO_SMALL)
        require(output.flags.writeable and is_shareable(output), "an output with unusual strides")
        require(not np.may_share_memory(array, output), "an output that overlaps the input")
        types = array.dtype.name, output.dtype.name
        if order == 0:
            require(types[0] == types[1] and types[0] in (*_NUMBERS, "bool"), "an unusual type, or two at order 0")
        else:
            require(types[0] in _NUMBERS and types[1] in _NUMBERS, "an unusual type")
        is_wide = not {"float64", "int32", "int64"}.isdisjoint(types)
        self.dtype = torch.float64 if is_wide else torch.float32  # of the sums
        converts = order > 0 and types[0] not in (("float64",) if is_wide else _READABLE)
        copied = array.size * self.dtype.itemsize if converts else 0 if is_shareable(array) else array.nbytes
        require(copied <= _SPARE_BYTES or (order == 3 and not is_wide), "a large array that foveal would have to copy")
        self.input, self.output = as_tensor(array), torch.from_numpy(output)
        self.input = self.input.to(self.dtype) if converts else self.input
        self.order, self.mode, self.padding = order, mode, _PADDINGS[mode]
        self.fill = math.fsum([cval]) if self.padding == ZEROS else 0.0
        is_storable = output.dtype.kind == "f" or (
            abs(self.fill) < 2**31 and np.array(self.fill).astype(types[1]) == self.fill
        )
        require(
            is_storable and (abs(self.fill) < 1e30 or (math.isnan(self.fill) and mode == _CONSTANT)), "an unusual cval"
        )
        if order > 0:
            require_finite_pixels(self.input)

    def require_near(self, reach: float) -> None:
        """float32 would lose a far point's place within its period."""
        require(reach < (2**14 if self.padding > BORDER else 2**30), "points that are far away or not finite")

    def slabs(self, output: Tensor, axis: int) -> Iterator[tuple[slice, Tensor]]:
        """Parts of the results along an axis, with room for them. SciPy rounds integers half away from zero."""
        if self.order == 0 or output.dtype == self.dtype:
            yield slice(0, output.size(axis)), output
            return
        step = max(_SPARE_BYTES // 8 * output.size(axis) // output.numel(), 1)
        for index, part in enumerate(output.split(step, axis)):
            sums = torch.empty_like(part, dtype=self.dtype)
            yield slice(index * step, index * step + part.size(axis)), sums
            if not part.is_floating_point():
                limits = torch.iinfo(part.dtype)
                sums.add_(sums.sign() if limits.min < 0 else 1, alpha=0.5)
                sums.clamp_(limits.min, min(limits.max, 2**63 - 1024))
            part.copy_(sums)

    def at_points(self, input: Tensor, output: Tensor, points: Tensor, is_matrix: bool) -> None:
        """Both maps have a first axis of channels."""
        require(input.dim() == output.dim() and input.dim() in (3, 4), "more than three axes")
        margin = 0
        if self.order == 3:
            is_cut = self.mode == _CONSTANT
            margin = 2 if is_cut else SPLINE_MARGIN if self.padding <= BORDER else 0
            input = spline_coefficients(
                input, [True] * (input.dim() - 1), MIRROR if is_cut else self.padding, margin, self.fill
            )
        options, per_slice = (_MODES[self.order], self.padding, self.fill, margin), output[0, 0].numel()
        for own, slab in self.slabs(output, 1):
            where = (
                (points, own.start) if is_matrix else (points[:, own.start * per_slice : own.stop * per_slice], None)
            )
            torch.ops.foveal._sample_array(input[None], slab[None], *where, *options, self.mode == _CONSTANT)

    def by_matrix(self, input: Tensor, output: Tensor, matrix: Array, offset: Array) -> None:
        require(matrix.shape == (input.dim() - 1,) * 2, "an output with other axes than the input")
        self.require_near((abs(matrix) @ output.shape[1:] + abs(offset)).max())
        self.at_points(input, output, torch.from_numpy(np.column_stack([matrix, offset])), is_matrix=True)

    def is_separable(self) -> bool:
        return self.order == 0 or self.mode == _CONSTANT or (self.padding != CIRCULAR and self.fill == 0)

    def along_axes(self, positions: list[Array], run_line: Callable[[int, Array, Array], None]) -> None:
        """`run_line(axis, input, output)` is SciPy's kernel at order 0. Its rounding decides the ties and the edges."""
        extents, last = self.input.shape, self.input.dim() - 1
        require(8 * sum(self.output.shape) < self.output.numel(), "a thin array")
        self.require_near(np.max([abs(own).max() for own in positions]))
        moves = [not np.array_equal(own, np.arange(n)) for own, n in zip(positions, extents, strict=True)]
        has_channels_last = last > 1 and not moves[last] and (extents[last] < 16 or any(moves[:-3]))
        spatial = list(range(last + 1 - has_channels_last))[-3:]
        others = [axis for axis in range(last + 1) if axis not in spatial]
        require(len(others) <= 2 and not any(moves[axis] for axis in others), "more than three axes")
        padding = MIRROR if self.mode == _CONSTANT else self.padding
        margin = SPLINE_MARGIN if self.order == 3 and padding <= BORDER else 0
        tables, inner = [], []
        for axis in spatial:
            pixels = np.zeros(len(positions[axis]))
            if self.order == 0 or self.mode == _CONSTANT:
                run_line(axis, np.arange(extents[axis], dtype=float), pixels)
            inner.append(run_of(pixels >= 0))
            if moves[axis] and self.order > 0:
                tables.append(Table.at(positions[axis] + margin, extents[axis] + 2 * margin, padding, self.order == 3))
            else:
                tables.append(Table.picking(pixels if moves[axis] else positions[axis]))
        input = self.input.permute(*others, *spatial)
        output = fill_around(self.output.permute(*others, *spatial), inner, self.fill)
        if output.numel() == 0:
            return
        if self.order == 3:
            input = spline_coefficients(input, [moves[axis] for axis in spatial], padding, margin)
        outer, *rest = (table[own] for table, own in zip(tables, inner, strict=True))
        for own, slab in self.slabs(output, len(others)):
            apply_tables(input, slab, [outer[own], *rest], Result.SUMS if self.order else Result.COPIES)


def _compiled() -> Any:
    return sys.modules[_MODULE]._nd_image


def _zoom_shift(
    source: Any, zooms: Array, shifts: Array, output: Array, order: int, mode: int, cval: Any, _: int, grid_mode: bool
) -> None:
    call = _Resampling(source, output, order, mode, cval)
    steps, starts = (
        np.ones(output.ndim) if zooms is None else zooms,
        np.zeros(output.ndim) if shifts is None else shifts,
    )
    require(np.isfinite(starts).all() and np.isfinite(steps).all(), "points that are not finite")
    half = 0.5 if grid_mode else 0
    if not call.is_separable():
        return call.by_matrix(call.input[None], call.output[None], np.diag(steps), (starts + half) * steps - half)

    def run_line(axis: int, pixels: Array, line: Array) -> None:
        zoom, shift = (own if own is None else own[axis : axis + 1] for own in (zooms, shifts))
        _compiled().zoom_shift(pixels, zoom, shift, line, 0, mode, -1.0, 0, grid_mode)

    axes = zip(output.shape, starts, steps, strict=True)
    return call.along_axes([(np.arange(n) + start + half) * step - half for n, start, step in axes], run_line)


def _geometric_transform(
    source: Any,
    _: None,
    coordinates: Array,
    matrix: Array,
    offset: Array,
    output: Array,
    order: int,
    mode: int,
    cval: Any,
    *rest: Any,
) -> None:
    call = _Resampling(source, output, order, mode, cval)
    if coordinates is not None:
        is_usual = (
            coordinates.dtype in ("float32", "float64") and coordinates.flags.c_contiguous and output.flags.c_contiguous
        )
        require(is_usual and not np.may_share_memory(coordinates, output), "coordinates of an unusual type or layout")
        points, rank = as_tensor(coordinates).flatten(1), len(coordinates)
        call.require_near(float(torch.stack(points.aminmax()).abs().max()))
        # Rows that are neighbours on the map are sampled faster together.
        shape = output.shape if output.ndim == rank else (output.size, *[1] * (rank - 1))
        return call.at_points(call.input[None], call.output.view(1, *shape), points, is_matrix=False)
    steps = np.diagonal(matrix)
    if not (call.is_separable() and np.array_equal(matrix, np.diag(steps))):
        return call.by_matrix(call.input[None], call.output[None], matrix, offset)

    def run_line(axis: int, pixels: Array, line: Array) -> None:
        _compiled().geometric_transform(
            pixels, None, None, steps[[axis]][None], offset[[axis]], line, 0, mode, -1.0, *rest
        )

    axes = zip(output.shape, offset, steps, strict=True)
    return call.along_axes([start + np.arange(n) * step for n, start, step in axes], run_line)


def _leave_warning_to_scipy(*_: Any, **__: Any) -> None:
    raise Unserved("a call for which SciPy warns")


_PARTS = {
    "_nd_image": SimpleNamespace(zoom_shift=_zoom_shift, geometric_transform=_geometric_transform),
    "_prepad_for_spline_filter": lambda input, *_: (input, 0),
    "spline_filter": lambda input, *_, **__: _Unfiltered(input),
    "warnings": SimpleNamespace(warn=_leave_warning_to_scipy),
}


def _resample(call: Invocation) -> Any:
    require(not np.iscomplexobj(call.arguments["input"]), "an unusual type")
    return call.run(**_PARTS)


def _rotate(call: Invocation) -> Any:
    """SciPy turns a volume plane by plane. They are all turned at once, as channels."""
    array, planes = call.arguments["input"], list[Any]()
    require(array.ndim <= 3 and array.size > 0, "more than three axes")
    output = call.run(affine_transform=lambda *plane: planes.append(plane))
    _, matrix, offset, _, _, order, mode, cval, prefilter = planes[0]
    source = _Unfiltered(array) if prefilter and order == 3 else array
    turn = _Resampling(source, output, order, call.module["_ni_support"]._extend_mode_to_code(mode), cval)
    still = {0, 1, 2} - {int(axis) % array.ndim for axis in call.arguments["axes"]}
    maps = [own[None] if array.ndim == 2 else own.movedim(min(still), 0) for own in (turn.input, turn.output)]
    turn.by_matrix(maps[0], maps[1], matrix, offset)
    return output


def _may_pay(input: Any, given: Any, *_: Any, makes: Callable[[Any, Any], float] = lambda size, _: size) -> bool:
    """A first glance, so that a small call costs next to nothing. `makes` estimates the number of results."""
    return isinstance(input, np.ndarray) and makes(input.size, given) >= min(_LEAST_RESULTS.values())


def _zoomed(size: int, zoom: Any) -> float:
    return size * (
        zoom**2 if isinstance(zoom, (int, float)) else math.prod(zoom) if isinstance(zoom, (tuple, list)) else 1
    )


_function = functools.partial(Rerun, _MODULE, names=[*_PARTS, "spline_filter1d", "affine_transform"])
PATCHES = [
    _function("zoom", "resize", _resample, pays=functools.partial(_may_pay, makes=_zoomed)),
    _function("shift", "warp", _resample, pays=_may_pay),
    _function("affine_transform", "warp", _resample, pays=_may_pay),
    _function(
        "map_coordinates",
        "warp",
        _resample,
        pays=functools.partial(
            _may_pay,
            makes=lambda _, points: (
                getattr(points, "size", 0) if isinstance(points, np.ndarray) else np.size(points[0])
            ),
        ),
    ),
    _function("rotate", "warp", _rotate, pays=_may_pay),
]
