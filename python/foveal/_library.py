"""Loads the C++ library. Importing foveal never fails for the lack of it: the first operator call does."""

import sys
from pathlib import Path

import torch

_SOURCE = Path(__file__).resolve().parent
_RUNNING = ".".join(torch.__version__.split(".")[:2])


def _built_for(package: Path) -> str | None:
    stamp = package / "lib" / "foveal-torch-version.txt"
    return stamp.read_text().strip() if stamp.exists() else None


# An editable install has a second folder, for what was built.
_FOLDERS = [Path(folder).resolve() for folder in sys.modules["foveal"].__path__]
_PACKAGE = max(_FOLDERS, key=lambda own: (_built_for(own) == _RUNNING, _built_for(own) is not None, own != _SOURCE))
_LIBRARY = _PACKAGE / "lib" / ("libfoveal.dylib" if sys.platform == "darwin" else "libfoveal.so")

cmake_prefix_path = str(_PACKAGE)
"""The folder to put on ``CMAKE_PREFIX_PATH`` for ``find_package(foveal)``."""


def _try_loading() -> str | None:
    """Returns what went wrong, if anything."""
    built_for = _built_for(_PACKAGE)
    if built_for is None or not _LIBRARY.exists():
        return f"foveal's C++ library is not built: {_LIBRARY.parent} does not hold it."
    # torch's C++ interface changes with every minor version, and loading across one can crash.
    if built_for != _RUNNING:
        return f"foveal was built for torch {built_for}, but this is torch {_RUNNING}."
    try:
        torch.ops.load_library(str(_LIBRARY))
    except OSError as error:
        return f"foveal's C++ library does not load: {error.__cause__ or error}."
    return None


def _remedy() -> str:
    checkout = _SOURCE.parent.parent
    if len(_FOLDERS) > 1:
        return f"Build it again with `pip install -e {checkout}`."
    if (checkout / "CMakeLists.txt").exists():
        return f"Run `make build` in {checkout}, or `pip install {checkout}` to build it for another environment."
    return "Build it again with `pip install --force-reinstall --no-deps --no-cache-dir <foveal's folder or git URL>`."


_problem = _try_loading()
is_loaded = _problem is None


def require() -> None:
    """Raises unless the library is loaded."""
    if _problem is not None:
        raise RuntimeError(f"{_problem} {_remedy()}")
