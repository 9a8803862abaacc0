"""ONNX export. Each exporter learns foveal's operators when it is imported itself, so foveal's import pays nothing."""

import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


class _AfterImport(importlib.abc.MetaPathFinder):
    """Runs an action once a module has been imported."""

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self.name = name
        self.action = action
        self.is_searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name != self.name or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == self.name:  # a loader may serve other modules too
                self.action()

        spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


def _teach_torchscript_exporter() -> None:
    from foveal._onnx import torchscript

    torchscript.register()


def _teach_dynamo_exporter() -> None:
    from foveal._onnx import dynamo

    dynamo.register()


def register() -> None:
    for name, action in (
        ("torch.onnx", _teach_torchscript_exporter),
        ("onnxscript.function_libs.torch_lib.ops", _teach_dynamo_exporter),
    ):
        if name in sys.modules:
            action()
        else:
            sys.meta_path.insert(0, _AfterImport(name, action))
