"""Runs pytest once on the CPU, and the kernel tests again on each other back end that this machine can run."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from cuda_build import simulator_environment


class Run(NamedTuple):
    title: str
    options: list[str]
    environment: dict[str, str]


def third_of_this_commit() -> int:
    """Slow back ends get one test in three. The choice changes with the commit, so that all tests meet them in time."""
    commit = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True).stdout
    return int(commit or "0", 16) % 3


def machine() -> tuple[str, bool]:
    """Its best instruction set, and whether foveal can use a GPU."""
    program = (
        "import torch, foveal._accelerate.gpu as c; print(torch.ops.foveal._cpu_instruction_set(), not c.why_no_gpu())"
    )
    best, has_gpu = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    return best, has_gpu == "True"


def all_runs(build: Path | None, runs_all: bool) -> list[Run]:
    best, has_gpu = machine()
    first = third_of_this_commit()
    kernels = ["-m", "kernels"]
    thirds = [[] if runs_all else [f"--third={(first + offset) % 3}"] for offset in range(3)]
    runs = [Run(f"all tests, on {best}", [], {})]
    if best == "avx512":
        runs.append(Run("avx2", kernels, {"ATEN_CPU_CAPABILITY": "avx2"}))
    if best in ("avx2", "avx512"):
        runs.append(Run("baseline", [*kernels, *thirds[2]], {"ATEN_CPU_CAPABILITY": "default"}))
    deterministic = ["--deterministic", "-k", "route0"]
    if build is not None:
        simulated, environment = [*kernels, "--backend=simulated"], simulator_environment(build)
        runs.append(Run("simulated GPU", [*simulated, *thirds[0], "--all-on-usual-route"], environment))
        runs.append(Run("simulated GPU, deterministic", [*simulated, *thirds[1], *deterministic], environment))
    if has_gpu:
        runs.append(Run("GPU", [*kernels, "--backend=gpu"], {}))
        runs.append(Run("GPU, deterministic", [*kernels, "--backend=gpu", *deterministic], {}))
    return runs


def passes(run: Run, options: list[str]) -> bool:
    print(f"\n==== {run.title}: pytest {' '.join(run.options + options)}", flush=True)
    # Each core has a worker, so a thread that spins while it waits takes its time from another test.
    environment = os.environ | {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_NUM_THREADS": "1"} | run.environment
    # Test modules are compiled once, and not by each of the many processes.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return subprocess.run([sys.executable, "-m", "pytest", *run.options, *options], env=environment).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.", allow_abbrev=False)
    parser.add_argument("--build", type=Path, help="the build folder, which holds the simulated GPU")
    parser.add_argument("--only", metavar="OPERATOR", help="run the kernel tests of this folder, on one back end")
    parser.add_argument("--backend", choices=["cpu", "simulated", "gpu"], default="cpu", help="with --only")
    parser.add_argument("--all", action="store_true", help="give the slow back ends every test, and not a third")
    arguments, options = parser.parse_known_args()
    if arguments.only:
        environment = simulator_environment(arguments.build) if arguments.backend == "simulated" else {}
        chosen = ["-m", "kernels", f"--backend={arguments.backend}", f"--only={arguments.only}"]
        return 0 if passes(Run(arguments.only, chosen, environment), options) else 1
    outcomes = []
    for run in all_runs(arguments.build, arguments.all):
        start = time.monotonic()
        outcomes.append((passes(run, options), time.monotonic() - start, run.title))
    print(
        *(f"{'passed' if ok else 'FAILED'} in {seconds:4.0f} s: {title}" for ok, seconds, title in outcomes), sep="\n"
    )
    return 0 if all(ok for ok, _, _ in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
