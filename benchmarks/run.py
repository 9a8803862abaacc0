"""Times foveal beside its peers in one run, after checking that all compute the same result."""

import argparse
import importlib.metadata
import platform
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import detector
import torch
from measure import agrees, copying, job, milliseconds, peak_megabytes, stored_bytes
from peers import ENGINES, PYTORCH, one_node_model
from rows import ROWS
from torch import Tensor
from workloads import Inputs, Workload

import foveal

PEERS = {"pytorch": "PyTorch", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}


def engine_jobs(workload: Workload, inputs: Inputs, expected: Tensor) -> dict[str, Callable[[], Any]]:
    jobs: dict[str, Callable[[], Any]] = {}
    if workload.onnx is None:
        return jobs
    for name, start in ENGINES.items():
        try:
            run = start(*one_node_model(workload.onnx, inputs))
            got = torch.tensor(run())
        except Exception as error:  # an engine that lacks the operator does not compete
            print(f"({name} cannot run {workload.name}: {type(error).__name__})", file=sys.stderr)
            continue
        if workload.onnx.op == "NonMaxSuppression":
            got = got[got[:, 2] >= 0, 2]
        if agrees(got, expected, 1e-3):
            jobs[name] = run
        else:
            print(f"({name} computes something else for {workload.name})", file=sys.stderr)
    return jobs


def floor_job(workload: Workload, inputs: Inputs) -> Callable[[], Any]:
    """Reading each input and writing each result once; with backward, also each gradient."""
    if workload.floor:
        return job(workload.floor, PYTORCH, inputs)
    result = workload.call(foveal, *inputs)
    gradients = [result, *(inputs[i] for i in workload.wrt)] if workload.wrt else []
    return copying(stored_bytes([*inputs[workload.is_sparse :], result, *gradients]))


def finished(run: Callable[[], Any]) -> Callable[[], Any]:
    return lambda: (run(), torch.cuda.synchronize())  # type: ignore[func-returns-value]


def measure(workload: Workload, device: str) -> dict[str, float]:
    torch.manual_seed(0)
    inputs = tuple(x.to(device) for x in workload.inputs())
    ours, theirs = job(workload, foveal, inputs), job(workload, PYTORCH, inputs)
    expected = theirs()
    # A slope jumps where a sample crosses a pixel, so rounding moves a few of them by a lot.
    if not all(agrees(a, b, 2e-2 if workload.wrt else 1e-4) for a, b in zip(ours(), expected, strict=True)):
        raise SystemExit(f"{workload.name}: foveal and PyTorch disagree")
    if device != "cpu":
        return milliseconds({"foveal": finished(ours), "pytorch": finished(theirs)})
    jobs = {"foveal": ours, "pytorch": theirs, "floor": floor_job(workload, inputs)}
    times = milliseconds(jobs | engine_jobs(workload, inputs, expected[0]))
    return times | {"peak": peak_megabytes(ours), "pytorch peak": peak_megabytes(theirs)}


def table_row(name: str, figures: dict[str, float]) -> str:
    figures = dict.fromkeys(("floor", "peak", "pytorch peak"), float("nan")) | figures  # not measured on a GPU
    ratios = [f"{figures[peer] / figures['foveal']:.1f}x" if peer in figures else "" for peer in PEERS]
    memory = f"{figures['peak']:.0f} ({figures['pytorch peak']:.0f})"
    return "| " + " | ".join([name, f"{figures['foveal']:.3g}", f"{figures['floor']:.2g}", *ratios, memory]) + " |"


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("torch", "torchvision", *ENGINES))
    processor = f"{models[0] if models else platform.machine()} ({torch.ops.foveal._cpu_instruction_set()})"
    return f"{processor}, {torch.get_num_threads()} threads; {versions}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", default=[""], metavar="NAME-PREFIX")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not (torch.ops.foveal._has_cuda() and torch.cuda.is_available()):
        print("Skipped:", "no GPU is visible" if torch.ops.foveal._has_cuda() else "this build has no CUDA back end")
        return
    chosen = [row for row in ROWS if row.name.startswith(tuple(arguments.prefixes))]
    has_detector = arguments.device == "cpu" and "detector".startswith(tuple(arguments.prefixes))
    if not chosen and not has_detector:
        parser.error("no row's name starts like that")
    torch.set_num_threads(arguments.threads)

    print(torch.cuda.get_device_name() if arguments.device == "cuda" else machine(), end="\n\n")
    print("| Row | foveal, ms | Floor, ms | " + " | ".join(PEERS.values()) + " | Peak MB (PyTorch) |")
    print("|---|" + "--:|" * (3 + len(PEERS)))
    for row in chosen:
        print(table_row(row.name, measure(row, arguments.device)), flush=True)
    if has_detector:
        print()
        detector.print_table()


if __name__ == "__main__":
    main()
