"""A bilinear interpolate that waits to see what is wanted of it, so that the resized logits are never stored."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from foveal._accelerate.adapters._arrays import np, require_constant_on_cpu, require_finite_pixels
from foveal._accelerate.adapters._tables import Result, Table, apply_tables
from foveal._accelerate.patches import require
from foveal._accelerate.report import TOO_SMALL
from foveal._ops._sampling import BORDER
from foveal._overlays import Overlay

_LEAST_RESULTS = 1 << 17


@dataclass(frozen=True)
class Resized:
    """It has those methods of a tensor that the known functions use."""

    logits: Tensor
    rows: Table
    columns: Table
    dtype: torch.dtype
    threshold: float | None = None  # once it has been compared

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.logits.shape[:-2], len(self.rows), len(self.columns)

    def __getitem__(self, index: Any) -> "Resized":
        if isinstance(index, int):
            return replace(self, logits=self.logits[index])
        _, rows, columns = index
        return replace(self, rows=self.rows[rows], columns=self.columns[columns])

    def __gt__(self, threshold: Any) -> Tensor:
        require(isinstance(threshold, (int, float)), "a threshold that is no number")
        return replace(self, dtype=torch.bool, threshold=threshold).tensor()

    def gt_(self, threshold: float) -> "Resized":
        return replace(self, threshold=threshold)

    def byte(self) -> "Resized":
        return replace(self, dtype=torch.uint8)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, arguments: Sequence[Any], keywords: Any = None) -> Tensor:
        if function is torch.gt:
            return arguments[0].gt_(arguments[1]).write(keywords["out"])
        return function(*map(as_tensors, arguments), **(keywords or {}))

    def argmax(self, dim: int) -> Tensor:
        require(dim == len(self.shape) - 3, "an argmax that is not over the classes")
        labels = self.logits.new_empty(*self.shape[:dim], *self.shape[-2:], dtype=torch.int64)
        apply_tables(self.logits, labels.unsqueeze(dim), [self.rows, self.columns], Result.BEST_CLASS)
        return labels

    def write(self, output: Tensor) -> Tensor:
        result = Result.SUMS if self.threshold is None else Result.ABOVE
        apply_tables(self.logits, output, [self.rows, self.columns], result, self.threshold or 0)
        return output

    def tensor(self) -> Tensor:
        require(self.logits.stride(-1) == 1, "logits with unusual strides")
        dtype = torch.bool if self.threshold is not None and self.dtype.itemsize > 1 else self.dtype
        return self.write(self.logits.new_empty(self.shape, dtype=dtype)).to(self.dtype)

    def float(self) -> "Resized":
        require(self.dtype == torch.float32, "a change of type")
        return self


def _linear(extent: int, size: int, factor: float | None, dtype: torch.dtype) -> Table:
    number = np.float64 if dtype == torch.float64 else np.float32
    step = number(1 / factor) if factor else number(extent) / number(size)
    return Table.at((float(step) * (np.arange(size) + 0.5) - 0.5).astype(number), extent, BORDER)


def _interpolate(
    input: Any, size: Any = None, scale_factor: Any = None, mode: str = "nearest", align_corners: bool | None = None
) -> Resized:
    require(
        mode == "bilinear" and not align_corners and len(input.shape) == 4 and min(input.shape) > 0,
        "another kind of resize",
    )
    size = [int(n * scale_factor) for n in input.shape[2:]] if size is None else size
    size = size.tolist() if hasattr(size, "tolist") else size
    require(
        isinstance(size, (list, tuple))
        and len(size) == 2
        and all(isinstance(n, (int, np.integer)) and n > 0 for n in size),
        "an unusual size",
    )
    rows, columns = (_linear(*axis, scale_factor, input.dtype) for axis in zip(input.shape[2:], size, strict=True))
    if isinstance(input, Resized):
        return replace(input, rows=input.rows.then(rows), columns=input.columns.then(columns))
    require_constant_on_cpu(input)
    require(input.dtype in (torch.float32, torch.float64), "logits that are neither float32 nor float64")
    require(scale_factor or math.prod([*input.shape[:2], *size]) >= _LEAST_RESULTS, TOO_SMALL)
    require_finite_pixels(input)
    return Resized(input, rows, columns, input.dtype)


def as_tensors(result: Any) -> Any:
    return (
        list(map(as_tensors, result))
        if isinstance(result, list)
        else result.tensor()
        if isinstance(result, Resized)
        else result
    )


_functional = Overlay(functional, interpolate=_interpolate)
_nn = Overlay(torch.nn, functional=_functional)
DEFERRING = {"F": _functional, "nn": _nn, "torch": Overlay(torch, nn=_nn)}
"""The names by which libraries reach interpolate."""
