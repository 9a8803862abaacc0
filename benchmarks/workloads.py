"""What is timed. Each operator describes its own work in the file of its name, and suites() finds those."""

import importlib
import pkgutil
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import foveal._ops

Inputs = tuple[Tensor, ...]


@dataclass(frozen=True)
class OnnxNode:
    """The same work as one ONNX node, for the inference engines."""

    op: str
    feeds: Callable[..., Sequence[Tensor]]
    attributes: dict[str, Any] = field(default_factory=dict)
    constants: tuple[int, ...] = ()  # feeds that an engine may pre-pack


@dataclass(frozen=True)
class Workload:
    name: str
    inputs: Callable[[], Inputs]
    call: Callable[..., Tensor]  # (library, *inputs)
    wrt: tuple[int, ...] = ()  # inputs to differentiate; none times the forward pass alone
    onnx: OnnxNode | None = None
    floor: "Workload | None" = None  # work that no implementation could beat, if that is not a copy
    is_sparse: bool = False  # reads only a little of its first input, which then does not count towards the floor
    threads: int | None = None
    features: tuple[int, ...] = (0,)  # the inputs that share a type and a format, as coordinates need not
    is_narrow: bool = False  # they have 16 bits
    tolerance: float = 1e-4  # of the result, which is wider where the peer rounds its coordinates once more
    opencv: Callable[..., Callable[[], Any]] | None = None  # from the inputs, the same work on interleaved arrays

    def trained(self, *wrt: int) -> "Workload":
        return replace(
            self, name=f"{self.name}+backward", wrt=wrt, onnx=None, floor=self.floor and self.floor.trained(0, 2)
        )

    def sparse(self) -> "Workload":
        return replace(self, is_sparse=True)

    def on_one_thread(self) -> "Workload":
        return replace(self, name=f"{self.name}-one-thread", threads=1)

    def converted(self, suffix: str, convert: Callable[[int, Tensor], Tensor]) -> "Workload":
        def inputs() -> Inputs:
            return tuple(convert(i, x) if x.is_floating_point() else x for i, x in enumerate(self.inputs()))

        return replace(self, name=f"{self.name}-{suffix}", inputs=inputs, onnx=None)

    def in_type(self, dtype: torch.dtype) -> "Workload":
        """Coordinates are never narrowed."""
        is_narrow = dtype.itemsize == 2
        suffix = str(dtype).removeprefix("torch.")
        converted = self.converted(suffix, lambda i, x: x.to(dtype) if i in self.features or not is_narrow else x)
        return replace(converted, is_narrow=is_narrow)

    def channels_last(self) -> "Workload":
        def convert(index: int, x: Tensor) -> Tensor:
            return x.movedim(1, -1).contiguous().movedim(-1, 1) if index in self.features else x

        return self.converted("channels-last", convert)

    def for_pytorch(self) -> "Workload":
        """Its CPU kernels refuse 16-bit features or sum in 16 bits, so they get float32, as under autocast."""

        def widened(library: Any, *inputs: Tensor) -> Tensor:
            wide = [x.float() if i in self.features else x for i, x in enumerate(inputs)]
            return self.call(library, *wide).to(inputs[0].dtype)

        return replace(self, call=widened) if self.is_narrow else self


@dataclass(frozen=True)
class Series:
    """One kind of work at growing sizes."""

    workload: Callable[[int], Workload]
    sizes: Sequence[int]


@dataclass(frozen=True)
class Suite:
    rows: list[Workload]  # at the sizes of the models that use the operator
    shapes: list[Workload]  # at which a kernel that is tuned for those would fall behind
    random_call: Callable[[random.Random], Workload]  # with backward, if it has one
    fine_steps: list[Series] = field(default_factory=list)  # which cross every size at which a kernel changes its route
    tenfold: list[Callable[[int], Workload]] = field(default_factory=list)  # for 1 as large as a row, and for 10
    share_of_random_calls: int = 1


def suites() -> list[Suite]:
    names = [module.name for module in pkgutil.iter_modules(foveal._ops.__path__) if not module.name.startswith("_")]
    return [importlib.import_module(name).SUITE for name in names if Path(__file__).with_name(f"{name}.py").exists()]


CHANNELS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 96)
COUNTS = [round(1.5**power) for power in range(1, 18)]


def log_uniform(draw: random.Random, least: float, most: float) -> int:
    return round(least * float((most / least) ** draw.random()))


def in_any_form(draw: random.Random, row: Workload) -> Workload:
    row = row.in_type(torch.float64) if draw.random() < 0.25 else row
    return row.channels_last() if draw.random() < 0.3 else row


def in_all_forms(row: Workload) -> list[Workload]:
    return [row, row.in_type(torch.float64), row.in_type(torch.bfloat16), row.channels_last(), row.on_one_thread()]


def with_backward(rows: Sequence[Workload], *wrt: int) -> list[Workload]:
    return [both for row in rows for both in (row, row.trained(*wrt))]
