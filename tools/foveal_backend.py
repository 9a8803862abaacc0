"""foveal's build backend: scikit-build-core's, with the user's own torch and a line of progress."""

import contextlib
import functools
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403 (the hooks that stay as they are)

OLDEST_TORCH = 2, 7  # before which torch's wheels have another C++ ABI
_REMEDY = f"""
foveal is compiled against the torch that you run, and found none for {sys.executable}.
  With pip: run `pip install torch` first, then install foveal again.
  With uv: run `uv pip install torch scikit-build-core cmake ninja` first, and pass --no-build-isolation.
  With a torch elsewhere: set FOVEAL_TORCH_ROOT to its folder, the one that holds include/ and lib/.
  To compile nothing, and run in plain PyTorch: set FOVEAL_NATIVE=0.
"""


def _users_environment() -> dict[str, str]:
    """pip isolates a build by overwriting two variables. Linux still shows those with which pip itself was started."""
    environment = dict(os.environ)
    if "pip-build-env" not in environment.get("PYTHONPATH", ""):
        return environment
    try:
        of_pip = os.fsdecode(Path(f"/proc/{os.getppid()}/environ").read_bytes()).split("\0")
    except OSError:
        of_pip = []
    names = "PYTHONPATH", "PYTHONNOUSERSITE"
    for name in names:
        environment.pop(name, None)
    environment.update((name, value) for name, _, value in (line.partition("=") for line in of_pip) if name in names)
    return environment


def _imported_torch() -> str:
    environment = _users_environment()
    folder = None
    with contextlib.suppress(OSError):  # from where a relative PYTHONPATH counts
        folder = os.readlink(f"/proc/{os.getppid()}/cwd")
    program = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    done = subprocess.run([sys.executable, "-c", program], env=environment, cwd=folder, capture_output=True, text=True)
    return done.stdout.strip()


def _version_of(root: str) -> tuple[int, int]:
    # conda's package may have no headers, and a LibTorch has no Python.
    macros = r"TORCH_VERSION_MAJOR (\d+).*TORCH_VERSION_MINOR (\d+)"
    sources = {
        "version.py": r"__version__ = .(\d+)\.(\d+)",
        "include/torch/headeronly/version.h": macros,
        "include/torch/csrc/api/include/torch/version.h": macros,  # up to torch 2.9
    }
    for name, pattern in sources.items():
        path = Path(root, name)
        if root and path.exists() and (found := re.search(pattern, path.read_text(), re.DOTALL)):
            return int(found[1]), int(found[2])
    raise SystemExit(_REMEDY)


@functools.cache
def find_torch() -> tuple[str, tuple[int, int]]:
    """Its folder, and its major and minor version."""
    root = os.environ.get("FOVEAL_TORCH_ROOT") or _imported_torch()
    return root, _version_of(root)


def why_plain() -> str | None:
    """The reason to compile nothing."""
    if os.environ.get("FOVEAL_NATIVE") == "0":
        return "FOVEAL_NATIVE=0 is set"
    if sys.platform == "win32":
        return "it has no C++ library for Windows"
    return (
        "its C++ library needs torch {}.{} or newer".format(*OLDEST_TORCH) if find_torch()[1] < OLDEST_TORCH else None
    )


class Metadata:
    """A wheel takes any torch, and runs in plain PyTorch where it has no layer. One built for one torch says so."""

    is_source = False

    def build_state(self, state: str) -> None:
        self.is_source = state == "sdist"

    def dynamic_metadata(self, settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, Any]:
        (version,) = re.findall(r'__version__ = "(.*)"', Path("python/foveal/__init__.py").read_text())
        if self.is_source or why_plain() or os.environ.get("FOVEAL_OTHER_TORCH_ROOTS"):
            return {"version": version, "dependencies": ["torch>=2.0"]}
        major, minor = find_torch()[1]
        return {"version": f"{version}+torch{major}.{minor}", "dependencies": [f"torch=={major}.{minor}.*"]}

    def dynamic_wheel(self, settings: Mapping[str, Any]) -> dict[str, bool]:
        return {"dependencies": True}


@contextlib.contextmanager
def showing_progress(terminal: str = "/dev/tty") -> Iterator[None]:
    """Installers hide a build's output, which takes minutes. So its count of steps goes straight to the terminal."""
    try:
        screen = os.open(terminal, os.O_WRONLY | os.O_NOCTTY)
    except OSError:
        yield
        return
    output, (reading, writing) = os.dup(1), os.pipe()

    def pass_on() -> None:
        with open(reading, "rb") as lines, open(os.dup(output), "wb", buffering=0) as hidden:
            for line in lines:
                hidden.write(line)
                if step := re.match(rb"\[ *(\d+/\d+|\d+%)\]", line):
                    os.write(screen, b"\r\033[K  Compiling foveal: %s " % step[1])

    watcher = threading.Thread(target=pass_on, daemon=True)
    watcher.start()
    sys.stdout.flush()
    os.dup2(writing, 1)
    os.close(writing)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(output, 1)
        watcher.join(timeout=5)  # a compiler's server may keep the pipe open
        os.close(output)
        os.close(screen)


def _configure() -> None:
    if why_plain():
        os.environ.update(
            SKBUILD_WHEEL_CMAKE="false",
            SKBUILD_WHEEL_PLATLIB="false",
            SKBUILD_WHEEL_EXCLUDE="foveal/lib;foveal/include",
        )
    else:
        os.environ["FOVEAL_TORCH_ROOT"] = find_torch()[0]


@contextlib.contextmanager
def _announcing() -> Iterator[None]:
    if not (reason := why_plain()):
        with showing_progress():
            yield
        return
    notice = f"foveal will run in plain PyTorch, because {reason}."
    print(notice, flush=True)
    with contextlib.suppress(OSError), open("CON" if sys.platform == "win32" else "/dev/tty", "w") as terminal:
        print(f"\n  {notice}", file=terminal)  # installers hide a build's output
    yield


def get_requires_for_build_wheel(*arguments: Any, **keywords: Any) -> list[str]:  # type: ignore[no-redef]
    return [] if why_plain() else build.get_requires_for_build_wheel(*arguments, **keywords)


def get_requires_for_build_editable(*arguments: Any, **keywords: Any) -> list[str]:  # type: ignore[no-redef]
    return [] if why_plain() else build.get_requires_for_build_editable(*arguments, **keywords)


def _configured(hook: Callable[..., str], context: Callable[[], Any] = contextlib.nullcontext) -> Callable[..., str]:
    def call(*arguments: Any, **keywords: Any) -> str:
        _configure()
        with context():
            return hook(*arguments, **keywords)

    return call


# The metadata holds the wheel's tags, which must be those of the wheel that follows.
prepare_metadata_for_build_wheel = _configured(build.prepare_metadata_for_build_wheel)
prepare_metadata_for_build_editable = _configured(build.prepare_metadata_for_build_editable)
build_wheel = _configured(build.build_wheel, _announcing)
build_editable = _configured(build.build_editable, _announcing)
