"""The changes by which an adapter takes over another library's work: its operators, and its Python functions."""

import functools
import inspect
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import Tensor

from foveal import _onnx
from foveal._accelerate import gpu, ledger
from foveal._accelerate.known.kernels import require_native, require_native_within
from foveal._accelerate.known.live import Unknown, Watch
from foveal._accelerate.report import ACTIVE, UNKNOWN
from foveal._backend import is_compiling
from foveal._features import called_packages, describe, is_user_exception, lost, optional
from foveal._front import is_exporting
from foveal._library import is_loaded
from foveal._rules import Policy, policies
from foveal._tracing import TracedNumbers

Undo = Callable[[], Any]
COMPILED = "accelerate() in compiled graphs"

_FAKE_TENSORS: tuple[type, ...] = ()  # what the compiler traces plain tensors as
with optional(COMPILED):
    from torch._subclasses.fake_tensor import FakeTensor
    from torch._subclasses.functional_tensor import FunctionalTensor

    _FAKE_TENSORS = FakeTensor, FunctionalTensor

without_onnx_mapping: set[str] = set()
"""The originals that ONNX's exporter could not take."""

functions: dict[str, "Function"] = {}
"""By their full names."""


class Unserved(Exception):
    """Leaves a call to the original, for the reason given."""


def require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise Unserved(otherwise)


class Patch:
    """One change to another library, which can be made once `module` has been imported."""

    needs_kernels = True  # whether it is pointless without the C++ library

    def __init__(self, module: str, *operators: str, library: str = "") -> None:
        self.module, self.operators = module, operators
        self.library = library or module.partition(".")[0]
        called_packages.add(self.library)

    def prerequisites(self) -> tuple[str, str]:
        """What must have been imported first. A function may call helpers from anywhere in its library."""
        return self.library, self.module

    def apply(self) -> Undo:
        """Raises Unknown, if the library is not as the adapter knows it."""
        raise NotImplementedError

    def state(self) -> str:
        """While it is applied, the report's fact about it."""
        return ACTIVE


def _serves_subclass(original: str, tensor: Tensor) -> bool:
    """An exported graph keeps the original operators, so that it needs no foveal, unless ONNX could not take them."""
    if type(tensor) not in _FAKE_TENSORS or COMPILED in lost:
        return False
    if _onnx.is_in_export():
        return original in without_onnx_mapping
    return not is_exporting()


def _gpu_verdict(operator: str, device: torch.device, dtype: torch.dtype, selection: int) -> tuple[str, bool]:
    """The refusal, and whether it holds for good."""
    try:
        refusal = gpu.refusal(operator, device, dtype, selection)
    except Exception as error:  # as when no thread can start
        if is_user_exception(error):
            raise
        return f"its check on {device} did not start: {describe(error)}", False
    return refusal, refusal not in gpu.TRANSIENT


if is_loaded:
    _kernels = torch.library.Library("foveal", "IMPL")
    _kernels.impl("_gpu_verdict", _gpu_verdict, "CPU")
    _kernels.impl("_serves_subclass", _serves_subclass, "CPU")
    _count_small = torch.ops.foveal._count_small.default.op


class Operator(Patch):
    """Sends the calls of an operator in torch's dispatcher to one of foveal's."""

    def __init__(self, module: str, original: str, replacement: str) -> None:
        super().__init__(module, replacement.removeprefix("foveal::").removesuffix("_backward"))
        self.original, self.is_redirected = original, False

    @staticmethod
    def all_of(module: str, namespace: str) -> list["Operator"]:
        """Those that foveal's operators offer to replace."""
        offers = sorted(torch.ops.foveal._replacements().items()) if is_loaded else []
        return [Operator(module, *offer) for offer in offers if offer[0].startswith(f"{namespace}::")]

    def apply(self) -> Undo:
        require_native(self.original)
        if not self.is_redirected:
            if not torch.ops.foveal._redirect(self.original, policies.get(self.operators[0], Policy()).selector):
                raise Unknown(f"{self.original} has another schema, or is already redirected")
            operator = functools.reduce(getattr, [*self.original.split("::"), "default"], torch.ops)
            operator._dispatch_cache.clear()  # torch.compile remembers which kernel a key leads to
            self.is_redirected = True
        torch.ops.foveal._switch_redirection(self.original, True)
        return lambda: torch.ops.foveal._switch_redirection(self.original, False)


def _is_plain(value: Any, types: tuple[type, ...]) -> bool:
    """False if the value is or holds a tensor that foveal should not touch."""
    if isinstance(value, Tensor):
        is_dense = value.layout == torch.strided and not value.is_quantized and not value.is_nested
        return type(value) in types and (value.is_cpu or value.is_cuda) and is_dense
    if type(value) in (list, tuple):
        return all(_is_plain(member, types) for member in value if type(member) not in (int, float, str))
    return not isinstance(value, torch.fx.Proxy)


def _first_tensor(arguments: Sequence[Any]) -> Tensor | None:
    for value in arguments:
        first = value[0] if type(value) is list and value else value
        if isinstance(first, Tensor):
            return first
    return None


def as_no_view(result: Any) -> Any:
    """Autograd restricts changes in place to a view. An adapter's views are of its own temporaries, so can be whole."""
    if isinstance(result, Tensor) and result._base is not None:
        return torch.ops.aten._unsafe_view.default(result, result.shape)
    return result


def _failure(error: Exception) -> tuple[str, str]:
    """Its kind, as the report's ledger has it, and its reason."""
    if isinstance(error, Unserved):
        return "left", str(error)
    refusal = torch.ops.foveal._last_refusal() if is_loaded else ""
    return ("left", refusal) if refusal and refusal in str(error) else ("fault", describe(error))


def _is_intact(title: str) -> bool:
    return functions[title].watch.changed() is None


def _gpu_refusal(operator: str, device: torch.device, dtype: torch.dtype, selection: int) -> str:
    return gpu.refusal(operator, device, dtype, selection)


# Dynamo calls these as it traces. torch.compiler's decorator for that would import it.
_is_intact._dynamo_marked_constant = _gpu_refusal._dynamo_marked_constant = True  # type: ignore[attr-defined]


@functools.cache
def _forwarding_code(key: str, original: CodeType) -> CodeType:
    """It runs with the globals of another library's function, so it imports what it uses."""
    (names, _, rest), scope = inspect.getargs(original), dict[str, Any]()
    positional, keywords = names[: original.co_argcount], names[original.co_argcount :]
    further = [f"**{rest}"] if rest else []
    parameters = ", ".join([*positional, *["*"][: len(keywords)], *keywords, *further])
    arguments = ", ".join([*positional, *[f"{name}={name}" for name in keywords], *further])
    source = f"""
def {key.rpartition(".")[2]}({parameters}):
    import foveal._accelerate.patches
    return foveal._accelerate.patches.functions[{key!r}].call({arguments})
"""
    exec(compile(source, f"<foveal's {key}>", "exec"), {}, scope)
    return scope.popitem()[1].__code__


def note_left(operator: str, reason: str) -> None:
    ledger.count("left", operator, reason, 0.0)


class Function(Patch):
    """Swaps the code of a known function or method, which also reaches those who hold the function itself.

    Args:
        name: Within the module, with its class if it has one.
        serve: Does the work, or raises Unserved. It has the names of the original's parameters.
        pays: Says at a glance whether a call is large enough to gain, or raises Unserved. It has the same
            positional parameters.
        judged: The type of the first arguments that `pays` can judge.
        selects: Computes a call's selection, for the operator's policy on a GPU. It has the same parameters.
        relies_on: The (module, name) of what callers hand to the original, and `serve` stands for too.
        names: The only helpers that must be known, if `serve` calls the others as they are.
        subclass: The (module, name) of the library's own kind of tensor, if `serve` takes that too.
        compiles: Whether torch.compile can follow `serve`.
        exports: Whether an exported graph should hold foveal's operator too.
        in_onnx: Stands for the original in an ONNX export, to make a faster file. It is `serve` itself, or has its
            parameters and takes PyTorch's own steps. Sizes may be traced or symbolic, and must stay so.
    """

    watch: Watch

    def __init__(
        self,
        module: str,
        name: str,
        operator: str,
        serve: Callable[..., Any],
        *,
        pays: Callable[..., bool] | None = None,
        judged: type = Tensor,
        selects: Callable[..., int] = lambda *_: 0,
        relies_on: Sequence[tuple[str, str]] = (),
        names: Sequence[str] | None = None,
        subclass: tuple[str, str] | None = None,
        compiles: bool = False,
        exports: bool = False,
        in_onnx: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(module, operator)
        self.name, self.title, self.roots = name, f"{module}.{name}", [(module, name), *relies_on]
        self.serve, self.pays, self.selects, self.compiles, self.exports = serve, pays, selects, compiles, exports
        self.judged, self.names, self.subclass, self.in_onnx = judged, names, subclass, in_onnx
        self.parameters: tuple[str, ...] | None = tuple(inspect.signature(serve).parameters)
        self.types: tuple[type, ...] = Tensor, torch.nn.Parameter, *(_FAKE_TENSORS if compiles else ())
        self.original: Any = None  # a working copy, which outlives undo(), as a call in progress may
        self._forwarding: CodeType | None = None
        self._verdict: str | None = None  # on its source, which is read only once
        functions[self.title] = self

    def refusal(self, arguments: tuple[Any, ...]) -> str:
        """Why foveal cannot take these tensors, or "" if it can."""
        if not _is_plain(arguments, self.types):
            return "not a plain CPU or CUDA tensor"
        first = _first_tensor(arguments)
        if first is None or not gpu.is_cuda(first):
            return ""
        return _gpu_refusal(self.operators[0], first.device, first.dtype, self.selects(*arguments))

    def call(self, *arguments: Any, **keywords: Any) -> Any:
        if is_compiling():
            return self._call_in_graph(arguments, keywords)
        operator = self.operators[0]
        try:
            # Under torch.fx and torch.jit.trace, sizes are no numbers to branch on.
            if (
                self.pays is None
                or not isinstance(arguments[0], self.judged)
                or torch.jit.is_tracing()
                or self.pays(*arguments)
            ):
                return self._serve_and_count(operator, arguments, keywords)
            failure = None
        except Exception as error:
            if not isinstance(error, Unserved) and is_user_exception(error):
                raise
            failure = _failure(error)
        result = self.original(*arguments, **keywords)  # if this raises too, the call was at fault, and it says how
        if failure is None:
            _count_small(operator)
        else:
            ledger.count(failure[0], operator, failure[1], 0.0)
        return result

    def _serve_and_count(self, operator: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        is_traced = torch.jit.is_tracing()
        require(not is_traced or self._suits_onnx(arguments), "torch.jit.trace")  # a trace must outlive the routing
        self._require_plain_call(arguments, is_traced)
        start = time.perf_counter()
        try:
            ledger.serve(operator)
            result = self._trace(arguments, keywords) if is_traced else as_no_view(self.serve(*arguments, **keywords))
        finally:
            ledger.serve("")
        ledger.count("served", operator, "", time.perf_counter() - start)
        return result

    def _suits_onnx(self, arguments: tuple[Any, ...]) -> bool:
        """Whether `in_onnx` should take a call that is being recorded."""
        if self.in_onnx is None or torch.compiler.is_dynamo_compiling() or not _onnx.takes_mappings():
            return False
        first = _first_tensor(arguments)
        if first is None or first.element_size() < 4:  # the mappings would widen a model that is meant to be narrow
            return False
        if self.in_onnx is self.serve:
            return not self.refusal(arguments)
        return _is_plain(arguments, (*self.types, *_FAKE_TENSORS))  # it runs no kernel, so a GPU's policy has no say

    def _trace(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        assert self.in_onnx is not None
        with warnings.catch_warnings(), TracedNumbers():
            # The guards read sizes, but only those that a model fixes.
            warnings.simplefilter("ignore", torch.jit.TracerWarning)
            return self.in_onnx(*arguments, **keywords)

    def _require_plain_call(self, arguments: tuple[Any, ...], is_traced: bool) -> None:
        if not is_traced and (refusal := self.refusal(arguments)):
            raise Unserved(refusal)
        if name := self.watch.changed() or (self.watch.methods and self.watch.override_in(arguments[0])):
            raise Unserved(f"{name} has been replaced or overridden")

    def _call_in_graph(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        may_serve = self.compiles and COMPILED not in lost and (self.exports or not is_exporting())
        serve = self.serve if may_serve and not self.refusal(arguments) else None
        if self._suits_onnx(arguments):
            serve = self.in_onnx
        if serve is not None and _is_intact(self.title):
            try:
                return serve(*arguments, **keywords)
            except (Unserved, RuntimeError, TypeError, ValueError, LookupError, AttributeError) as error:
                if not torch.compiler.is_dynamo_compiling() and is_user_exception(error):
                    raise
        return self.original(*arguments, **keywords)

    def _find(self) -> FunctionType:
        if self._verdict is None:
            try:
                self.watch, self._verdict = Watch(self.roots, self.names), ""
            except Unknown as error:
                self._verdict = str(error)
        if self._verdict:
            raise Unknown(self._verdict)
        require_native_within(self.operators[0])
        return self.watch.find()

    def forwards(self, function: Any) -> bool:
        """Whether this function's calls come here."""
        return self._forwarding is not None and getattr(function, "__code__", None) is self._forwarding

    def state(self) -> str:
        return ACTIVE if self.forwards(self.watch.current()) else f"{UNKNOWN}{self.title} has been replaced"

    def apply(self) -> Undo:
        function = self._find()
        code = function.__code__
        self._forwarding = forwarding = _forwarding_code(self.title, code)
        if self.subclass and len(self.types) == 2:
            self.types += (getattr(sys.modules[self.subclass[0]], self.subclass[1]),)
        if self.original is None or self.original.__code__ is not code:
            self.original = FunctionType(code, function.__globals__, function.__name__, function.__defaults__)
            self.original.__annotations__, self.original.__kwdefaults__ = (
                function.__annotations__,
                function.__kwdefaults__,
            )
        # What is scripted meanwhile must outlive the routing. It still reaches foveal through the operators.
        marks = {"__wrapped__": self.original, "__prepare_scriptable__": lambda: self.original}
        function.__code__ = forwarding
        vars(function).update(marks)

        def undo() -> None:
            if function.__code__ is forwarding:  # or the program has put in its own since
                function.__code__ = code
            for mark in marks:
                vars(function).pop(mark, None)

        return undo


class Noted(Patch):
    """Serves nothing. It counts a function's calls as left, so that the report says why a program gained nothing."""

    def __init__(self, module: str, name: str, operator: str, reason: str) -> None:
        super().__init__(module, operator)
        self.name, self.reason = name, reason

    def apply(self) -> Undo:
        namespace = vars(sys.modules[self.module])
        original = namespace.get(self.name)
        if original is None or getattr(original, "__globals__", None) is not namespace:
            raise Unknown(f"{self.module}.{self.name} has been replaced")

        @functools.wraps(original)
        def noted(*arguments: Any, **keywords: Any) -> Any:
            if not is_compiling():
                note_left(self.operators[0], self.reason)
            return original(*arguments, **keywords)

        namespace[self.name] = noted
        return lambda: namespace.get(self.name) is noted and namespace.update({self.name: original})
