"""MONAI's affine resampling, without its grids and its copies in float64, and its separable filters."""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from foveal._accelerate.adapters._arrays import np, require_constant_on_cpu, require_finite_pixels
from foveal._accelerate.adapters._tables import Table, apply_tables
from foveal._accelerate.adapters.monai._affine import LEAST_POINTS, sample_affine, to_pixels
from foveal._accelerate.adapters.monai._meta import META_TENSOR, as_result_of, converted, without_meta
from foveal._accelerate.patches import Function, Unserved, note_left, require
from foveal._accelerate.report import TOO_SMALL
from foveal._accelerate.reruns import Invocation, Rerun
from foveal._overlays import Overlay

_ARRAY, _FUNCTIONAL = "monai.transforms.spatial.array", "monai.transforms.spatial.functional"
_WIDE = torch.float32, torch.float64


def _for_sums(img: Any) -> Tensor:
    """In float32, which the result will have, unless it is wider."""
    pixels = without_meta(img)
    require_constant_on_cpu(pixels)
    require(not pixels.is_complex(), "an unusual type")
    return pixels if pixels.dtype in _WIDE else pixels.float()


def _transform_layer(call: Invocation, mixes_types: bool = False) -> Tensor:
    def grid_sample(input: Tensor, grid: Any, mode: Any, padding_mode: Any, align_corners: bool) -> Tensor:
        theta, size, corners = without_meta(grid[0]), [int(n) for n in grid[1][2:]], bool(align_corners)
        require_constant_on_cpu(theta)
        require(theta.dtype in _WIDE and (mixes_types or theta.dtype == input.dtype), "an unusual type")
        require(min(len(input), min(size) - 1) > 0 and theta.size(1) == len(size) == input.dim() - 2, "unusual shapes")
        into, out_of = to_pixels(input.shape[2:], corners), np.linalg.inv(to_pixels(size, corners))
        options, images = (size, str(mode), str(padding_mode), corners, theta.dtype), []
        for pixels, own in zip(without_meta(input), theta, strict=True):
            matrix = into @ np.vstack([own.numpy(), np.eye(len(size) + 1)[-1]]) @ out_of
            images.append(sample_affine(pixels, matrix, *options, own[None]))
        return as_result_of(images[0][None] if len(images) == 1 else torch.stack(images), input, grid[0])

    functional = Overlay(
        torch.nn.functional, affine_grid=lambda theta, size, **_: (theta, size), grid_sample=grid_sample
    )
    return call.run(nn=Overlay(torch.nn, functional=functional))


def _resample_by_layer(call: Invocation) -> Any:
    """The original runs on an image of no channels, so its copy of that in float64 costs nothing."""
    img, given = call.arguments["img"], call.arguments
    require(not given["lazy"] and not isinstance(given["mode"], int), "a lazy transform, or one of SciPy's orders")
    require(not call.module.get("USE_COMPILED"), "MONAI's own compiled resampling")
    require(isinstance(img, Tensor) and given.get("dtype_pt", given.get("dtype")) in _WIDE, "an unusual type")
    size: Any = given.get("spatial_size")
    ranks = {img.dim() - 1, getattr(img, "spatial_ndim", img.dim() - 1), len(size) if np.ndim(size) else img.dim() - 1}
    require(ranks in ({2}, {3}) and len(img) > 0, "further axes")

    def layer(**options: Any) -> Callable[..., Tensor]:
        real = call.module["AffineTransform"](**options)
        require(_LAYER.forwards(real.forward), "an AffineTransform that foveal does not know")

        def forward(_: Tensor, theta: Tensor, spatial_size: Any) -> Tensor:
            arguments = real, _for_sums(img)[None], without_meta(theta), spatial_size
            return _transform_layer(Invocation(_LAYER.original, arguments, {}), mixes_types=True)

        return forward

    given["img"] = img[:0]
    result = call.run(AffineTransform=layer)
    require(len(result) > 0, "a transform that changes nothing")
    return result


@dataclass(frozen=True)
class _Grid:
    """Stands for the centred pixels of a result, after `affine` if there is one."""

    size: Sequence[int]
    affine: Tensor | None = None

    def tensor(self) -> Tensor:
        library = sys.modules[_ARRAY]
        grid = library.create_grid(self.size, backend="torch")
        return (
            grid
            if self.affine is None
            else library.AffineGrid(affine=self.affine, dtype=self.affine.dtype)(grid=grid)[0]
        )

    def corner(self) -> Tensor:
        """A tiny grid, on which MONAI can make its matrix."""
        return _Grid([1] * len(self.size)).tensor()


class _Resampler(Overlay):
    """By now random numbers have been drawn, so it must finish whatever it cannot serve."""

    def __call__(self, img: Any, grid: Any, mode: Any, padding_mode: Any) -> Any:
        if isinstance(grid, _Grid):
            try:
                return converted(self._sample(img, grid, mode, padding_mode), img, torch.float32)
            except Unserved as reason:
                note_left("warp", str(reason))
                grid = grid.tensor()
        return self._base(img=img, grid=grid, mode=mode, padding_mode=padding_mode)

    def _sample(self, img: Any, grid: _Grid, mode: Any, padding_mode: Any) -> Tensor:
        backend, *modes, _ = sys.modules[_ARRAY].resolves_modes(mode, padding_mode, backend=None, use_compiled=False)
        require(backend == "torch", "one of SciPy's orders")
        require(
            self.dtype in (*_WIDE, np.float32, np.float64) or (self.dtype is None and img.dtype in _WIDE),
            "an unusual type",
        )
        pixels, rank, corners = _for_sums(img), len(grid.size), self.align_corners is True
        require(pixels.dim() == rank + 1 and rank in (2, 3), "further axes")
        require(
            grid.affine is None or (grid.affine.dtype in _WIDE and not grid.affine.requires_grad), "an unusual matrix"
        )
        x_first = [*reversed(range(rank)), rank]
        affine = np.eye(rank + 1) if grid.affine is None else grid.affine.numpy()[x_first][:, x_first]
        centred = np.eye(rank + 1)
        centred[:-1, -1] = (1 - np.array(grid.size[::-1])) / 2
        scales = [2 / n if self.norm_coords else 1 for n in pixels.shape[:0:-1]]
        normalised = np.vstack([np.array(scales)[:, None] * (affine @ centred)[:-1], centred[-1]])
        matrix = to_pixels(pixels.shape[1:], corners) @ normalised
        return sample_affine(
            pixels, matrix, [int(n) for n in grid.size], str(modes[0]), str(modes[1]), corners, torch.float32
        )


def _require_usual(call: Invocation, transform: Any, maker: Any, kind: str) -> None:
    library, lazy = sys.modules[_ARRAY], call.arguments["lazy"]
    require(not (call.arguments["self"].lazy if lazy is None else lazy), "a lazy transform")
    require(not library.USE_COMPILED, "MONAI's own compiled resampling")
    require(
        type(transform.resampler) is library.Resample and type(maker) is getattr(library, kind),
        "parts of the program's own",
    )
    require(maker.device is None or torch.device(maker.device).type == "cpu", "a transform on another device")
    require(
        maker.dtype is not None and not getattr(maker, "align_corners", False), "a grid with aligned corners or no type"
    )
    images = call.arguments["data"].values() if "data" in call.arguments else [call.arguments["img"]]
    require(any(math.prod(getattr(own, "shape", ())[1:]) >= LEAST_POINTS for own in images), TOO_SMALL)


def _affine(call: Invocation) -> Any:
    transform = call.arguments["self"]
    _require_usual(call, transform, transform.affine_grid, "AffineGrid")

    def affine_grid(spatial_size: Sequence[int], lazy: bool) -> tuple[_Grid, Tensor]:
        affine = transform.affine_grid(grid=_Grid(spatial_size).corner(), lazy=lazy)[1]
        return _Grid(spatial_size, affine), affine

    call.arguments["self"] = Overlay(transform, affine_grid=affine_grid, resampler=_Resampler(transform.resampler))
    return call.run()


class _GridMaker(Overlay):
    def __call__(self, spatial_size: Any = None, *, grid: _Grid, **options: Any) -> _Grid:
        self._base(spatial_size, grid=grid.corner(), **options)
        return _Grid(grid.size, self.get_transformation_matrix())


class _RandomAffine(Overlay):
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return _RANDOM_AFFINE.original(self, *arguments, **keywords)

    @staticmethod
    def of(call: Invocation, transform: Any) -> "_RandomAffine":
        _require_usual(call, transform, transform.rand_affine_grid, "RandAffineGrid")
        require(type(transform) is sys.modules[_ARRAY].RandAffine, "parts of the program's own")
        return _RandomAffine(
            transform,
            get_identity_grid=lambda size, lazy: _Grid(size),
            rand_affine_grid=_GridMaker(transform.rand_affine_grid),
            resampler=_Resampler(transform.resampler),
        )


def _random_affine(call: Invocation) -> Any:
    require(call.arguments["grid"] is None, "a given grid")
    require(call.arguments["spatial_size"] is None or call.arguments["self"]._cached_grid is None, "a cached grid")
    call.arguments["self"] = _RandomAffine.of(call, call.arguments["self"])
    return call.run()


def _random_affine_of_keys(call: Invocation) -> Any:
    transform = call.arguments["self"]
    require(_RANDOM_AFFINE.forwards(type(transform.rand_affine).__call__), "a RandAffine that foveal does not know")
    call.arguments["self"] = Overlay(transform, rand_affine=_RandomAffine.of(call, transform.rand_affine))
    return call.run()


def _filter(x: Tensor, kernels: Any, mode: str) -> Tensor:
    pixels = without_meta(x)
    require_constant_on_cpu(pixels)
    require(mode == "zeros" and pixels.dtype in _WIDE and pixels.is_contiguous(), "another padding, type or layout")
    kernels = [kernels] * (pixels.dim() - 2) if isinstance(kernels, Tensor) else kernels
    require(pixels.dim() in (4, 5) and len(kernels) == pixels.dim() - 2, "unusual shapes")
    tables = []
    for kernel, extent in zip(kernels, pixels.shape[2:], strict=True):
        require_constant_on_cpu(kernel)
        require(kernel.dim() == 1 and len(kernel) % 2 == 1, "a kernel of even length")
        first = np.arange(extent) - len(kernel) // 2
        taps = first[:, None] + np.arange(len(kernel))
        tables.append(Table(first, kernel.detach().to(pixels.dtype).numpy() * ((taps >= 0) & (taps < extent))))
    require(all(np.isfinite(own.weights).all() for own in tables) and max(map(len, kernels)) > 1, "unusual kernels")
    require_finite_pixels(pixels)
    filtered = torch.empty_like(pixels)
    apply_tables(pixels, filtered, tables)
    return as_result_of(filtered, x)


_rerun = functools.partial(Rerun, operator="warp", subclass=META_TENSOR)
_GRIDS = [(_ARRAY, f"{name}.__call__") for name in ("AffineGrid", "RandAffineGrid", "Resample")]
_GRIDS += [(_ARRAY, "RandAffine.get_identity_grid"), (_FUNCTIONAL, "affine_func")]
_gridless = functools.partial(_rerun, names=["affine_func", "create_grid", "_create_grid_torch"], relies_on=_GRIDS)
_LAYER = _rerun(
    "monai.networks.layers.spatial_transforms", "AffineTransform.forward", serve=_transform_layer, names=["nn"]
)
_RANDOM_AFFINE = _gridless(_ARRAY, "RandAffine.__call__", serve=_random_affine)
PATCHES = [
    _LAYER,
    *[_rerun(_FUNCTIONAL, name, serve=_resample_by_layer, names=[]) for name in ("spatial_resample", "rotate")],
    _gridless(_ARRAY, "Affine.__call__", serve=_affine),
    _RANDOM_AFFINE,
    _gridless("monai.transforms.spatial.dictionary", "RandAffined.__call__", serve=_random_affine_of_keys),
    Function(
        "monai.networks.layers.simplelayers",
        "separable_filtering",
        "resize",
        _filter,
        pays=lambda x, *_: x.numel() >= 1 << 14,
        subclass=META_TENSOR,
    ),
]
