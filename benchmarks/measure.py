"""Time, memory and agreement."""

import ctypes
import re
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from workloads import Inputs, Workload

Job = Callable[[], Sequence[Tensor]]
SETTLE_SECONDS = 0.1  # lets the last contender's threads stop spinning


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
    if not expected.is_floating_point():
        return torch.equal(got, expected)
    return bool((got.double() - expected).norm() <= tolerance * expected.norm())


def milliseconds(jobs: Mapping[str, Callable[[], Any]], rounds: int = 5, seconds: float = 0.2) -> dict[str, float]:
    """Each job's lower quartile over interleaved turns: a shared machine only ever adds time."""
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, run in jobs.items():
            time.sleep(min(SETTLE_SECONDS, seconds))
            deadline = time.perf_counter() + seconds
            while (start := time.perf_counter()) < deadline:
                run()
                samples[name].append(time.perf_counter() - start)
    return {name: 1e3 * statistics.quantiles(taken, method="inclusive")[0] for name, taken in samples.items()}


def stored_bytes(tensors: Sequence[Tensor]) -> int:
    return sum(x.untyped_storage().nbytes() for x in tensors)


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
