"""Finds a module that asked for its extension before accelerate() was called, and so goes on without it."""

import dis
import functools
import sys
import sysconfig
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader

from foveal._imports import stands_for


@functools.cache
def _imports_of(name: str) -> list[str]:
    """The full names of all that a module imports at its top."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    try:
        code = spec.loader.get_code(name) if spec and isinstance(spec.loader, SourceFileLoader) else None
    except (ImportError, OSError, SyntaxError):  # its file has changed since
        code = None
    found, steps = [], list(dis.get_instructions(code)) if code else []
    for index, step in enumerate(steps):
        if spec and step.opname == "IMPORT_NAME" and isinstance(level := steps[index - 2].argval, int):
            parents = spec.parent.rsplit(".", level - 1)[:1] if level else []
            module = ".".join(filter(None, [*parents, step.argval]))
            found += [module, *(f"{module}.{member}" for member in steps[index - 1].argval or ())]
    return found


def early_importer(extension: str, modules: Iterable[str]) -> str | None:
    """An extension within a package is looked for in that, and any other in the program's own modules."""
    package, installed = extension.partition(".")[0], tuple(map(sysconfig.get_path, ["stdlib", "purelib", "platlib"]))
    for name in modules:
        if package and "." in extension:
            is_candidate = package in name.split(".")
        else:
            origin = getattr(getattr(sys.modules.get(name), "__dict__", {}).get("__spec__"), "origin", None)
            is_candidate = origin is not None and not origin.startswith(installed) and not name.startswith("foveal")
        if is_candidate and any(stands_for(extension, own) and own not in sys.modules for own in _imports_of(name)):
            return name
    return None
