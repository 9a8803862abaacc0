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

from foveal import _backend
from foveal._accelerate import gpu, ledger
from foveal._accelerate.early_imports import early_importer
from foveal._accelerate.patches import Patch, Undo, as_no_view
from foveal._accelerate.report import ABSENT, ACTIVE, STAND_IN, UNKNOWN
from foveal._backend import is_compiling, is_sequential, without_kernels
from foveal._features import describe, is_user_exception
from foveal._imports import providers, sole_importers
from foveal._tracing import TracedNumbers
from foveal._trees import tree_map

_F = TypeVar("_F", bound=Callable[..., Any])
_NOT_BUILT = "which is not built"
HAS_ITS_OWN = "it has its compiled operators"


def _device_problem(operator: str, device: torch.device, dtype: torch.dtype) -> str:
    return gpu.problem(operator, device, dtype)


_device_problem._dynamo_marked_constant = True  # type: ignore[attr-defined]  # so Dynamo calls it as it traces


def _on_any_device(name: str) -> Callable[..., Any]:
    operator = name.removeprefix("_unrounded_").partition("_backward")[0]

    def call(*arguments: Any) -> Any:
        first = arguments[0]
        if not _backend.device_types:
            return without_kernels(name)(*arguments)
        problem = (
            ""
            if first.is_meta or (first.is_cpu and not gpu.is_cuda(first))
            else _device_problem(operator, first.device, first.dtype)
        )
        if not problem:
            return getattr(torch.ops.foveal, name)(*arguments)
        if problem == gpu.CAPTURING:
            raise RuntimeError(f"{operator}: {problem}. Call it once before the capture.")
        if not is_compiling():
            place = "on the CPU" if is_sequential(operator) else "in plain PyTorch"
            ledger.count("left", operator, f"computed {place}, in place of {problem}", 0.0)
        return without_kernels(name)(*arguments)

    return call


kernels = SimpleNamespace(
    **{name: _on_any_device(name) for own in gpu.PROBES for name in (own, f"{own}_backward")},
    **{name: _on_any_device(name) for name in ("_unrounded_roi_pool", "roi_align_backward_rois")},
)
"""foveal's operators, as stand-ins call them. There is no original to turn to, so where a device has no kernels, or
they fail their check, the last back end does the work."""


def counted(operator: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Adds a function's calls to the report."""
    kind = "backward" if "backward" in function.__name__ else "served"

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if is_compiling():
            return function(*arguments, **keywords)
        if torch.jit.is_tracing():
            with TracedNumbers():
                return function(*arguments, **keywords)
        start = time.perf_counter()
        result = tree_map(as_no_view, function(*arguments, **keywords))
        ledger.count(kind, operator, "", time.perf_counter() - start)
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
        name: The compiled module's full name, or after a dot its last name.
        library: Its name in the report, if that is not its first name.
        is_required: Whether its library runs nothing without it, so that the report need not say what has changed.
        importer: For a name that anybody may use, how that of the only module to serve starts.
    """

    needs_kernels = False

    def __init__(self, name: str, *, library: str = "", is_required: bool = False, importer: str = "") -> None:
        super().__init__(name, library=library)
        self.is_required = is_required
        self.members: dict[str, Any] = {}
        self._preparations: list[Callable[[ModuleType], None]] = []
        self._made: ModuleType | None = None
        self._fact, self.importer = ACTIVE, importer
        self._names = {name}  # under which it has been imported
        self._too_late: str | None = None  # the module that had been imported before it was wanted

    def serves(self, operator: str, name: str = "") -> Callable[[_F], _F]:
        """Decorates one of the module's functions, which the report counts under foveal's `operator`."""

        def register(function: _F) -> _F:
            self.operators = tuple(sorted({*self.operators, operator}))
            self.members[name or function.__name__] = counted(operator, function)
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
        modules = list(filter(None, map(sys.modules.get, list(self._names))))
        is_imported = any(own is self._made or getattr(own, "__file__", None) is None for own in modules)
        return self._made is not None and (is_imported or bool(self.importer))

    def prerequisites(self) -> tuple[str, str]:
        return "torch", "torch"

    def apply(self) -> Undo:
        providers[self.module] = self._import
        if self.importer:
            sole_importers[self.module] = self.importer
        elif self._too_late is None:
            self._too_late = early_importer(self.module, list(sys.modules)) or ""
        return lambda: providers.pop(self.module, None)

    def replacement(self, name: str) -> Callable[[str, ModuleSpec | None], ModuleType]:
        """What provides it under this name, whatever is installed."""
        if sys.modules.get(name, self._made) is not self._made:
            self._too_late = name
        return functools.partial(self._import, reason="as replace has asked")

    def state(self) -> str:
        if self._too_late in sys.modules:
            return f"{UNKNOWN}{self._too_late} was imported too early. Restart, and call accelerate() first"
        if self.is_in_use():
            return self._fact
        if self.importer:
            return ABSENT
        package = sys.modules.get(self.module.rpartition(".")[0])
        found = getattr(sys.modules.get(self.module), "__spec__", None)
        if found := found or (package and PathFinder.find_spec(self.module, package.__path__)):
            is_compiled = isinstance(found.loader, ExtensionFileLoader)
            return UNKNOWN + (HAS_ITS_OWN if is_compiled else f"{self.module} is Python code")
        return ACTIVE if package else ABSENT

    def _import(self, name: str, installed: ModuleSpec | None, reason: str = _NOT_BUILT) -> ModuleType:
        if installed is not None and installed.loader is not None:
            try:
                module = sys.modules[name] = importlib.util.module_from_spec(installed)
                installed.loader.exec_module(module)
            except (ImportError, OSError) as error:  # as after an upgrade of torch, or without CUDA's libraries
                if is_user_exception(error):
                    raise
                reason = f"which failed to load ({describe(error)})"
            else:
                ledger.count("adapter", self.library, UNKNOWN + HAS_ITS_OWN, 0.0)
                return sys.modules[name]
        self._names.add(name)
        if reason != _NOT_BUILT or not self.is_required:
            self._fact = f"{STAND_IN}{name}, {reason}"
        ledger.count("adapter", self.library, self._fact, 0.0)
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
