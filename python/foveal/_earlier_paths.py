"""Pickles name a class or a function by its module, so the modules of earlier releases go on resolving."""

import sys
from types import ModuleType
from typing import Any

# With their classes, which keep the path as their own: torch.load's list of safe classes goes by it.
_PATHS = {
    "foveal._deform": ["DeformConv2d"],
    "foveal._grid_sample": [],
    "foveal._multi_scale": ["MultiScaleRoIAlign"],
    "foveal._nms": [],
    "foveal._regions": ["PSRoIAlign", "PSRoIPool", "RoIAlign", "RoIPool"],
}


def _find(name: str) -> Any:
    for path, module in list(sys.modules.items()):
        if path.startswith("foveal._ops.") and not name.startswith("__") and hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(name)


def restore() -> None:
    for path, classes in _PATHS.items():
        module = sys.modules[path] = ModuleType(path)
        vars(module)["__getattr__"] = _find
        setattr(sys.modules["foveal"], path.partition(".")[2], module)
        for name in classes:
            _find(name).__module__ = path
