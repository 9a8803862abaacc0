"""A *stand-in* is a module that accelerate() provides where a compiled one cannot be imported."""

import functools
import importlib.util
import sys
import time
from collections.abc import Callable, Iterable
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any, TypeVar

import torch
from torch import Tensor

from foveal._accelerate import gpu
from foveal._accelerate.patches import Patch, Undo, as_no_view
from foveal._accelerate.report import ABSENT, ACTIVE, STAND_IN, UNKNOWN
from foveal._features import describe, is_user_exception
from foveal._imports import providers
from foveal._tracing import TracedNumbers
from foveal._trees import tree_map

_F = TypeVar("_F", bound=Callable[..., Any])
HAS_ITS_OWN = "it has its compiled operators"


def _device_problem(operator: str, device: torch.device, dtype: torch.dtype) -> str:
    return gpu.problem(operator, device, dtype)


_device_problem._dynamo_marked_constant = True  # type: ignore[attr-defined]  # so Dynamo calls it as it traces


def on_cpu(kernel: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    results = kernel(*tree_map(lambda x: x.cpu() if isinstance(x, Tensor) else x, arguments))
    return tree_map(lambda x: None if x is None else x.to(arguments[0].device), results)


def _on_any_device(name: str) -> Callable[..., Any]:
    operator = name.removeprefix("_unrounded_").partition("_backward")[0]

    def call(*arguments: Any) -> Any:
        kernel, first = getattr(torch.ops.foveal, name), arguments[0]
        if first.is_meta or (first.is_cpu and not gpu.is_cuda(first)):
            return kernel(*arguments)
        problem = _device_problem(operator, first.device, first.dtype)
        if not problem:
            return kernel(*arguments)
        if problem == gpu.CAPTURING:
            raise RuntimeError(f"{operator}: {problem}. Call it once before the capture.")
        if not torch.compiler.is_compiling():
            torch.ops.foveal._count("left", operator, f"computed on the CPU, in place of {problem}", 0.0)
        return on_cpu(kernel, arguments)

    return call


kernels = SimpleNamespace(
    **{name: _on_any_device(name) for own in gpu.PROBES for name in (own, f"{own}_backward")},
    **{name: _on_any_device(name) for name in ("_unrounded_roi_pool", "roi_align_backward_rois")},
)
"""foveal's operators, as stand-ins call them. There is no original to turn to, so where a device has no kernels, or
they fail their check, the CPU does the work."""


def counted(operator: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Adds a function's calls to the report."""
    kind = "backward" if "backward" in function.__name__ else "served"

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling():
            return function(*arguments, **keywords)
        if torch.jit.is_tracing():
            with TracedNumbers():
                return function(*arguments, **keywords)
        start = time.perf_counter()
        result = tree_map(as_no_view, function(*arguments, **keywords))
        torch.ops.foveal._count(kind, operator, "", time.perf_counter() - start)
        return result

    return call


def write_into(targets: Iterable[Tensor | None], values: Iterable[Any]) -> None:
    """Many compiled functions fill tensors that their caller has made."""
    for target, value in zip(targets, values, strict=True):
        if target is not None:
            target.copy_(value)


class StandIn(Patch):
    """Once it has been imported it stays after undo(), because there is no original to go back to.

    Args:
        name: The compiled module's full name.
        library: Its name in the report, if that is not its first name.
        is_required: Whether its library runs nothing without it, so that the report need not say what has changed.
    """

    def __init__(self, name: str, *, library: str = "", is_required: bool = False) -> None:
        super().__init__(name, library=library)
        self.is_required = is_required
        self.members: dict[str, Any] = {}
        self._preparations: list[Callable[[ModuleType], None]] = []
        self._made: ModuleType | None = None
        self._fact = ACTIVE

    def serves(self, operator: str) -> Callable[[_F], _F]:
        """Decorates one of the module's functions, which the report counts under foveal's `operator`."""

        def register(function: _F) -> _F:
            self.operators = tuple(sorted({*self.operators, operator}))
            self.members[function.__name__] = counted(operator, function)
            return function

        return register

    def prepares(self, function: Callable[[ModuleType], None]) -> Callable[[ModuleType], None]:
        """Decorates what else importing the compiled module would do. It runs once."""
        self._preparations.append(function)
        return function

    def lack(self, what: str) -> NotImplementedError:
        return NotImplementedError(
            f"foveal stands in for {self.module}, and lacks {what}. Build {self.library} to use it."
        )

    def is_in_use(self) -> bool:
        module = sys.modules.get(self.module)
        is_folder = module is not None and getattr(module, "__file__", None) is None
        return self._made is not None and (module is self._made or is_folder)

    def prerequisites(self) -> tuple[str, str]:
        return "torch", "torch"

    def apply(self) -> Undo:
        providers[self.module] = self._import
        return lambda: providers.pop(self.module, None)

    def state(self) -> str:
        if self.is_in_use():
            return self._fact
        package = sys.modules.get(self.module.rpartition(".")[0])
        found = getattr(sys.modules.get(self.module), "__spec__", None)
        if found := found or (package and PathFinder.find_spec(self.module, package.__path__)):
            is_compiled = isinstance(found.loader, ExtensionFileLoader)
            return UNKNOWN + (HAS_ITS_OWN if is_compiled else f"{self.module} is Python code")
        return ACTIVE if package else ABSENT

    def _import(self, installed: ModuleSpec | None) -> ModuleType:
        reason = "which is not built"
        if installed is not None and installed.loader is not None:
            try:
                module = sys.modules[self.module] = importlib.util.module_from_spec(installed)
                installed.loader.exec_module(module)
            except (ImportError, OSError) as error:  # as after an upgrade of torch, or without CUDA's libraries
                if is_user_exception(error):
                    raise
                reason = f"which failed to load ({describe(error)})"
            else:
                torch.ops.foveal._count("adapter", self.library, UNKNOWN + HAS_ITS_OWN, 0.0)
                return sys.modules[self.module]
        if installed is not None or not self.is_required:
            self._fact = f"{STAND_IN}{self.module}, {reason}"
        torch.ops.foveal._count("adapter", self.library, self._fact, 0.0)
        if self._made is None:
            self._made = ModuleType(self.module, f"foveal's stand-in for {self.module}.")
            spec = ModuleSpec(self.module, importlib.machinery.BuiltinImporter)  # type: ignore[arg-type]
            vars(self._made).update(self.members, __spec__=spec, __file__=__file__, __getattr__=self._lacking)
            for prepare in self._preparations:
                prepare(self._made)
        return self._made

    def _lacking(self, name: str) -> Callable[..., Any]:
        """A library may ask for all its functions as it is imported, so each name must exist."""
        if name.startswith("_"):
            raise AttributeError(name)

        def refuse(*_: Any, **__: Any) -> None:
            raise self.lack(name)

        return refuse
