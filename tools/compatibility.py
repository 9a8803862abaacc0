"""Installs one wheel beside several builds of torch, as a user would, and tests it in each, outside the checkout."""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from build_wheel import PINNED, ROOT, from_conda_forge, run

FOR_TESTS = (
    "cmake expecttest matplotlib ninja onnx onnxruntime onnxscript opencv-python-headless pytest pytest-xdist "
    "scikit-build-core scikit-image shapely"
)


def add_packages(folder: Path, *packages: str) -> None:
    run("uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", folder / "bin/python", *packages)


def from_pypi(torch: str, torchvision: str) -> Callable[[Path], None]:
    def create(folder: Path) -> None:
        run(sys.executable, "-m", "venv", folder)
        add_packages(folder, f"torch=={torch}", f"torchvision=={torchvision}")

    return create


def cpu_only(folder: Path) -> None:
    """PyPI has no such build for Linux on x86-64."""
    from_conda_forge(folder, "pytorch=2.13=cpu*", "torchvision=*=cpu*", "pip")


ENVIRONMENTS = {
    "oldest": from_pypi("2.7.0", "0.22.0"),
    "middle": from_pypi("2.11.0", "0.26.0"),
    "newest": from_pypi(PINNED["torch"], PINNED["torchvision"]),
    "cpu-only": cpu_only,
}


def try_environment(name: str, wheel: Path, pytest_options: list[str]) -> None:
    folder = ROOT / f".venv-{name}"
    python = folder / "bin/python"
    if not python.exists():
        ENVIRONMENTS[name](folder)
    add_packages(folder, *[f"{tool}=={PINNED[tool]}" for tool in FOR_TESTS.split()])
    with tempfile.TemporaryDirectory() as scratch:
        # The tests read the sources and the docs. This copy has nothing built in it that they could load by mistake.
        ignored = shutil.ignore_patterns(".*", "build", "build-*", "dist", "out", "lib", "__pycache__")
        sources = shutil.copytree(ROOT, Path(scratch, "sources"), ignore=ignored)
        run(python, "-m", "pip", "uninstall", "--quiet", "--yes", "foveal")
        start = time.monotonic()
        run(python, "-m", "pip", "install", "--quiet", "--no-index", wheel)
        print(f"{name}: installed in {time.monotonic() - start:.1f} s", flush=True)
        run(folder / "bin/foveal", "check", cwd=Path(scratch))
        path = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        run(python, "-m", "pytest", *pytest_options, cwd=sources, PATH=path, OMP_WAIT_POLICY="PASSIVE")


def try_plain(wheel: Path) -> None:
    """The wheel without the C++ library, beside the oldest torch."""
    folder = from_conda_forge(ROOT / ".venv-plain", "python=3.10", "pytorch-cpu=2.0", "numpy<2", "pip", "pytest")
    run(folder / "bin/python", "-m", "pip", "install", "--quiet", "--no-deps", "--force-reinstall", wheel)
    for python, step in ((sys.executable, "write"), (folder / "bin/python", "check")):
        run(python, ROOT / "tests/plain/recorded.py", step, folder / "recorded.pt", PYTHONPATH=str(ROOT / "tests"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--only", choices=[*ENVIRONMENTS, "plain"], action="append")
    arguments, pytest_options = parser.parse_known_args()
    for name in arguments.only or [*ENVIRONMENTS, "plain"]:
        if name == "plain":
            try_plain(next(arguments.wheel.resolve().parent.glob("foveal-*-any.whl")))
        else:
            try_environment(name, arguments.wheel.resolve(), pytest_options)


if __name__ == "__main__":
    main()
