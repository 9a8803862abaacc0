"""`foveal check`: compares every operator with plain PyTorch, and each GPU with the CPU. It can time them too."""

import importlib
import importlib.util
import itertools
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import foveal
from foveal._accelerate.gpu import why_no_gpu
from foveal._check.probes import TOLERANCES, is_close
from foveal._features import lost
from foveal._library import problem
from foveal._plain import SAMPLES
from foveal._plain.samples import Sample

Outcomes = dict[str, list[Tensor]]
SECONDS_PER_TIMING = 0.2


def seeded_inputs(sample: Sample, scale: int, device: str, dtype: torch.dtype) -> list[Tensor]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return [x.to(device, dtype if x.is_floating_point() else None) for x in sample.inputs(scale)]


def outcomes(device: str, dtypes: Sequence[torch.dtype] = (torch.float32, torch.float64)) -> Outcomes:
    """For each operator, type and format: its result, the gradients of a loss, and those of a penalty on them."""
    found = {}
    layouts = torch.contiguous_format, torch.channels_last
    for sample, dtype, layout in itertools.product(SAMPLES, dtypes, layouts):
        inputs = [
            x.contiguous(memory_format=layout) if x.dim() == 4 else x for x in seeded_inputs(sample, 1, device, dtype)
        ]
        trainable = [x.requires_grad_() for x in inputs if x.is_floating_point()]
        results = [sample.call(sample.function, *inputs)]
        if results[0].is_floating_point():
            derivatives = torch.autograd.grad(results[0].sin().sum(), trainable, create_graph=True)
            results += derivatives
            if torch.finfo(dtype).bits > 16:  # in 16 bits, the penalty would overflow
                results += torch.autograd.grad([derivative.square().sum() for derivative in derivatives], trainable)
        found[f"{sample.name}, {dtype}, {layout}"] = [result.detach().cpu() for result in results]
    return found


def wrong_on_cpu() -> list[str]:
    """The operators whose result, or gradient for their first input, is not that of their plain definition."""
    actual: Outcomes = {}
    expected: Outcomes = {}
    for sample, dtype in itertools.product(SAMPLES, (torch.float32, torch.float64)):
        first, *others = seeded_inputs(sample, 1, "cpu", dtype)
        for found, function in ((actual, sample.function), (expected, sample.definition)):
            results = [sample.call(function, first.requires_grad_(), *others)]
            if results[0].is_floating_point():
                results += torch.autograd.grad(results[0].sin().sum(), first)
            found[f"{sample.name}, {dtype}"] = [result.detach() for result in results]
    return disagreements(actual, expected)


def disagreements(actual: Outcomes, expected: Outcomes) -> list[str]:
    def agree(a: Tensor, b: Tensor) -> bool:
        return is_close(a, b, TOLERANCES.get(b.dtype, 0))

    return [name for name in expected if not all(map(agree, actual[name], expected[name]))]


def _seconds(sample: Sample, function: Callable[..., Any], inputs: list[Tensor]) -> float:
    """The median, after a first call. With backward, if the first input requires a gradient.

    A GPU gets ten calls in a row, so that the host's time and the device's overlap, as they do in a training loop.
    """
    times: list[float] = []
    calls = 10 if inputs[0].is_cuda else 1
    while len(times) < 3 or sum(times[1:]) < SECONDS_PER_TIMING:
        start = time.perf_counter()
        for _ in range(calls):
            result = sample.call(function, *inputs)
            if result.requires_grad:
                torch.autograd.grad(result, inputs[0], result.detach())
        if result.is_cuda:
            torch.cuda.synchronize(result.device)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]) / calls


class Timing(NamedTuple):
    peer: str
    passes: list[tuple[float, float]]  # foveal's seconds and the peer's: forward, and then with backward if it has one


def timing(sample: Sample, inputs: list[Tensor]) -> Timing:
    torchvision = importlib.import_module("torchvision.ops") if importlib.util.find_spec("torchvision") else None
    namesake = None if sample.label else getattr(torchvision, sample.operator, None)
    passes = []
    for with_backward in (False, True)[: 1 + sample.call(sample.function, *inputs).is_floating_point()]:
        inputs[0].requires_grad_(with_backward)
        passes.append(
            (_seconds(sample, sample.function, inputs), _seconds(sample, namesake or sample.definition, inputs))
        )
    return Timing("torchvision" if namesake else "PyTorch", passes)


def _timing_lines(device: str) -> Iterator[str]:
    for sample in SAMPLES:
        peer, passes = timing(sample, seeded_inputs(sample, 4 if device == "cpu" else 8, device, torch.float32))
        parts = [
            f"{name} {1e3 * ours:7.3f} ms {theirs / ours:5.1f}x"
            for name, (ours, theirs) in zip(("forward", "with backward"), passes, strict=False)
        ]
        yield f"{sample.name:26}{peer:13}" + "    ".join(parts)


def versions() -> str:
    return f"foveal {foveal.__version__}, torch {torch.__version__}, Python {sys.version.split()[0]}"


def _judge(device: str, wrong: list[str], peer: str) -> bool:
    print(f"{device}: " + (f"DIFFERS from {peer} in: {'; '.join(wrong)}" if wrong else f"all cases agree with {peer}"))
    return not wrong


def check() -> bool:
    print(versions())
    if problem:
        print(f"Back end: plain PyTorch, which is slow. {problem}")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            return _judge("cpu", wrong_on_cpu(), "their definitions")
    print(f"Instruction set: {torch.ops.foveal._cpu_instruction_set()}")
    print(f"Back ends: {'CPU, CUDA' if torch.ops.foveal._has_cuda() else 'CPU'}")
    for feature, cause in lost.items():
        print(f"Not available with this torch: {feature} ({cause})")
    passes = _judge("cpu", wrong_on_cpu(), "plain PyTorch")
    if reason := why_no_gpu():
        print(f"cuda: skipped, because {reason}")
        return passes
    expected = outcomes("cpu")
    for index in range(torch.cuda.device_count()):
        wrong = disagreements(outcomes(f"cuda:{index}"), expected)
        passes &= _judge(f"cuda:{index} ({torch.cuda.get_device_name(index)})", wrong, "the CPU")
    return passes


def print_timings() -> None:
    for device in ["cpu"] if why_no_gpu() else ["cpu", "cuda"]:
        print(f"{device}: foveal's time, and how many times as fast that is as its peer")
        for line in _timing_lines(device):
            print(f"  {line}", flush=True)
