"""A *stand-in* is a module that accelerate() provides where a compiled one cannot be imported."""

import contextlib
import functools
import importlib.util
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor

from foveal._features import describe
from foveal._imports import providers
from foveal._report import ABSENT, ACTIVE, STAND_IN, UNKNOWN
from foveal._routing import Patch

_F = TypeVar("_F", bound=Callable[..., Any])
HAS_ITS_OWN = "it has its compiled operators"


def counted(operator: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Adds a function's calls to the report."""
    kind = "backward" if "backward" in function.__name__ else "served"

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling():
            return function(*arguments, **keywords)
        start = time.perf_counter()
        result = function(*arguments, **keywords)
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
        is_required: Whether its library runs nothing without it, so that the report need not say what has changed.
    """

    def __init__(self, name: str, *, is_required: bool = False) -> None:
        super().__init__(name)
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
        return self._made is not None and sys.modules.get(self.module) is self._made

    def prerequisites(self) -> tuple[str, str]:
        return "torch", "torch"

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        providers[self.module] = self._import
        try:
            yield
        finally:
            providers.pop(self.module, None)

    def state(self) -> str:
        if self.is_in_use():
            return self._fact
        package = sys.modules.get(self.module.rpartition(".")[0])
        if self.module in sys.modules or (package and PathFinder.find_spec(self.module, package.__path__)):
            return UNKNOWN + HAS_ITS_OWN
        return ACTIVE if package else ABSENT

    def _import(self, installed: ModuleSpec | None) -> ModuleType:
        reason = "which is not built"
        if installed is not None and installed.loader is not None:
            try:
                module = sys.modules[self.module] = importlib.util.module_from_spec(installed)
                installed.loader.exec_module(module)
            except (ImportError, OSError) as error:  # as after an upgrade of torch, or without CUDA's libraries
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
