"""Installs foveal as a user would, beside several builds of torch, and tests each installed package.

Between them, the environments cover the three ways to install. The last commit is what is tested.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PINNED = dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / "requirements-dev.txt").read_text(), re.MULTILINE))
FOR_TESTS = (
    "cmake expecttest matplotlib ninja onnx onnxruntime onnxscript opencv-python-headless pytest pytest-xdist "
    "scikit-build-core scikit-image shapely"
)


def run(*command: str | Path, cwd: Path | None = None, **environment: str) -> None:
    subprocess.run(command, cwd=cwd, env=os.environ | environment, check=True)


def add_packages(folder: Path, *packages: str) -> None:
    run("uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", folder / "bin/python", *packages)


def from_pypi(torch: str, torchvision: str) -> Callable[[Path], None]:
    def create(folder: Path) -> None:
        run(sys.executable, "-m", "venv", folder)
        add_packages(folder, f"torch=={torch}", f"torchvision=={torchvision}")

    return create


def cpu_only(folder: Path) -> None:
    """PyPI has no such build for Linux on x86-64."""
    conda = next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)
    if conda is None:
        raise SystemExit("The CPU-only torch comes from conda-forge, which needs micromamba, mamba or conda.")
    packages = ["pytorch=2.13=cpu*", "torchvision=*=cpu*", "pip"]
    run(conda, "create", "--quiet", "--yes", "--prefix", folder, "--channel", "conda-forge", *packages)


def git_url(python: Path, scratch: Path) -> str:
    return f"git+{ROOT.as_uri()}"


def sdist(python: Path, scratch: Path) -> str:
    run("uv", "build", "--quiet", "--sdist", "--out-dir", scratch, scratch / "clone")
    return str(next(scratch.glob("*.tar.gz")))


def wheel(python: Path, scratch: Path) -> str:
    """For the pinned torch, which is the one in .venv."""
    tools = ROOT / ".venv"
    run("make", "wheel", f"VENV={tools}", f"--assume-old={tools}/requirements.stamp", cwd=scratch / "clone")
    return str(next(scratch.glob("clone/dist/*manylinux*.whl")))


ENVIRONMENTS = {
    "oldest": (from_pypi("2.11.0", "0.26.0"), git_url),
    "newest": (from_pypi(PINNED["torch"], PINNED["torchvision"]), wheel),
    "cpu-only": (cpu_only, sdist),
}


def try_environment(name: str, pytest_options: list[str]) -> None:
    create, package = ENVIRONMENTS[name]
    folder = ROOT / f".venv-{name}"
    python = folder / "bin/python"
    if not python.exists():
        create(folder)
    add_packages(folder, *[f"{tool}=={PINNED[tool]}" for tool in FOR_TESTS.split()])
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        run("git", "clone", "--quiet", ROOT, scratch / "clone")
        run(python, "-m", "pip", "uninstall", "--quiet", "--yes", "foveal")
        start = time.monotonic()
        run(python, "-m", "pip", "install", "--quiet", package(python, scratch), cwd=scratch)
        print(f"{name}: installed from the {package.__name__} in {time.monotonic() - start:.0f} s", flush=True)
        run(python, "-m", "foveal", "check", cwd=scratch)
        path = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        run(python, "-m", "pytest", *pytest_options, cwd=scratch / "clone", PATH=path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument("--only", choices=ENVIRONMENTS, action="append")
    arguments, pytest_options = parser.parse_known_args()
    for name in arguments.only or ENVIRONMENTS:
        try_environment(name, pytest_options)


if __name__ == "__main__":
    main()
