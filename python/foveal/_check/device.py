"""`foveal gpu-check`: proves a GPU, most important things first, and writes a Markdown report as it goes."""

import functools
import itertools
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import TextIO

import torch
from torch import Tensor

from foveal._accelerate import gpu
from foveal._check.operators import Outcomes, disagreements, outcomes, seeded_inputs, timing, versions
from foveal._check.probes import TOLERANCES
from foveal._features import describe
from foveal._plain import SAMPLES
from foveal._plain.samples import Sample

_PICTURE_OPERATORS = "warp", "flow_warp"
_WAITING = "nms", "batched_nms", "soft_nms"  # for their results' sizes, so no graph can hold them
_SANITIZERS = "memcheck", "racecheck", "synccheck"
_UNDER_SANITIZER = "import torch, foveal._check.operators as c; c.outcomes({!r}, [torch.float32, torch.bfloat16])"
_LINES_OF_A_FAILURE = 25


def on_cpu(dtype: torch.dtype) -> Outcomes:
    return outcomes("cpu", [dtype])


class GpuCheck:
    def __init__(self, device: str, file: TextIO, seconds: float) -> None:
        self.device, self.file, self.seconds = device, file, seconds
        self.start, self.failures = time.monotonic(), 0

    def write(self, *lines: str) -> None:
        """At once, so that a crash loses nothing."""
        for stream in (self.file, sys.stdout):
            print(*lines, sep="\n", file=stream, flush=True)

    def seconds_left(self, share: float = 1) -> float:
        return self.start + share * self.seconds - time.monotonic()

    def judge(self, title: str, find_problems: Callable[[], list[str]]) -> None:
        try:
            problems = find_problems() if self.seconds_left() > 0 else ["not run, for lack of time"]
        except Exception as error:
            problems = [describe(error)]
        self.failures += bool(problems)
        self.write(f"| {title} | {'**FAILED**: ' + '; '.join(problems).replace('|', '/') if problems else 'passed'} |")

    def compare_with_cpu(self) -> None:
        self.write("", "## Values and gradients, against the CPU", "", "| Check | Outcome |", "|---|---|")
        for dtype in TOLERANCES:
            self.judge(f"every operator, {dtype}", functools.partial(self._wrong_operators, dtype))
        self.judge("what accelerate() routes", self._wrong_routes)
        self.judge("what accelerate() routes, with deterministic algorithms", self._wrong_deterministic_routes)

    def _wrong_operators(self, dtype: torch.dtype) -> list[str]:
        return disagreements(outcomes(self.device, [dtype]), on_cpu(dtype))

    def _wrong_routes(self, dtypes: tuple[torch.dtype, ...] = (*TOLERANCES, torch.uint8)) -> list[str]:
        operators = {probes: name for name, probes in gpu.PROBES.items()}.values()  # some share their probes
        calls = [
            (name, dtype)
            for name, dtype in itertools.product(operators, dtypes)
            if dtype.is_floating_point or name in _PICTURE_OPERATORS
        ]
        return [
            f"{name}: {problem}"
            for name, dtype in calls
            if (problem := gpu.check(name, torch.device(self.device), dtype))
        ]

    def _wrong_deterministic_routes(self) -> list[str]:
        torch.use_deterministic_algorithms(True)
        try:
            return self._wrong_routes((torch.float32, torch.bfloat16))
        finally:
            torch.use_deterministic_algorithms(False)

    def capture_graphs(self) -> None:
        self.judge(
            "CUDA graphs, captured on a side stream",
            lambda: [sample.name for sample in SAMPLES if not self._replays(sample)],
        )

    def _replays(self, sample: Sample) -> bool:
        """Whether a captured call and its gradient follow new features. A kernel on another stream would fail that."""
        features, *others = seeded_inputs(sample, 1, self.device, torch.float32)
        if sample.operator in _WAITING:
            return True

        def step() -> list[Tensor]:
            own = features.detach().requires_grad_()
            result = sample.call(sample.function, own, *others)
            return [result.detach(), *(torch.autograd.grad(result.sin().sum(), own) if result.requires_grad else ())]

        with torch.cuda.device(self.device):
            step()
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                captured = step()
            features.copy_(features.roll(1, -2))
            graph.replay()
        return not disagreements({"": captured}, {"": step()})

    def time_operators(self, scale: int = 8) -> None:
        self.write(
            "",
            "## Times",
            "",
            "Each is foveal's time for one of ten calls in a row, and how many times as fast that is as the peer.",
        )
        self.write(
            "",
            "| Operator | Type | Peer | Forward, µs | Ratio | With backward, µs | Ratio |",
            "|---|---|---|--:|--:|--:|--:|",
        )
        for sample in SAMPLES:
            if self.seconds_left(share=0.5) <= 0:  # the rest is for the sanitizer
                self.write(f"| {sample.name} | not timed, for lack of time | | | | | |")
                continue
            for line in self._timing_lines(sample, scale):
                self.write(line)

    def _timing_lines(self, sample: Sample, scale: int) -> Iterator[str]:
        features, *others = seeded_inputs(sample, scale, self.device, torch.float32)
        for dtype in (torch.float32, torch.float16)[: 1 + (features.dim() >= 4)]:
            title = f"| {sample.name} | {'float32' if dtype == torch.float32 else 'float16, autocast'} |"
            try:
                with torch.autocast(features.device.type, torch.float16, enabled=dtype == torch.float16):
                    peer, passes = timing(sample, [features.detach().to(dtype), *others])
            except RuntimeError as error:  # some peers take no mixed types
                yield f"{title} not timed: {describe(error):.80} | | | | |"
                continue
            cells = [f" {1e6 * ours:.0f} | {theirs / ours:.1f}x |" for ours, theirs in passes]
            yield f"{title} {peer} |" + "".join(cells) + " | |" * (2 - len(cells))

    def sanitize(self) -> None:
        self.write("", "## compute-sanitizer", "")
        folders = os.environ.get("PATH", ""), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"
        program = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
        if program is None:
            return self.write("Not run. It comes with the CUDA toolkit, and is in neither the `PATH` nor `CUDA_HOME`.")
        for index, tool in enumerate(_SANITIZERS):
            command = [program, f"--tool={tool}", "--error-exitcode=1", "--kernel-name=kns=foveal"]
            command += [sys.executable, "-c", _UNDER_SANITIZER.format(self.device)]
            # Without the caching allocator, an access beyond a tensor is one beyond an allocation.
            environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
            seconds = max(self.seconds_left(), 0) / (len(_SANITIZERS) - index)
            try:
                done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=seconds)
            except subprocess.TimeoutExpired:
                self.write(f"- {tool}: not finished within {seconds:.0f} s")
                continue
            if done.returncode == 0:
                self.write(f"- {tool}: passed")
                continue
            self.failures += 1
            output = (done.stdout + done.stderr).splitlines()[:_LINES_OF_A_FAILURE]
            self.write(f"- {tool}: **FAILED**", "", "```", *output, "```", "")
        return None

    def conclude(self) -> bool:
        verdict = f"**Checks that failed: {self.failures}.**" if self.failures else "No check failed."
        self.write("", f"{verdict} The run took {time.monotonic() - self.start:.0f} s.")
        return not self.failures


def gpu_check(device: str, path: str, minutes: float) -> bool:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # which deterministic products need
    if problem := gpu.why_no_gpu():
        raise RuntimeError(f"there is nothing to check, because {problem}")
    card = torch.cuda.get_device_properties(device)
    with open(path, "w", encoding="utf-8") as file:
        run = GpuCheck(device, file, 60 * minutes)
        run.write(
            f"# foveal on {card.name}", "", f"{versions()}, CUDA {torch.version.cuda}, sm_{card.major}{card.minor}."
        )
        run.compare_with_cpu()
        run.capture_graphs()
        run.time_operators()
        run.sanitize()
        return run.conclude()
