"""One package for each operator. Those with a leading underscore hold what a family of operators shares.

__init__.py  the public function and its nn.Module
rules.py     vmap and fake-tensor rules; imported with foveal
onnx.py      the ONNX mapping; imported with the first ONNX exporter
sample.py    SAMPLES, a list of sample calls; imported by `foveal check` and the tests
"""

import functools
import importlib
import importlib.util
import pkgutil
from types import ModuleType


@functools.cache
def operator_packages() -> list[str]:
    return [f"{__name__}.{found.name}" for found in pkgutil.iter_modules(__path__) if not found.name.startswith("_")]


def import_from_each(submodule: str) -> list[ModuleType]:
    """Imports this submodule of every operator that has it."""
    names = [f"{package}.{submodule}" for package in operator_packages()]
    return [importlib.import_module(name) for name in names if importlib.util.find_spec(name) is not None]
