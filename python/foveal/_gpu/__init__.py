"""Decides whether accelerate() sends a call on a GPU to foveal: by the table in routes.py, and then by a check."""

import threading

import torch
from torch import Tensor

from foveal._features import describe
from foveal._gpu.probes import first_difference
from foveal._gpu.routes import ROUTES

NO_GAIN = "a GPU, where this kind of call is not known to gain"
CAPTURING = "a CUDA graph is being captured, and this GPU's kernel has not been checked yet"

_checked: dict[tuple[str, torch.device, torch.dtype, bool], str] = {}


def holds(tensor: Tensor) -> bool:
    return tensor.is_cuda


def why_no_gpu() -> str | None:
    if torch.version.hip is not None:  # whose devices are called "cuda" too
        return "this torch is built for ROCm, and foveal has no kernels for it"
    if not torch.ops.foveal._has_cuda():
        return "this build has no CUDA back end"
    return (torch.ops.foveal._gpu_problem() or None) if torch.cuda.is_available() else "no GPU is visible"


def is_capturing(device: torch.device) -> bool:
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


def refusal(operator: str, device: torch.device, dtype: torch.dtype, selection: int = 0) -> str:
    """Why the original keeps such a call, or "" if foveal may serve it. `selection` is as in Route."""
    route = ROUTES.get(operator)
    if route is None:
        return NO_GAIN
    key = operator, device, dtype, torch.are_deterministic_algorithms_enabled()
    if key not in _checked and (problem := why_no_gpu()):
        _checked[key] = f"a GPU, but {problem}"
    if _checked.get(key):
        return _checked[key]
    if not route.gains(selection, device):
        return NO_GAIN
    if key not in _checked:
        if is_capturing(device):
            return CAPTURING
        _checked[key] = check(operator, device, dtype)
    return _checked[key]


def check(operator: str, device: torch.device, dtype: torch.dtype) -> str:
    """Compares each layout and variant of an operator's kernels with the CPU. Returns what went wrong, or "".

    It runs on a thread of its own, because all that a program wraps around a call is thread-local: autocast, grad
    mode, dispatch modes, torch.func's transforms, checkpointing's hooks and the report's counting.
    """
    outcome = [""]

    def compare() -> None:
        try:
            for case in ROUTES[operator].probes(dtype):
                if difference := first_difference(case, device):
                    outcome[0] = (
                        f"its check on {device} failed: {difference} for {dtype} ({case.label}) is not the CPU's"
                    )
                    return
        except Exception as error:
            outcome[0] = f"its check on {device} failed for {dtype}: {describe(error)}"

    thread = threading.Thread(target=compare, name="foveal's GPU check")
    thread.start()
    thread.join()
    return outcome[0]
