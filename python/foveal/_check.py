"""`foveal check`: compares every operator with plain PyTorch, and each GPU with the CPU. It can time them too."""

import importlib
import importlib.util
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

import foveal
from foveal._features import lost
from foveal._library import require
from foveal._samples import SAMPLES, Sample

Outcomes = dict[str, list[Tensor]]


def _inputs(sample: Sample, scale: int, device: str, dtype: torch.dtype) -> list[Tensor]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return [x.to(device, dtype if x.is_floating_point() else None) for x in sample.inputs(scale)]


def outcomes(device: str) -> Outcomes:
    """For each operator, type and format: its result, the gradients of a loss, and those of a penalty on them."""
    found = {}
    layouts = torch.contiguous_format, torch.channels_last
    for sample, dtype, layout in itertools.product(SAMPLES, (torch.float32, torch.float64), layouts):
        inputs = [x.contiguous(memory_format=layout) if x.dim() == 4 else x for x in _inputs(sample, 1, device, dtype)]
        trainable = [x.requires_grad_() for x in inputs if x.is_floating_point()]
        results = [sample.call(sample.function, *inputs)]
        if results[0].is_floating_point():
            slopes = torch.autograd.grad(results[0].sin().sum(), trainable, create_graph=True)
            results += [*slopes, *torch.autograd.grad([slope.square().sum() for slope in slopes], trainable)]
        found[f"{sample.name}, {dtype}, {layout}"] = [result.detach().cpu() for result in results]
    return found


def wrong_on_cpu() -> list[str]:
    """The operators whose result, or gradient for their first input, is not that of their plain definition."""
    actual: Outcomes = {}
    expected: Outcomes = {}
    for sample, dtype in itertools.product(SAMPLES, (torch.float32, torch.float64)):
        first, *others = _inputs(sample, 1, "cpu", dtype)
        for found, function in ((actual, sample.function), (expected, sample.definition)):
            results = [sample.call(function, first.requires_grad_(), *others)]
            if results[0].is_floating_point():
                results += torch.autograd.grad(results[0].sin().sum(), first)
            found[f"{sample.name}, {dtype}"] = [result.detach() for result in results]
    return disagreements(actual, expected)


def disagreements(actual: Outcomes, expected: Outcomes) -> list[str]:
    def agree(a: Tensor, b: Tensor) -> bool:
        tolerance = {torch.float32: 2e-4, torch.float64: 1e-9}.get(b.dtype, 0)
        return a.shape == b.shape and bool((a - b).abs().max() <= tolerance * b.abs().max())

    return [name for name in expected if not all(map(agree, actual[name], expected[name]))]


def _seconds(sample: Sample, function: Callable[..., Any], inputs: list[Tensor]) -> float:
    """The median over 0.2 seconds, after a first call. With backward, if the first input requires a gradient."""
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < 0.2:
        start = time.perf_counter()
        result = sample.call(function, *inputs)
        if result.requires_grad:
            torch.autograd.grad(result, inputs[0], result.detach())
        if result.is_cuda:
            torch.cuda.synchronize(result.device)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def timings(device: str) -> Iterator[str]:
    """A line for each operator."""
    torchvision = importlib.import_module("torchvision.ops") if importlib.util.find_spec("torchvision") else None
    for sample in SAMPLES:
        namesake = None if sample.label else getattr(torchvision, sample.function.__name__, None)
        peer = namesake or sample.definition
        inputs, parts = _inputs(sample, 4 if device == "cpu" else 8, device, torch.float32), []
        for with_backward in (False, True)[: 1 + sample.call(sample.function, *inputs).is_floating_point()]:
            inputs[0].requires_grad_(with_backward)
            ours = _seconds(sample, sample.function, inputs)
            ratio = f"{_seconds(sample, peer, inputs) / ours:5.1f}x"
            parts.append(f"{'with backward' if with_backward else 'forward'} {1e3 * ours:7.3f} ms {ratio}")
        yield f"{sample.name:26}{'torchvision' if namesake else 'PyTorch':13}" + "    ".join(parts)


def why_no_gpu() -> str | None:
    if torch.version.hip is not None:  # whose devices are called "cuda" too
        return "this torch is built for ROCm, and foveal has no kernels for it"
    if not torch.ops.foveal._has_cuda():
        return "this build has no CUDA back end"
    return (torch.ops.foveal._gpu_problem() or None) if torch.cuda.is_available() else "no GPU is visible"


def check() -> bool:
    print(f"foveal {foveal.__version__}, torch {torch.__version__}, Python {sys.version.split()[0]}")
    try:
        require()
    except RuntimeError as error:
        print(error)
        return False
    print(f"Instruction set: {torch.ops.foveal._cpu_instruction_set()}")
    print(f"Back ends: {'CPU, CUDA' if torch.ops.foveal._has_cuda() else 'CPU'}")
    for feature, cause in lost.items():
        print(f"Not available with this torch: {feature} ({cause})")

    def judge(device: str, wrong: list[str], peer: str) -> bool:
        print(
            f"{device}: " + (f"DIFFERS from {peer} in: {'; '.join(wrong)}" if wrong else f"all cases agree with {peer}")
        )
        return not wrong

    passes = judge("cpu", wrong_on_cpu(), "plain PyTorch")
    if reason := why_no_gpu():
        print(f"cuda: skipped, because {reason}")
        return passes
    expected = outcomes("cpu")
    for index in range(torch.cuda.device_count()):
        wrong = disagreements(outcomes(f"cuda:{index}"), expected)
        passes &= judge(f"cuda:{index} ({torch.cuda.get_device_name(index)})", wrong, "the CPU")
    return passes


def print_timings() -> None:
    for device in ["cpu"] if why_no_gpu() else ["cpu", "cuda"]:
        print(f"{device}: foveal's time, and how many times as fast that is as its peer")
        for line in timings(device):
            print(f"  {line}", flush=True)
