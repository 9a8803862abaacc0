"""The two ways in which an adapter takes over another library's work: by its operators, and by its Python functions."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from foveal._front import is_exporting
from foveal._library import is_loaded

_STAND_INS = FakeTensor, FunctionalTensor  # the compiler's, for plain tensors
_redirected: set[str] = set()
_without_onnx_mapping: set[str] = set()

originals: dict[str, Callable[..., Any]] = {}
"""Working copies of the replaced functions, by their full names. They outlive undo(), as a call in progress may."""


def is_plain_cpu(value: Any) -> bool:
    is_plain = type(value) in (Tensor, torch.nn.Parameter, *_STAND_INS)
    return is_plain and value.is_cpu and value.layout == torch.strided and not value.is_quantized


def _serves_subclass(original: str, tensor: Tensor) -> bool:
    """An exported graph keeps the original operators, so that it needs no foveal, unless ONNX could not take them."""
    if type(tensor) not in _STAND_INS:
        return False
    if "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export():
        return original in _without_onnx_mapping
    return not is_exporting()


if is_loaded:
    _kernels = torch.library.Library("foveal", "IMPL")
    _kernels.impl("_serves_subclass", _serves_subclass, "CPU")


def redirect(original: str, replacement: str, *, has_onnx_mapping: bool = True) -> None:
    """From now on, an operator's calls go to foveal's while accelerate() holds. An unknown schema is left alone."""
    namespace, name = original.split("::")
    operator = getattr(getattr(torch.ops, namespace), name, None)
    if original in _redirected or operator is None:
        return
    _redirected.add(original)
    if not has_onnx_mapping:
        _without_onnx_mapping.add(original)
    if torch.ops.foveal._redirect(original, f"foveal::{replacement}"):
        operator.default._dispatch_cache.clear()  # torch.compile remembers which kernel a key leads to


def _parameters(function: Any) -> tuple[Any, ...]:
    code = function.__code__
    return code.co_varnames[: code.co_argcount], code.co_kwonlyargcount, code.co_freevars


@contextlib.contextmanager
def replaced(module: Any, name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """Gives a function the replacement's code, and so also reaches those who have imported it by name.

    That code runs with the function's own globals, so it must import what it uses. A function with other parameters
    than the replacement's is left alone.
    """
    function = getattr(module, name, None)
    if not isinstance(function, FunctionType) or _parameters(function) != _parameters(replacement):
        yield
        return
    code, key = function.__code__, f"{module.__name__}.{name}"
    if key not in originals or originals[key].__code__ is not code:
        originals[key] = FunctionType(code, function.__globals__, name, function.__defaults__)
        originals[key].__annotations__ = function.__annotations__
    # What is scripted meanwhile must outlive the routing. It still reaches foveal through the operators.
    marks = {"__wrapped__": originals[key], "__prepare_scriptable__": lambda: originals[key]}
    vars(function).update(marks)
    function.__code__ = replacement.__code__
    try:
        yield
    finally:
        function.__code__ = code
        for mark in marks:
            del vars(function)[mark]
