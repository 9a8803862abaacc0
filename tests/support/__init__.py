"""Inputs and measurements that several test files share."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]
LIBTORCH = Path(torch.__file__).parent.joinpath("lib/libc10.so").resolve().parents[1]  # conda's is outside the package
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
MB = 1 << 20


def random_rois(count, images, height, width, largest=1.0, dtype=torch.float64):
    """Boxes in pixels, some of them over the map's edge."""
    extent = torch.tensor([width, height], dtype=dtype)
    corner = (torch.rand(count, 2, dtype=dtype) * 1.2 - 0.2) * extent
    size = torch.rand(count, 2, dtype=dtype) * largest * extent
    return torch.cat([torch.randint(images, (count, 1)).to(dtype), corner, corner + size], dim=1)


def with_layout(tensor, layout):
    """The same values under other strides."""
    if layout == "channels_last":
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.dim() > 2 else tensor
    if layout == "reversed":
        axes = list(reversed(range(tensor.dim())))
        return tensor.permute(axes).contiguous().permute(axes)
    if layout == "sliced":
        spaced = tensor.new_zeros([2 * size + 1 for size in tensor.shape])
        return spaced[(slice(1, None, 2),) * tensor.dim()].copy_(tensor)
    return tensor.contiguous()


def uses_foveal(function):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function()
    return any(event.name.startswith("foveal::") for event in profile.events())


def value_and_gradients(function, inputs, wrt=None):
    """The result, and its gradients for a fixed random cotangent that every floating type holds exactly."""
    wrt = [i for i, x in enumerate(inputs) if x.is_floating_point()] if wrt is None else wrt
    inputs = [x.detach().requires_grad_(i in wrt) for i, x in enumerate(inputs)]
    result = function(*inputs)
    if not wrt:
        return [result]
    cotangent = torch.randint(-16, 17, result.shape, generator=torch.Generator().manual_seed(1)) / 8
    return [result.detach(), *torch.autograd.grad(result, [inputs[i] for i in wrt], cotangent.to(result))]


def assert_near(actual, expected, tolerance=None):
    """Close to within the rounding of each tensor's type, measured against its largest element."""
    tolerances = {torch.float64: 1e-11, torch.float32: 3e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}
    for got, want in zip(actual, expected, strict=True):
        scale = float(want.detach().double().nan_to_num(0, 0, 0).abs().max()) if want.numel() else 0
        error = (tolerance or tolerances.get(got.dtype, 0)) * scale
        torch.testing.assert_close(got.double().cpu(), want.double().cpu(), rtol=0, atol=error, equal_nan=True)


def refused(*words):
    """Expects an error that mentions all the words."""
    return pytest.raises(RuntimeError, match="".join(f"(?=.*{re.escape(str(word))})" for word in words))


@contextlib.contextmanager
def watching(route=None):
    """Forces some choices, given by name. Afterwards the dict holds all choices made, and the work tallied."""
    route, counts = route or {}, {}
    torch.ops.foveal._watch([name for name in route if route[name]], [name for name in route if not route[name]])
    try:
        yield counts
    finally:
        counts.update(zip(*torch.ops.foveal._stop_watching(), strict=True))


def saved_shapes(function):
    shapes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: shapes.append(tuple(x.shape)) or x, lambda x: x):
        function()
    return shapes


def run(*command, cwd=None, **environment):
    """The output of a command that must succeed."""
    done = subprocess.run([*map(str, command)], cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
