"""Loads the C++ library. Importing foveal never fails for the lack of it: the first operator call does."""

import sys
from pathlib import Path

import torch

_PACKAGE = Path(__file__).resolve().parent
_LIBRARY = _PACKAGE / "lib" / ("libfoveal.dylib" if sys.platform == "darwin" else "libfoveal.so")
_BUILT_FOR = _PACKAGE / "lib" / "foveal-torch-version.txt"

cmake_prefix_path = str(_PACKAGE)
"""The folder to put on ``CMAKE_PREFIX_PATH`` for ``find_package(foveal)``."""


def _try_loading() -> str | None:
    """Returns what went wrong, if anything."""
    if not (_LIBRARY.exists() and _BUILT_FOR.exists()):
        return f"foveal's C++ library is not built: {_LIBRARY.parent} does not hold it."
    # torch's C++ interface changes with every minor version, and loading across one can crash.
    built_for, running = _BUILT_FOR.read_text().strip(), ".".join(torch.__version__.split(".")[:2])
    if built_for != running:
        return f"foveal was built for torch {built_for}, but this is torch {running}."
    try:
        torch.ops.load_library(str(_LIBRARY))
    except OSError as error:
        return f"foveal's C++ library does not load: {error.__cause__ or error}."
    return None


def _remedy() -> str:
    checkout = _PACKAGE.parent.parent
    if (checkout / "CMakeLists.txt").exists():
        return f"Run `make build` in {checkout}, or `pip install {checkout}` to build it for another environment."
    return "Build it again with `pip install --force-reinstall --no-deps --no-cache-dir <foveal's folder or git URL>`."


_problem = _try_loading()
is_loaded = _problem is None


def require() -> None:
    """Raises unless the library is loaded."""
    if _problem is not None:
        raise RuntimeError(f"{_problem} {_remedy()}")
