"""Counts on the simulated GPU what a profiler would count on a real one: counts.py BUILD-FOLDER [NAME-PREFIX ...]"""

import os
import subprocess
import sys
from pathlib import Path

import torch
from cuda_build import kernel_resources, short_name, simulator_environment
from measure import job, seeded_inputs, stored_bytes
from workloads import Workload, suites

import foveal

REGISTERS, MOST_THREADS = 65536, 2048  # of one multiprocessor of sm_90


def table_row(row: Workload, registers: dict[str, int]) -> str:
    inputs = seeded_inputs(row)
    run, result = job(row, foveal, inputs), row.call(foveal, *inputs)
    torch.ops.foveal._watch(["counters"], [])
    gradients = [result, *run()] if row.wrt else run()[:0]
    counts = {name: count for name, count in zip(*torch.ops.foveal._stop_watching(), strict=True) if " of " in name}

    def total(what: str) -> int:
        return sum(count for name, count in counts.items() if name.startswith(f"{what} of "))

    _, busiest = max(
        (count, name.partition(" of ")[2]) for name, count in counts.items() if name.startswith("loads of")
    )
    own = registers.get(short_name(busiest))
    occupancy = f"{own} | {min(REGISTERS // (-(-own // 8) * 8) // 128 * 128 / MOST_THREADS, 1):.0%}" if own else " | "
    atomics = f"{total('atomics') / total('atomic addresses'):.1f}" if total("atomics") else "0"
    moved = total("bytes") / stored_bytes([*inputs[row.is_sparse :], result, *gradients])
    return f"| {row.name} | {total('loaded sectors') / total('loads'):.1f} | {atomics} | {moved:.1f}x | {occupancy} |"


def main(build: str, *prefixes: str) -> None:
    resources = kernel_resources(Path(build, "lib/libfoveal_kernels.so"))
    registers = {name: usage.registers for name, usage in resources.items()}
    print("| Row | Sectors for each load | Atomics for each address | Bytes over the least | Registers | Occupancy |")
    print("|---|--:|--:|--:|--:|--:|")
    for suite in suites():
        for row in suite.rows if prefixes else suite.rows[:2]:
            if row.name.startswith(prefixes or ""):
                print(table_row(row, registers), flush=True)


if __name__ == "__main__":
    if os.environ.get("FOVEAL_IS_SIMULATED"):
        main(*sys.argv[1:])
    else:
        environment = os.environ | simulator_environment(Path(sys.argv[1]), "counted") | {"FOVEAL_IS_SIMULATED": "1"}
        sys.exit(subprocess.run([sys.executable, *sys.argv], env=environment).returncode)
