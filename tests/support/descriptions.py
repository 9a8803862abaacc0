"""Each operator's folder describes its calls in calls.py. That drives the matrix, the properties and the ONNX tests."""

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode


@dataclass(frozen=True)
class Entry:
    call: Callable  # takes tensors alone, and is valid TorchScript
    inputs: Callable  # from a scale (0 is tiny), random float64 inputs whose sizes all depend on it
    coordinates: tuple[int, ...] = (1,)  # the inputs that may be of another type than the features
    per_box: tuple[int, ...] = ()  # the inputs that have a row for each box
    differentiable: bool = True
    autocasts_to_float32: bool = False
    has_wide_result: bool = False  # at least float32, whatever the inputs are
    has_onnx_form: bool = True
    device: str = "cpu"

    def on(self, device):
        return replace(self, device=device, inputs=lambda scale: tuple(x.to(device) for x in self.inputs(scale)))

    @property
    def name(self):
        return self.call.__name__

    def wrt(self, inputs):
        return [i for i, x in enumerate(inputs) if x.is_floating_point() and self.differentiable]


@dataclass(frozen=True)
class Description:
    entries: list[Entry]
    routes: list[dict[str, bool]]  # the choices that lead to each of its CPU kernels
    draws: dict[str, Callable] = field(default_factory=dict)  # by name, what makes a random draws.Case
    gpu_route: dict[str, bool] = field(default_factory=dict)  # the choices that a GPU would not make by itself

    def routes_on(self, backend):
        if backend == "cpu":
            return [{}, *self.routes]
        small = (
            "few candidate slots",
            "few matrix blocks",
            "small column blocks",
            "small jet blocks",
            "small tap tables",
        )
        return [{}, {"lean kernels": False}, {"vectors": False} | dict.fromkeys(small, True) | self.gpu_route]


@functools.cache
def descriptions():
    """By the name of their folder."""
    folders = sorted(path.parent.name for path in Path(__file__).parents[1].glob("*/calls.py"))
    return {folder: importlib.import_module(f"{folder}.calls").DESCRIPTION for folder in folders}


def entries():
    return [entry for description in descriptions().values() for entry in description.entries]


def draws():
    return {name: draw for description in descriptions().values() for name, draw in description.draws.items()}


class Recorder(TorchDispatchMode):
    """Notes the calls of foveal's operators."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "foveal":
            self.calls.append((operator, args))
        return operator(*args, **(kwargs or {}))


class Wrapper(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def dynamic_sizes(traced, other):
    """For torch.export: the sizes in which two sets of inputs differ."""
    return tuple(
        [torch.export.Dim.DYNAMIC if m != n else None for m, n in zip(a.shape, b.shape, strict=True)]
        for a, b in zip(traced, other, strict=True)
    )


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)
