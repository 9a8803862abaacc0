"""Acts on another library once the user has imported it, so that foveal itself imports none."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any


class _Watcher(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.actions: dict[str, list[Callable[[], None]]] = {}
        self.searching = threading.local()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name not in self.actions or getattr(self.searching, "name", None) == name:
            return None
        self.searching.name = name
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching.name = None
        if spec is None or spec.loader is None:
            return None
        loader, execute = spec.loader, spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:  # a loader may serve other modules too
                vars(loader).pop("exec_module", None)
                for action in self.actions.pop(name, []):
                    action()

        loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


# It stays for good, because changing this list could derail an import in another thread.
_watcher = _Watcher()
sys.meta_path.insert(0, _watcher)


def after_import(name: str, action: Callable[[], None]) -> None:
    """Runs the action now if the module has been imported, and otherwise as soon as it is."""
    if sys.modules.get(name) is None:
        _watcher.actions.setdefault(name, []).append(action)
    else:
        importlib.import_module(name)  # waits, if another thread is in the middle of it
        action()
