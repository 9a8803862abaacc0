"""Time, memory and agreement."""

import ctypes
import importlib.metadata
import platform
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import cv2
import torch
from peers import ENGINES, PYTORCH
from torch import Tensor
from workloads import Inputs, Workload

import foveal

Job = Callable[[], Sequence[Tensor]]
T = TypeVar("T")


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("torch", "torchvision", *ENGINES))
    processor = f"{models[0] if models else platform.machine()} ({torch.ops.foveal._cpu_instruction_set()})"
    return f"{processor}, {torch.get_num_threads()} threads; {versions}, OpenCV {cv2.__version__}"


def progress(items: Sequence[T]) -> Iterator[T]:
    """Counts the items on stderr, in a place that the next line of output overwrites."""
    for index, item in enumerate(items):
        print(f"[{index + 1}/{len(items)}]", end="\r", file=sys.stderr, flush=True)
        yield item


def seeded_inputs(workload: Workload) -> Inputs:
    torch.manual_seed(0)
    return workload.inputs()


def job(workload: Workload, library: Any, inputs: Inputs) -> Job:
    if not workload.wrt:
        return lambda: (workload.call(library, *inputs),)
    inputs = tuple(x.detach().requires_grad_(i in workload.wrt) for i, x in enumerate(inputs))
    result = workload.call(library, *inputs)
    seed = torch.empty_like(result).copy_(torch.randn(result.shape, generator=torch.Generator().manual_seed(1)))
    wanted = [inputs[i] for i in workload.wrt]
    return lambda: torch.autograd.grad(workload.call(library, *inputs), wanted, seed)


def agrees(got: Tensor, expected: Tensor, tolerance: float) -> bool:
    if got.shape != expected.shape:
        return False
    if expected.dtype == torch.bool:  # rounding may carry a few values across their threshold
        return bool((got != expected).sum() <= tolerance * expected.sum())
    if expected.dtype == torch.uint8 and tolerance >= 1:  # in levels, for a peer that rounds between its passes
        return bool((got.int() - expected).abs().max() <= tolerance)
    if expected.dtype == torch.uint8:  # or to the next level, or the next pixel
        return bool((got != expected).sum() <= 0.02 * expected.numel())
    if not expected.is_floating_point():
        return torch.equal(got, expected)
    scale = expected.norm().clamp(min=1e-6)  # where the true result is zero, a peer may return its rounding errors
    return bool((got.double() - expected).norm() <= tolerance * scale)


def checked_jobs(workload: Workload, inputs: Inputs) -> dict[str, Job]:
    """foveal's and PyTorch's, once they are seen to agree."""
    jobs = {"foveal": job(workload, foveal, inputs), "pytorch": job(workload.for_pytorch(), PYTORCH, inputs)}
    # A slope jumps where a sample crosses a pixel, so rounding moves a few of them by a lot.
    rounding = torch.finfo(inputs[0].dtype).eps if inputs[0].is_floating_point() else 0
    tolerance = 2e-2 if workload.wrt else max(workload.tolerance, rounding)

    def agrees_with(peer: Job) -> bool:
        return all(agrees(a, b, tolerance) for a, b in zip(jobs["foveal"](), peer(), strict=True))

    def in_float64() -> Job:
        """It settles a disagreement, since a peer's result in float32 may be nothing but rounding errors."""
        return job(workload.for_pytorch(), PYTORCH, tuple(x.double() if x.is_floating_point() else x for x in inputs))

    if not agrees_with(jobs["pytorch"]) and not agrees_with(in_float64()):
        raise SystemExit(f"{workload.name}: foveal and PyTorch disagree")
    return jobs


def milliseconds(
    jobs: Mapping[T, Callable[[], Any]], rounds: int = 5, seconds: float = 0.2, settle_seconds: float = 0.1
) -> dict[T, float]:
    """Each job's lower quartile over interleaved turns: a shared machine only ever adds time.

    Before each turn, the last contender's threads get `settle_seconds` to stop spinning.
    """
    samples: dict[T, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, run in jobs.items():
            time.sleep(settle_seconds)
            deadline = time.perf_counter() + seconds
            while (start := time.perf_counter()) < deadline:
                run()
                samples[name].append(time.perf_counter() - start)
    return {name: 1e3 * sorted(taken)[len(taken) // 4] for name, taken in samples.items()}


def stored_bytes(tensors: Sequence[Tensor]) -> int:
    return sum({x.untyped_storage().data_ptr(): x.untyped_storage().nbytes() for x in tensors}.values())


def copying(size: int) -> Callable[[], Any]:
    """A copy that reads and writes so many bytes in all, between buffers that already exist."""
    source, target = torch.ones(size // 8 + 1), torch.zeros(size // 8 + 1)
    return lambda: target.copy_(source)


def peak_megabytes(run: Callable[[], Any]) -> float:
    """How far the process grows during a call, results included."""
    if sys.platform != "linux":
        return float("nan")

    def status(name: str) -> float:
        return int(re.findall(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    run()
    return max(status("VmHWM") - before, 0)
