"""Decorators for the public functions and modules: torch.fx support and uniform errors.

A function checks its argument types only after a call has failed, so a valid call pays almost nothing. Flags are the
exception, because torch would take any number for one.
"""

import functools
import inspect
import numbers
import operator
import re
import types
import typing
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from foveal import _backend
from foveal._backend import is_compiling
from foveal._features import optional
from foveal._tracing import TracedNumbers
from foveal._trees import tree_leaves

_P = ParamSpec("_P")
_R = TypeVar("_R")


_fx: Any = types.SimpleNamespace(CURRENT_PATCHER=None)
with optional("torch.fx"):
    from torch.fx._symbolic_trace import CURRENT_PATCHER  # noqa: F401 (fails early if it moves)

    _fx = torch.fx._symbolic_trace


_KNOWS_EXPORT = hasattr(getattr(torch, "compiler", None), "is_exporting")  # from torch 2.7


def is_fx_tracing() -> bool:
    if hasattr(_fx, "is_fx_symbolic_tracing"):  # from torch 2.9
        return _fx.is_fx_symbolic_tracing()
    return not is_compiling() and _fx.CURRENT_PATCHER is not None


def is_exporting() -> bool:
    # In torch 2.11, Dynamo always evaluates is_exporting() as true, so read the flag behind it too.
    return _KNOWS_EXPORT and torch.compiler.is_exporting() and getattr(torch.compiler, "_is_exporting_flag", True)


class ArgumentError(RuntimeError, ValueError):
    """A wrong call. It is a RuntimeError like those from C++, and a ValueError like those of torch's functions."""


def _is_integer(value: Any) -> bool:
    try:
        return isinstance(value, torch.SymInt) or -(2**63) <= operator.index(value) < 2**63
    except TypeError:
        return False


def _is_number(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.numel() == 1
    return isinstance(value, (numbers.Real, torch.SymInt, torch.SymFloat)) or getattr(value, "ndim", None) == 0


def _is_flag(value: Any) -> bool:
    """Any other number was meant for another argument."""
    return value is None or (_is_number(value) and bool(value == 0 or value == 1))


def _is_bool(value: Any) -> bool:
    return str(getattr(value, "dtype", type(value).__name__)).endswith("bool") and getattr(value, "ndim", 0) == 0


def _is_sequence(value: Any) -> bool:
    return (isinstance(value, Sequence) and not isinstance(value, str)) or getattr(value, "ndim", 0) > 0


def _is_size(value: Any) -> bool:
    return all(map(_is_integer, value)) if _is_sequence(value) else _is_integer(value)


def _is_dense_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided and not (value.is_nested or value.is_quantized)


def _is_image_shape(value: Any) -> bool:
    return _is_sequence(value) and len(value) == 2 and all(map(_is_number, value))


def _is_nested_numbers(value: Any) -> bool:
    is_nested = _is_sequence(value) and not isinstance(value, Tensor)
    return all(map(_is_nested_numbers, value)) if is_nested else isinstance(value, numbers.Real)


def _sequence_of(is_member: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: _is_sequence(value) and all(map(is_member, value))


# For each annotation, its description in messages and its test. An annotation that is not here accepts anything.
_TYPE_CHECKS: dict[Any, tuple[str, Callable[[Any], bool]]] = {
    Tensor: ("a tensor", _is_dense_tensor),
    list[Tensor]: ("a list of tensors", _sequence_of(_is_dense_tensor)),
    dict[str, Tensor]: ("a dict of tensors", lambda value: isinstance(value, Mapping)),
    int: ("an integer", _is_integer),
    float: ("a number", _is_number),
    bool: ("True or False", _is_flag),
    str: ("a string", lambda value: isinstance(value, str)),
    Sequence[int]: ("an integer for each axis", _is_size),
    tuple[int, int]: ("one integer or two", _is_size),
    tuple[int, int, int]: ("one integer or three", _is_size),
    list[int]: ("a list of integers", lambda value: isinstance(value, Sequence) and _is_size(value)),
    list[float]: ("a list of numbers", _sequence_of(_is_number)),
    list[str]: ("a list of names", lambda value: isinstance(value, Container)),
    list[tuple[int, int]]: ("a list of (height, width)", _sequence_of(_is_image_shape)),
    type(None): ("None", lambda value: value is None),
}
# Arguments that take more than TorchScript lets their annotation say.
_ALSO_ALLOWED = {"matrix": [("an array of numbers", lambda value: _is_sequence(value) and _is_nested_numbers(value))]}
# Arguments that take less. In scikit-image, a 1 in this place means the opposite of True.
_ONLY_ALLOWED: dict[str, list[tuple[str, Callable[[Any], bool]]]] = {"diagonal": [("True or False", _is_bool)]}
# TorchScript needs both types in a union, but a message need only name the wider.
_WIDER: dict[Any, Any] = {int: float, list[int]: list[float]}


def _describe(value: Any) -> str:
    if isinstance(value, Tensor):
        if _is_dense_tensor(value):
            return f"a tensor of shape {list(value.shape)}"
        return f"a {'nested' if value.is_nested else 'quantized' if value.is_quantized else value.layout} tensor"
    if isinstance(value, int) and not _is_integer(value):
        return "an integer beyond 64 bits"
    return f"{' '.join(repr(value).split()):.60} ({type(value).__name__})"


def _check_types(name: str, function: Callable[..., Any], arguments: Any, keywords: Any) -> None:
    """Raises an ArgumentError for the first argument that does not match its annotation."""
    signature = inspect.signature(function)
    try:
        given = signature.bind(*arguments, **keywords).arguments
    except TypeError:  # a missing or unknown argument, for which Python's own error is clear
        return
    for argument, value in given.items():
        annotation = signature.parameters[argument].annotation
        is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
        members = annotation.__args__ if is_union else [annotation]
        checks = [_TYPE_CHECKS.get(kind, ("", lambda _: True)) for kind in members if _WIDER.get(kind) not in members]
        checks = _ONLY_ALLOWED.get(argument, checks + _ALSO_ALLOWED.get(argument, []))
        if not any(accepts(value) for _, accepts in checks):
            allowed = " or ".join(words for words, _ in checks)
            raise ArgumentError(f"{name}: {argument} must be {allowed}, but is {_describe(value)}") from None


def constructor(init: Callable[_P, None]) -> Callable[_P, None]:
    """Checks the argument types of a module's __init__, which would otherwise store a wrong one until forward()."""

    @functools.wraps(init)
    def checked(*arguments: _P.args, **keywords: _P.kwargs) -> None:
        if not is_compiling():
            _check_types(type(arguments[0]).__name__, init, arguments, keywords)
        init(*arguments, **keywords)

    return checked


def public(name: str = "", **names_in_python: str) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Makes a function a leaf for torch.fx, and makes its errors name the Python arguments.

    Args:
        name: The operator's name in messages. Defaults to the function's.
        names_in_python: Maps names in the C++ messages to those in the Python signature.
    """

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        parameters = enumerate(inspect.signature(function).parameters.values())
        flags = [(place, own.name) for place, own in parameters if own.annotation in (bool, bool | None)]

        @functools.wraps(function)
        def call(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
            if _fx.CURRENT_PATCHER is not None:  # the cheapest sign that torch.fx is tracing
                for value in tree_leaves((arguments, keywords)):
                    if isinstance(value, torch.fx.Proxy):
                        return value.tracer.create_proxy("call_function", call, arguments, keywords)  # type: ignore[return-value]
            for place, flag in flags:
                value = arguments[place] if place < len(arguments) else keywords.get(flag, True)
                if type(value) is not bool and (flag in _ONLY_ALLOWED or not _is_flag(value)):
                    _check_types(name or function.__name__, function, arguments, keywords)
            is_usual = (
                arguments and type(arguments[0]) is Tensor and arguments[0].is_cpu and "cpu" in _backend.device_types
            )
            chosen = function if is_usual else _backend.chosen_for(function, arguments, keywords)
            try:
                if torch.jit.is_tracing():
                    with TracedNumbers():
                        return chosen(*arguments, **keywords)
                return chosen(*arguments, **keywords)
            except ArgumentError:
                raise
            except (AttributeError, LookupError, OverflowError, RuntimeError, TypeError, ValueError) as error:
                _check_types(name or function.__name__, function, arguments, keywords)
                if type(error) is RuntimeError:
                    error.args = (re.sub(r"\w+", lambda word: names_in_python.get(word[0], word[0]), str(error)),)
                raise

        # torch.compile counts recompilations for each code object, so the functions must not share one.
        call.__code__ = call.__code__.replace(co_name=function.__name__)  # type: ignore[attr-defined]
        call.__prepare_scriptable__ = lambda: function  # type: ignore[attr-defined]
        return call

    return decorate
