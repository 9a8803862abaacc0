"""Decides whether accelerate() sends a call on a GPU to foveal: by the operator's policy, and then by a check."""

import contextlib
import sys
import threading

import torch
from torch import Tensor

from foveal._check.probes import PROBES, first_difference
from foveal._features import describe, optional
from foveal._library import is_loaded
from foveal._rules import Policy, policies

NO_GAIN = "a GPU, where this kind of call is not known to gain"
# These hold for one call, and the next asks again.
TRANSIENT = CAPTURING, NO_MEMORY, UNFINISHED = (
    "a GPU whose kernel has not been checked yet, while a CUDA graph is being captured",
    "a GPU that had no memory left for its kernel's check",
    "a GPU whose kernel is still being checked",
)
LONGEST_WAIT = 30.0  # in seconds

_Key = tuple[str, torch.device, torch.dtype, bool]
_checked: dict[_Key, str] = {}
_running: dict[_Key, threading.Thread] = {}


def is_cuda(tensor: Tensor) -> bool:
    """Tests replace this, to let the simulated GPU stand for a real one."""
    return tensor.is_cuda


def why_no_gpu() -> str | None:
    if not is_loaded:
        return "there is no C++ library"
    if torch.version.hip is not None:  # whose devices are called "cuda" too
        return "this torch is built for ROCm, and foveal has no kernels for it"
    if not torch.ops.foveal._has_cuda():
        return "this build has no CUDA back end"
    return (torch.ops.foveal._gpu_problem() or None) if torch.cuda.is_available() else "no GPU is visible"


def is_capturing(device: torch.device) -> bool:
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


def _key(operator: str, device: torch.device, dtype: torch.dtype) -> _Key:
    return operator, device, dtype, torch.are_deterministic_algorithms_enabled()


def _known_problem(key: _Key) -> str | None:
    """None if only a check can tell."""
    if key not in _checked and key[1].type not in ("cuda", "cpu"):
        _checked[key] = f"a device of the type {key[1].type}, for which foveal has no kernels"
    if key not in _checked and (reason := why_no_gpu()):
        _checked[key] = f"a GPU, but {reason}"
    return _checked.get(key)


def refusal(operator: str, device: torch.device, dtype: torch.dtype, selection: int = 0) -> str:
    """Why the original keeps such a call, or "" if foveal may serve it. `selection` is as in Policy."""
    gains = policies.get(operator, Policy()).gains_on_gpu
    if gains is None:
        return NO_GAIN
    if known := _known_problem(_key(operator, device, dtype)):
        return known
    return problem(operator, device, dtype) if gains(selection, device) else NO_GAIN


def problem(operator: str, device: torch.device, dtype: torch.dtype) -> str:
    """Why an operator's kernels must not run on a device, or "". The first question starts their check.

    That runs on a thread of its own, because nearly all that a program wraps around a call is thread-local: autocast,
    grad mode, dispatch modes, torch.func's transforms, checkpointing's hooks and the report's counting. The caller may
    hold a lock that the thread needs, so it waits only for a while.
    """
    key = _key(operator, device, dtype)
    if (known := _known_problem(key)) is not None:
        return known
    if is_capturing(device):
        return CAPTURING
    if key in _running and _running[key].is_alive():
        return UNFINISHED

    def run() -> None:
        if (outcome := check(operator, device, dtype)) != NO_MEMORY:
            _checked[key] = outcome

    thread = _running[key] = threading.Thread(target=run, name="foveal's GPU check", daemon=True)
    with contextlib.ExitStack() as stack:
        # Compiled autograd is process-wide, and would wait for Dynamo's lock, which this thread holds while it traces.
        if (compiled := sys.modules.get("torch._dynamo.compiled_autograd")) is not None:
            with optional("the GPU's check under compiled autograd"):
                stack.enter_context(compiled._disable())
        thread.start()
        thread.join(LONGEST_WAIT)
    return UNFINISHED if thread.is_alive() else _checked.get(key, NO_MEMORY)


def check(operator: str, device: torch.device, dtype: torch.dtype) -> str:
    """Compares each layout and variant of an operator's kernels with the CPU. Returns what went wrong, or ""."""
    try:
        for case in PROBES[operator](dtype):
            if difference := first_difference(case, device):
                return f"{device}, whose check failed: {difference} for {dtype} ({case.label}) is not the CPU's"
    except Exception as error:
        is_full = any(words in str(error) for words in ("out of memory", "ALLOC_FAILED", "can't allocate memory"))
        if is_full or isinstance(error, (torch.OutOfMemoryError, MemoryError)):
            return NO_MEMORY
        return f"{device}, whose check failed for {dtype}: {describe(error)}"
    return ""
