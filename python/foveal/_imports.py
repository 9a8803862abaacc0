"""Acts on another library once the user has imported it, so that foveal itself imports none, and provides modules.

`foveal run` loads this file into every Python process as that starts, so it imports next to nothing.
"""

from __future__ import annotations

import _thread
import importlib.machinery
import importlib.util
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_actions: dict[str, list[Callable[[], None]]] = {}

providers: dict[str, Callable[[ModuleSpec | None], ModuleType]] = {}
"""By a module's name, what makes it when it is imported. It gets the spec of the installed module, if there is one."""


class _ProviderLoader:
    def __init__(self, provider: Callable[[ModuleSpec | None], ModuleType], installed: ModuleSpec | None) -> None:
        self.provider, self.installed = provider, installed

    def create_module(self, spec: ModuleSpec) -> None:
        """Python then makes a placeholder."""

    def exec_module(self, placeholder: ModuleType) -> None:
        sys.modules[placeholder.__name__] = self.provider(self.installed)


def _provided(name: str, provider: Callable[[ModuleSpec | None], ModuleType], found: ModuleSpec | None) -> ModuleSpec:
    # A mere folder, such as that of an extension's sources, is found as a namespace package.
    installed = found if found is not None and found.origin is not None else None
    loader: Any = _ProviderLoader(provider, installed)
    return importlib.machinery.ModuleSpec(name, loader, origin=installed.origin if installed else None)


def _act(name: str) -> None:
    for action in _actions.pop(name, []):
        action()


def _act_at_end(spec: ModuleSpec) -> None:
    """importlib clears a flag of the spec as an import ends. Watching that also catches one that is under way."""
    plain = type(spec)

    def set_attribute(self: ModuleSpec, name: str, value: Any) -> None:
        plain.__setattr__(self, name, value)
        if name == "_initializing" and not value:
            self.__class__ = plain
            if sys.modules.get(self.name) is not None:  # which a failed import is not
                _act(self.name)

    spec.__class__ = type(plain.__name__, (plain,), {"__setattr__": set_attribute})


class _Watcher:
    def __init__(self) -> None:
        self.searches: set[tuple[int, str]] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        search, provider = (_thread.get_ident(), name), providers.get(name)
        if (name not in _actions and provider is None) or search in self.searches:
            return None
        self.searches.add(search)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searches.remove(search)
        if provider is not None:
            spec = _provided(name, provider, spec)
        if spec is not None and name in _actions:
            _act_at_end(spec)
        return spec


# It stays for good, because changing this list could derail an import in another thread.
sys.meta_path.insert(0, _Watcher())


def after_import(name: str, action: Callable[[], None]) -> None:
    """Runs the action now if the module has been imported, and otherwise as soon as it is. It must not raise."""
    _actions.setdefault(name, []).append(action)
    module = sys.modules.get(name)
    spec: Any = getattr(module, "__spec__", None)
    if getattr(spec, "_initializing", False):
        _act_at_end(spec)
    if module is not None and not getattr(spec, "_initializing", False):
        _act(name)
