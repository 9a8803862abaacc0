"""Times foveal beside its peers in one run, after checking that all compute the same result."""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import chart
import cv2
import models
import onnx_files
import torch
from jobs import JOBS
from measure import (
    agrees,
    checked_jobs,
    copying,
    job,
    machine,
    milliseconds,
    peak_megabytes,
    progress,
    seeded_inputs,
    stored_bytes,
)
from peers import ENGINE_TITLES, ENGINES, PYTORCH, one_node_model
from torch import Tensor
from workloads import Inputs, Workload, suites

import foveal

ROWS = [row for suite in suites() for row in suite.rows]


def engine_jobs(workload: Workload, inputs: Inputs, expected: Tensor) -> dict[str, Callable[[], Any]]:
    jobs: dict[str, Callable[[], Any]] = {}
    if workload.opencv is not None:
        run = workload.opencv(*inputs)
        if not agrees(
            torch.from_numpy(run()).view(1, *expected.shape[2:], -1).movedim(3, 1),
            expected,
            max(workload.tolerance, 1e-3),
        ):
            raise SystemExit(f"{workload.name}: OpenCV and PyTorch disagree")
        jobs["opencv"] = run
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
    return copying(stored_bytes([*inputs[workload.is_sparse :], result]) + stored_bytes(gradients))


def finished(run: Callable[[], Any]) -> Callable[[], Any]:
    return lambda: (run(), torch.cuda.synchronize())  # type: ignore[func-returns-value]


def kernel_microseconds(run: Callable[[], Any], calls: int = 3) -> float:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(calls):
            run()
        torch.cuda.synchronize()
    return float(sum(event.device_time_total for event in profile.key_averages())) / calls


def print_gpu_table(rows: list[Workload]) -> None:
    print("| Row | Call, µs | PyTorch's | Ratio | Kernels, µs | PyTorch's |\n|---|" + "--:|" * 5)
    for row in rows:
        try:
            jobs = checked_jobs(row, tuple(x.cuda() for x in seeded_inputs(row)))
        except RuntimeError as error:
            if "not implemented" not in str(error):  # as a second derivative is in older versions of torch
                raise
            continue
        times = milliseconds({name: finished(run) for name, run in jobs.items()}, seconds=0.03, settle_seconds=0)
        ours, theirs = 1e3 * times["foveal"], 1e3 * times["pytorch"]
        kernels = " | ".join(f"{kernel_microseconds(jobs[name]):.0f}" for name in ("foveal", "pytorch"))
        print(f"| {row.name} | {ours:.0f} | {theirs:.0f} | {theirs / ours:.1f}x | {kernels} |", flush=True)


def measure(workload: Workload) -> dict[str, float]:
    inputs = seeded_inputs(workload)
    jobs = checked_jobs(workload, inputs)
    times = milliseconds(
        jobs | {"floor": floor_job(workload, inputs)} | engine_jobs(workload, inputs, jobs["pytorch"]()[0])
    )
    return times | {"peak": peak_megabytes(jobs["foveal"]), "pytorch peak": peak_megabytes(jobs["pytorch"])}


def table_row(name: str, figures: dict[str, float]) -> str:
    ours, engine = figures["foveal"], min(ENGINE_TITLES.keys() & figures, key=figures.__getitem__, default=None)
    lead = f"{figures[engine] / ours:.1f}x {ENGINE_TITLES[engine]}" if engine else ""
    memory = f"{figures['peak']:.0f} ({figures['pytorch peak']:.0f})"
    return f"| {name} | {ours:.3g} | {figures['floor']:.2g} | {figures['pytorch'] / ours:.1f}x | {lead} | {memory} |"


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
    has_models, has_files, has_jobs = (
        arguments.device == "cpu" and own.startswith(tuple(arguments.prefixes)) for own in ("models", "onnx", "jobs")
    )
    if not (chosen or has_models or has_files or has_jobs):
        parser.error("no row's name starts like that")
    torch.set_num_threads(arguments.threads)
    cv2.setNumThreads(arguments.threads)

    print(torch.cuda.get_device_name() if arguments.device == "cuda" else machine(), end="\n\n")
    if arguments.device == "cuda":
        return print_gpu_table(chosen)
    print("| Row | foveal, ms | Floor, ms | PyTorch | Fastest engine | Peak MB (PyTorch) |\n|---|--:|--:|--:|---|--:|")
    speedups = {}
    for row in progress(chosen):
        figures = measure(row)
        speedups[row.name] = figures["pytorch"] / figures["foveal"]
        print(table_row(row.name, figures), flush=True)
    if chosen == ROWS:
        chart.draw(speedups, machine())
    if has_models:
        print()
        models.print_table("Model", models.ROWS)
    if has_files:
        print()
        onnx_files.print_table()
    if has_jobs:
        print()
        torch.set_num_threads(1)
        models.print_table("Job", JOBS, turns=2)


if __name__ == "__main__":
    main()
