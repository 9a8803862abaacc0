"""Chooses between the C++ kernels and the last back end, which is the operators' definitions in plain PyTorch."""

import functools
import importlib
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from foveal import _library
from foveal._overlays import Overlay, rebound
from foveal._trees import tree_leaves, tree_map

# These take many small steps, each of which would wait for a device.
_SEQUENTIAL = "nms", "batched_nms", "soft_nms", "multiclass_nms", "linear_assignment", "connected_components"

device_types = set[str]()
"""Those that have kernels. ROCm's devices are called "cuda" too."""
if _library.is_loaded:
    device_types = {"cpu", "meta", *(["cuda"] if torch.ops.foveal._has_cuda() and torch.version.hip is None else [])}

is_compiling: Callable[[], bool] = getattr(getattr(torch, "compiler", None), "is_compiling", bool)  # from torch 2.3


def has_kernels(tensor: Tensor) -> bool:
    return ("cpu" if tensor.is_cpu else tensor.device.type) in device_types


def on_cpu(function: Callable[..., Any], *arguments: Any) -> Any:
    results = function(*tree_map(lambda x: x.cpu() if isinstance(x, Tensor) else x, arguments))
    return tree_map(lambda x: None if x is None else x.to(arguments[0].device), results)


def is_sequential(operator: str) -> bool:
    return operator in _SEQUENTIAL


def without_kernels(operator: str) -> Callable[..., Any]:
    """What takes the place of a dispatcher operator for tensors that have no kernels."""
    if is_sequential(operator) and "cpu" in device_types:
        return functools.partial(on_cpu, getattr(torch.ops.foveal, operator))
    module = "backward" if "_backward" in operator else "operators"
    function = getattr(importlib.import_module(f"foveal._plain.{module}"), operator.lstrip("_"))
    return functools.partial(on_cpu, function) if is_sequential(operator) else function


class _PlainOperators:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        return without_kernels(name)


@functools.cache
def _in_plain_pytorch(function: Callable[..., Any]) -> Callable[..., Any]:
    return rebound(function, torch=Overlay(torch, ops=Overlay(torch.ops, foveal=_PlainOperators())))


@functools.cache
def _warn_once(device_type: str) -> None:
    cause = _library.problem or f"foveal has no kernels for this {device_type} device."
    warnings.warn(f"foveal runs in plain PyTorch, which is slow. {cause}", RuntimeWarning, stacklevel=4)


def chosen_for(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: Any) -> Callable[..., Any]:
    """A public function as it is, or as it runs without the kernels."""
    first = arguments[0] if arguments else None
    if not isinstance(first, Tensor):
        tensors = [own for own in tree_leaves((arguments, keywords)) if isinstance(own, Tensor)]
        first = tensors[0] if tensors else None
    if has_kernels(first) if first is not None else device_types:
        return function
    _warn_once("cpu" if first is None else first.device.type)
    return _in_plain_pytorch(function)
