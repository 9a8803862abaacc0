"""Loads the C++ layer for the running torch. Without it, foveal runs in plain PyTorch."""

import atexit
import os
import sys
from pathlib import Path

import torch

_SOURCE = Path(__file__).resolve().parent
_RUNNING = ".".join(torch.__version__.split(".")[:2])
TORCH_VERSION, OLDEST_TORCH = tuple(map(int, _RUNNING.split("."))), (2, 7)
_FILE_NAME = "libfoveal.dylib" if sys.platform == "darwin" else "libfoveal.so"


def _layers(package: Path) -> list[str]:
    """The minor versions of torch that it has a layer for. torch's C++ interface changes with each."""
    versions = [library.parent.name.removeprefix("torch-") for library in package.glob(f"lib/torch-*/{_FILE_NAME}")]
    return sorted(versions, key=lambda version: [int(number) for number in version.split(".")])


# An editable install has a second folder, for what was built.
_FOLDERS = [Path(folder).resolve() for folder in sys.modules["foveal"].__path__]
_PACKAGE = max(_FOLDERS, key=lambda own: (_RUNNING in _layers(own), bool(_layers(own)), own != _SOURCE))

LAYER = _PACKAGE / "lib" / f"torch-{_RUNNING}" / _FILE_NAME

cmake_prefix_path = str(_PACKAGE)
"""The folder to put on ``CMAKE_PREFIX_PATH`` for ``find_package(foveal)``."""


def _remedy(layers: list[str]) -> str:
    checkout = _SOURCE.parent.parent
    if len(_FOLDERS) > 1:
        return f"Build it again with `pip install -e {checkout}`."
    if (checkout / "CMakeLists.txt").exists():
        return f"Run `make build` in {checkout}, or `pip install {checkout}` to build it for another environment."
    rebuild = "`pip install --force-reinstall --no-deps --no-cache-dir <foveal's wheel, folder or git URL>`"
    if not layers or _RUNNING in layers:
        return f"Install it again with {rebuild}."
    return f"Install a foveal for this torch with {rebuild}, or run `pip install 'torch=={layers[-1]}.*'`."


def _try_loading() -> str | None:
    """Returns what went wrong, if anything, and what to do about it."""
    layers = _layers(_PACKAGE)
    if os.environ.get("FOVEAL_NATIVE") == "0":
        return "FOVEAL_NATIVE=0 has turned off foveal's C++ library."
    if sys.platform == "win32":
        return "foveal has no C++ library for Windows."
    if TORCH_VERSION < OLDEST_TORCH:
        return "foveal's C++ library needs torch {}.{} or newer, but this is torch {}.".format(*OLDEST_TORCH, _RUNNING)
    if not layers:
        cause = f"foveal's C++ library is not built: {_PACKAGE / 'lib'} does not hold it"
    elif _RUNNING not in layers:
        cause = f"This foveal was built for torch {', '.join(layers)}, but this is torch {_RUNNING}"
    else:
        try:
            torch.ops.load_library(str(LAYER))
        except OSError as error:
            cause = f"foveal's C++ library does not load: {error.__cause__ or error}"
        else:
            return None
    return f"{cause}. {_remedy(layers)}"


problem = _try_loading()
is_loaded = problem is None


@atexit.register
def _drop_inherited_workers(parent: int = os.getpid()) -> None:
    """As a forked child exits, torch joins the parent's workers of a second pool, and hangs if one of the kernels'
    threads has taken such a worker's stack. Setting the number of threads makes it forget them."""
    if is_loaded and os.getpid() != parent:
        torch.set_num_threads(torch.get_num_threads())


def require() -> None:
    """Raises unless the library is loaded."""
    if problem is not None:
        raise RuntimeError(problem)
