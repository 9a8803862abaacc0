"""The changes by which an adapter takes over another library's work: its operators, and its Python functions."""

import collections
import contextlib
import functools
import inspect
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from foveal._front import is_exporting
from foveal._library import is_loaded
from foveal._report import Tally

_STAND_INS = FakeTensor, FunctionalTensor  # the compiler's, for plain tensors
_PLAIN_TYPES = Tensor, torch.nn.Parameter, *_STAND_INS
_MOST_REASONS = 32  # an error names sizes, so there is no end of them
_without_onnx_mapping: set[str] = set()

functions: dict[str, "Function"] = {}
"""By their full names."""


class Unserved(Exception):
    """Leaves a call to the original, for the reason given."""


class UnknownVersion(Exception):
    """Leaves a patch out, because the library is not as the adapter knows it."""


def require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise Unserved(otherwise)


class Patch:
    """One change to another library, which can be made once `module` has been imported."""

    def __init__(self, module: str, *operators: str) -> None:
        self.module, self.operators = module, operators
        self.library = module.partition(".")[0]

    def applied(self) -> AbstractContextManager[None]:
        raise NotImplementedError

    def tallies(self) -> dict[str, Tally]:
        """For each of foveal's operators, since the process began."""
        return {}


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


class Operator(Patch):
    """Sends the calls of an operator in torch's dispatcher to one of foveal's."""

    def __init__(self, module: str, original: str, replacement: str, *, has_onnx_mapping: bool = True) -> None:
        super().__init__(module, replacement)
        self.original, self.is_redirected = original, False
        if not has_onnx_mapping:
            _without_onnx_mapping.add(original)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        if not self.is_redirected:
            namespace, name = self.original.split("::")
            operator = getattr(getattr(torch.ops, namespace), name, None)
            if operator is None or not torch.ops.foveal._redirect(self.original, f"foveal::{self.operators[0]}"):
                raise UnknownVersion(f"{self.original} is missing, or has another schema")
            operator.default._dispatch_cache.clear()  # torch.compile remembers which kernel a key leads to
            self.is_redirected = True
        torch.ops.foveal._switch_redirection(self.original, True)
        try:
            yield
        finally:
            torch.ops.foveal._switch_redirection(self.original, False)

    def tallies(self) -> dict[str, Tally]:
        if not self.is_redirected:
            return {}
        calls, seconds, reasons, counts = torch.ops.foveal._tally_of(self.original)
        left: collections.Counter[str] = collections.Counter()
        for reason, count in zip(reasons, counts, strict=True):  # two threads may have added the same one
            left[reason] += count
        return {self.operators[0]: Tally(calls, seconds, left)}


def _is_plain(value: Any) -> bool:
    """False if the value is or holds a tensor that foveal should not touch."""
    if isinstance(value, Tensor):
        return type(value) in _PLAIN_TYPES and value.is_cpu and value.layout == torch.strided and not value.is_quantized
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return not isinstance(value, torch.fx.Proxy)


@functools.cache
def _forwarding_code(key: str, parameters: tuple[str, ...]) -> CodeType:
    """It runs with the globals of another library's function, so it imports what it uses."""
    names, scope = ", ".join(parameters), dict[str, Any]()
    source = f"""
def {key.rpartition(".")[2]}({names}):
    import foveal._routing
    return foveal._routing.functions[{key!r}].call({names})
"""
    exec(compile(source, f"<foveal's {key}>", "exec"), {}, scope)
    return scope.popitem()[1].__code__


class Function(Patch):
    """Swaps the code of a function or a method, which also reaches those who hold the function itself.

    Args:
        name: Within the module, with its class if it has one.
        serve: Does the work, or raises. It has the names of the original's parameters.
        compiles: Whether torch.compile can follow `serve`.
        exports: Whether an exported graph should hold foveal's operator too.
    """

    def __init__(
        self,
        module: str,
        name: str,
        operator: str,
        serve: Callable[..., Any],
        *,
        compiles: bool = False,
        exports: bool = False,
    ) -> None:
        super().__init__(module, operator)
        self.name, self.serve, self.compiles, self.exports = name, serve, compiles, exports
        self.parameters = tuple(inspect.signature(serve).parameters)
        self.original: Any = None  # a working copy, which outlives undo(), as a call in progress may
        self.calls, self.seconds, self.left = 0, 0.0, collections.Counter[str]()
        functions[f"{module}.{name}"] = self

    def accepts(self, arguments: tuple[Any, ...]) -> bool:
        return _is_plain(arguments)

    def call(self, *arguments: Any) -> Any:
        if torch.compiler.is_compiling():
            may_serve = self.compiles and (self.exports or not is_exporting()) and self.accepts(arguments)
            result = self._attempt(arguments) if may_serve else ""
        elif not self.accepts(arguments):
            result = self._leave("not a plain CPU tensor")
        elif torch.jit.is_tracing():  # a trace must outlive the routing
            result = self._leave("torch.jit.trace")
        else:
            start = time.perf_counter()
            result = self._attempt(arguments)
            if isinstance(result, str):
                self._leave(result)
            else:
                self.calls += 1
                self.seconds += time.perf_counter() - start
        return self.original(*arguments) if isinstance(result, str) else result

    def _attempt(self, arguments: tuple[Any, ...]) -> Any:
        """The result, or a string that says why there is none."""
        try:
            return self.serve(*arguments)
        except (Unserved, RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
            # The original may take the call, and otherwise has its own words for it.
            return "" if torch.compiler.is_compiling() else str(error).partition("\n")[0]

    def _leave(self, reason: str) -> str:
        self.left[reason if reason in self.left or len(self.left) < _MOST_REASONS else "other reasons"] += 1
        return reason

    def check_version(self) -> None:
        """May raise UnknownVersion, for what the parameters do not show."""

    def _find(self) -> FunctionType:
        function: Any = sys.modules.get(self.module)
        for part in self.name.split("."):
            function = getattr(function, part, None)
        if isinstance(function, FunctionType):
            code = function.__code__
            has_more = code.co_kwonlyargcount or code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
            if code.co_varnames[: code.co_argcount] == self.parameters and not has_more and not code.co_freevars:
                return function
        raise UnknownVersion(f"{self.module}.{self.name} is missing, or has other parameters")

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        self.check_version()
        function = self._find()
        code = function.__code__
        if self.original is None or self.original.__code__ is not code:
            self.original = FunctionType(code, function.__globals__, function.__name__, function.__defaults__)
            self.original.__annotations__ = function.__annotations__
        # What is scripted meanwhile must outlive the routing. It still reaches foveal through the operators.
        marks = {"__wrapped__": self.original, "__prepare_scriptable__": lambda: self.original}
        vars(function).update(marks)
        function.__code__ = _forwarding_code(f"{self.module}.{self.name}", self.parameters)
        try:
            yield
        finally:
            function.__code__ = code
            for mark in marks:
                del vars(function)[mark]

    def tallies(self) -> dict[str, Tally]:
        return {self.operators[0]: Tally(self.calls, self.seconds, dict(self.left))}
