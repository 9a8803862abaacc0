"""What every public function does around its call of an operator.

A right call pays next to nothing for this: arguments are looked at only once a call has failed.
"""

import functools
import inspect
import numbers
import operator
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from foveal._features import optional
from foveal._library import require
from foveal._tracing import TracedNumbers
from foveal._trees import tree_leaves

_P = ParamSpec("_P")
_R = TypeVar("_R")


_fx: Any = types.SimpleNamespace(CURRENT_PATCHER=None, is_fx_symbolic_tracing=lambda: False)
with optional("torch.fx"):
    from torch.fx._symbolic_trace import CURRENT_PATCHER, is_fx_symbolic_tracing  # noqa: F401 (they must exist)

    _fx = torch.fx._symbolic_trace


def is_fx_tracing() -> bool:
    return _fx.is_fx_symbolic_tracing()


def is_exporting() -> bool:
    # Inside torch 2.11's compiler, is_exporting() is always true. The flag behind it is right.
    return torch.compiler.is_exporting() and getattr(torch.compiler, "_is_exporting_flag", True)


def _is_integer(value: Any) -> bool:
    try:
        return isinstance(value, torch.SymInt) or operator.index(value) is not None
    except TypeError:
        return False


def _is_number(value: Any) -> bool:
    return isinstance(value, (numbers.Real, torch.SymInt, torch.SymFloat)) or getattr(value, "ndim", None) == 0


def _is_size(value: Any) -> bool:
    is_sequence = isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0
    return all(map(_is_integer, value)) if is_sequence else _is_integer(value)


def _is_list_of_tensors(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and all(isinstance(member, Tensor) for member in value)


# For each annotation, what it allows. One that is not here allows anything.
_KINDS: dict[Any, tuple[str, Callable[[Any], bool]]] = {
    Tensor: ("a tensor", lambda value: isinstance(value, Tensor)),
    list[Tensor]: ("a list of tensors", _is_list_of_tensors),
    dict[str, Tensor]: ("a dict of tensors", lambda value: isinstance(value, Mapping)),
    int: ("an integer", _is_integer),
    float: ("a number", _is_number),
    bool: ("True or False", _is_number),
    str: ("a string", lambda value: isinstance(value, str)),
    Sequence[int]: ("an integer for each axis", _is_size),
    tuple[int, int]: ("one integer or two", _is_size),
    tuple[int, int, int]: ("one integer or three", _is_size),
    list[int]: ("a list of integers", lambda value: isinstance(value, Sequence) and _is_size(value)),
    list[float]: ("a list of numbers", lambda value: isinstance(value, Sequence) and all(map(_is_number, value))),
    type(None): ("None", lambda value: value is None),
}
# TorchScript needs both in a union, but a message need name only the wider.
_WIDER: dict[Any, Any] = {int: float, list[int]: list[float]}


class WrongValue(ValueError):
    """Names its own cause, for an argument whose type is served although the annotation does not list it."""


def _refuse_wrong_types(name: str, function: Callable[..., Any], arguments: Any, keywords: Any) -> None:
    signature = inspect.signature(function)
    try:
        given = signature.bind(*arguments, **keywords).arguments
    except TypeError:  # Python's own message is clear
        return
    for argument, value in given.items():
        annotation = signature.parameters[argument].annotation
        is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
        members = annotation.__args__ if is_union else [annotation]
        kinds = [_KINDS.get(kind, ("", lambda _: True)) for kind in members if _WIDER.get(kind) not in members]
        if not any(fits(value) for _, fits in kinds):
            received = "a tensor" if isinstance(value, Tensor) else f"{value!r:.60} ({type(value).__name__})"
            allowed = " or ".join(words for words, _ in kinds)
            raise RuntimeError(f"{name}: {argument} must be {allowed}, but is {received}") from None


def public(name: str = "", **names_in_python: str) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Makes a function one node for torch.fx, and its errors speak of the arguments that its caller typed.

    Args:
        name: What messages call the function, if not by its own name.
        names_in_python: For each argument that the operator's schema calls otherwise, its name here.
    """

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        @functools.wraps(function)
        def call(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
            if _fx.CURRENT_PATCHER is not None:  # the cheapest sign that torch.fx is tracing
                for value in tree_leaves((arguments, keywords)):
                    if isinstance(value, torch.fx.Proxy):
                        return value.tracer.create_proxy("call_function", call, arguments, keywords)  # type: ignore[return-value]
            try:
                if torch._C._is_tracing():
                    with TracedNumbers():
                        return function(*arguments, **keywords)
                return function(*arguments, **keywords)
            except WrongValue:
                raise
            except (AttributeError, RuntimeError, TypeError, ValueError) as error:
                require()
                _refuse_wrong_types(name or function.__name__, function, arguments, keywords)
                if type(error) is RuntimeError:
                    error.args = (re.sub(r"\w+", lambda word: names_in_python.get(word[0], word[0]), str(error)),)
                raise

        # torch.compile limits the graphs for each code object, so the functions must not share one.
        call.__code__ = call.__code__.replace(co_name=function.__name__)  # type: ignore[attr-defined]
        call.__prepare_scriptable__ = lambda: function  # type: ignore[attr-defined]
        return call

    return decorate
