"""Builds the wheel for Linux on x86-64, and the one for all other systems: build_wheel.py WORK_FOLDER OUTPUT_FOLDER

The compilers come from conda-forge, so the wheel does not depend on the system that it is built on.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from foveal_backend import OLDEST_TORCH

ROOT = Path(__file__).resolve().parents[1]
PINNED = dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / "requirements-dev.txt").read_text(), re.MULTILINE))
PYPI_LIMIT_BYTES = 100_000_000

# Code from nvcc 12.9 runs on drivers for CUDA 12 and 13, and Blackwell needs at least 12.8.
TOOLCHAIN = "gxx_linux-64=12.4 sysroot_linux-64=2.28 cuda-version=12.9 cuda-nvcc-impl=12.9 cuda-cudart-static=12.9"
# The newest C++ runtime that manylinux_2_28 allows: GLIBCXX_3.4.24.
OLDEST_RUNTIME = "libstdcxx-ng=7.5.0"


def run(*command: str | Path, cwd: Path | None = None, **environment: str) -> None:
    subprocess.run(command, cwd=cwd, env=os.environ | environment, check=True)


def from_conda_forge(folder: Path, *packages: str) -> Path:
    if not (folder / "conda-meta/history").exists():
        conda = os.environ.get("CONDA_EXE", "micromamba")
        run(conda, "create", "--quiet", "--yes", "--prefix", folder, "--channel", "conda-forge", *packages)
    return folder


def torch_roots(work: Path) -> list[Path]:
    """Every minor version from the pinned one down to the oldest. A layer needs only torch's headers and libraries."""
    major, newest = map(int, PINNED["torch"].split(".")[:2])
    roots = []
    for minor in range(newest, OLDEST_TORCH[1] - 1, -1):
        folder = work / f"torch-{major}.{minor}"
        # The first release of a minor version has no symbol that a later one lacks.
        run("uv", "pip", "install", "--quiet", "--no-deps", "--target", folder, f"torch=={major}.{minor}.0")
        roots.append(folder / "torch")
    return roots


def build_environment(work: Path) -> dict[str, str]:
    toolchain = from_conda_forge(work / "toolchain", *TOOLCHAIN.split())
    runtime = from_conda_forge(work / "oldest-runtime", "--no-deps", OLDEST_RUNTIME)
    compiler = toolchain / "bin/x86_64-conda-linux-gnu-g++"
    # conda's compiler would make every library search the toolchain's folder, on users' machines too.
    (specs,) = toolchain.glob("lib/gcc/*/*/specs")
    specs.write_text(specs.read_text().replace(f"-rpath {toolchain}/lib", ""))
    newest, *others = torch_roots(work)
    static_runtime = subprocess.check_output([compiler, "-print-file-name=libstdc++.a"], text=True).strip()
    definitions = {
        # The linker takes what it can from the old shared runtime, and the rest from the static one.
        "FOVEAL_CXX_RUNTIME": f"{runtime}/lib/libstdc++.so.6{os.pathsep}{static_runtime}",
        "FOVEAL_CUDA": "ON",
    }
    return {
        "CXX": str(compiler),
        "CUDACXX": str(toolchain / "bin/nvcc"),
        "CUDAHOSTCXX": str(compiler),
        "TORCH_CUDA_ARCH_LIST": "Common",
        "FOVEAL_TORCH_ROOT": str(newest),
        "FOVEAL_OTHER_TORCH_ROOTS": os.pathsep.join(map(str, others)),
        "SKBUILD_BUILD_DIR": str(work / "build"),
        "SKBUILD_CMAKE_DEFINE": ";".join(f"{name}={value}" for name, value in definitions.items()),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(os.cpu_count()),
    }


def main(work: Path, output: Path) -> None:
    environment = build_environment(work)
    with tempfile.TemporaryDirectory() as folder:
        build = ["uv", "build", "--wheel", "--no-build-isolation", "--python", sys.executable, "--out-dir", folder]
        run(*build, cwd=ROOT, **environment)
        (built,) = Path(folder).glob("*.whl")
        shutil.rmtree(output, ignore_errors=True)
        # auditwheel refuses a library that needs more than the platform has. torch brings its own two libraries.
        platform = ["--plat", "manylinux_2_28_x86_64", "--only-plat"]
        run("auditwheel", "repair", *platform, "--exclude=libtorch_cpu.so", "--exclude=libc10.so", "-w", output, built)
    (wheel,) = output.glob("*.whl")
    print(f"{wheel}: {wheel.stat().st_size / 1e6:.1f} MB")
    if wheel.stat().st_size > PYPI_LIMIT_BYTES:
        raise SystemExit("That is more than PyPI accepts.")
    run(*build[:-1], output, cwd=ROOT, FOVEAL_NATIVE="0")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
