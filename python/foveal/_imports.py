"""Acts on another library once the user has imported it, so that foveal itself imports none, and provides modules.

`foveal run` loads this file into every Python process as that starts, so it imports next to nothing.
"""

from __future__ import annotations

import _thread
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

    Provider = Callable[[str, ModuleSpec | None], ModuleType]

_actions: dict[str, list[Callable[[], None]]] = {}

providers: dict[str, Provider] = {}
"""By a module's name, what makes its stand-in. It gets the name, and the compiled module's spec if there is one.

Projects copy each other into their folders, so a name with a dot also stands for those that end in it.
"""

replacements: dict[str, Provider] = {}
"""Likewise, for modules that get their stand-in whatever is installed."""

sole_importers: dict[str, str] = {}
"""For a name that anybody may use, how that of the only module that gets its stand-in starts."""


def stands_for(key: str, name: str) -> bool:
    return name == key or ("." in key and f".{name}".endswith("." + key.lstrip(".")))


def provider_in(table: dict[str, Provider], name: str) -> Provider | None:
    return table.get(name) or next((own for key, own in list(table.items()) if stands_for(key, name)), None)


def _importer() -> str:
    """The last name of the module that is importing."""
    frame: Any = sys._getframe()
    while frame and (frame.f_globals is globals() or frame.f_globals.get("__name__", "").startswith("importlib")):
        frame = frame.f_back
    return frame.f_globals.get("__name__", "").rpartition(".")[2] if frame else ""


class _ProviderLoader:
    def __init__(self, provider: Provider, compiled: ModuleSpec | None) -> None:
        self.provider, self.compiled = provider, compiled

    def create_module(self, spec: ModuleSpec) -> None:
        """Python then makes a placeholder."""

    def exec_module(self, placeholder: ModuleType) -> None:
        sys.modules[placeholder.__name__] = self.provider(placeholder.__name__, self.compiled)

    def get_code(self, name: str) -> None:
        """As a compiled module has none for `python -m`."""


def _complete_folder(name: str, provider: Provider) -> None:
    """A folder without __init__.py may hold the extension's sources, or the program's own Python. It stays the package
    that Python makes of it, and gains the stand-in's names that none of its files has."""
    folder = sys.modules[name]

    def member(attribute: str) -> Any:
        if not attribute.startswith("_") and not PathFinder.find_spec(f"{name}.{attribute}", folder.__path__):
            try:
                return vars(folder).setdefault(attribute, vars(provider(name, None))[attribute])
            except (KeyError, ImportError):
                pass
        raise AttributeError(f"module {name!r} has no attribute {attribute!r}")

    vars(folder)["__getattr__"] = member
    if "torch" in sys.modules:  # or else the provider would import it, which the folder's own files may not want yet
        provider(name, None)


def _with_provider(name: str, provider: Provider, found: ModuleSpec | None) -> ModuleSpec:
    """A stand-in takes the place of a compiled module, and never that of Python code."""
    if found is None or isinstance(found.loader, ExtensionFileLoader):
        loader: Any = _ProviderLoader(provider, found)
        return ModuleSpec(name, loader, origin=found.origin if found else None)
    if found.origin is None and found.submodule_search_locations is not None:
        _at_end(found, lambda: _complete_folder(name, provider))
    return found


def _act(name: str) -> None:
    for action in _actions.pop(name, []):
        action()


def _at_end(spec: ModuleSpec, action: Callable[[], None]) -> None:
    """importlib clears a flag of the spec as an import ends. Watching that also catches one that is under way."""
    plain = type(spec)

    def set_attribute(self: ModuleSpec, name: str, value: Any) -> None:
        plain.__setattr__(self, name, value)
        if name == "_initializing" and not value:
            self.__class__ = plain
            if sys.modules.get(self.name) is not None:  # which a failed import is not
                action()

    spec.__class__ = type(plain.__name__, (plain,), {"__setattr__": set_attribute})


class _Watcher:
    def __init__(self) -> None:
        self.searches: set[tuple[int, str]] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if replacement := provider_in(replacements, name):
            return _with_provider(name, replacement, None)
        search, provider = (_thread.get_ident(), name), provider_in(providers, name)
        if name in sole_importers and not _importer().startswith(sole_importers[name]):
            provider = None
        if (name not in _actions and provider is None) or search in self.searches:
            return None
        self.searches.add(search)
        try:
            # importlib.util.find_spec() would answer a reload with the module's old spec.
            answers = (own.find_spec(name, path, target) for own in sys.meta_path if hasattr(own, "find_spec"))
            spec = next(filter(None, answers), None)
        finally:
            self.searches.remove(search)
        if provider is not None:
            is_missing, spec = spec is None, _with_provider(name, provider, spec)
            if is_missing and name in sole_importers:
                _at_end(spec, lambda: sys.modules.__delitem__(name))
        if spec is not None and name in _actions:
            _at_end(spec, lambda: _act(name))
        return spec


# It stays for good, because changing this list could derail an import in another thread.
sys.meta_path.insert(0, _Watcher())


def after_import(name: str, action: Callable[[], None]) -> None:
    """Runs the action now if the module has been imported, and otherwise as soon as it is. It must not raise."""
    _actions.setdefault(name, []).append(action)
    module = sys.modules.get(name)
    spec: Any = getattr(module, "__spec__", None)
    if getattr(spec, "_initializing", False):
        _at_end(spec, lambda: _act(name))
    if module is not None and not getattr(spec, "_initializing", False):
        _act(name)
