"""Keeps the module paths of earlier releases importable, because pickles refer to classes and functions by them."""

import sys
from types import ModuleType
from typing import Any

# Each old module, with its classes. They keep it as __module__, because torch.load's safe globals match on that.
_PATHS = {
    "foveal._deform": ["DeformConv2d"],
    "foveal._grid_sample": [],
    "foveal._multi_scale": ["MultiScaleRoIAlign"],
    "foveal._nms": [],
    "foveal._regions": ["PSRoIAlign", "PSRoIPool", "RoIAlign", "RoIPool"],
    "foveal._report": [],
}


def _find(name: str) -> Any:
    for module in [
        own for path, own in list(sys.modules.items()) if path == "foveal" or path.startswith("foveal._ops.")
    ]:
        if not name.startswith("__") and hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(name)


def restore() -> None:
    for path, classes in _PATHS.items():
        module = sys.modules[path] = ModuleType(path)
        vars(module)["__getattr__"] = _find
        setattr(sys.modules["foveal"], path.partition(".")[2], module)
        for name in classes:
            _find(name).__module__ = path
