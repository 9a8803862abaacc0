"""grid_sample with derivatives of any order, in both modes, which older versions of torch lack."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from foveal._library import TORCH_VERSION
from foveal._plain.taps import read_taps

MODES, PADDINGS = (
    ["bilinear", "nearest", "bicubic", "label", "spline"],
    ["zeros", "border", "reflection", "circular", "mirror"],
)


def listed(tensor: Tensor) -> Any:
    """tolist(), which older versions of torch refuse under torch.func."""
    try:
        return tensor.tolist()
    except RuntimeError:
        return [listed(row) for row in tensor] if tensor.dim() else tensor.item()


def pixels_of(grid: Tensor, input: Tensor, corners: bool) -> Tensor:
    """(N, rank, ...)"""
    extents = grid.new_tensor(input.shape[2:][::-1])
    return ((grid + 1) * ((extents - 1) / 2) if corners else ((grid + 1) * extents - 1) / 2).movedim(-1, 1)


def _by_taps(input: Tensor, grid: Tensor, options: tuple[str, str, bool]) -> Tensor:
    mode, padding, corners = options
    padding = "mirror" if padding == "reflection" and corners else padding
    return read_taps(input, pixels_of(grid, input, corners), mode, padding, input.new_zeros(()))


class _GridSample(torch.autograd.Function):
    """PyTorch's kernels give the values, and a gradient that is not differentiated again."""

    generate_vmap_rule = True

    @staticmethod
    def forward(input: Tensor, grid: Tensor, options: tuple[str, str, bool]) -> Tensor:
        return functional.grid_sample(input, grid, *options)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.save_for_forward(*inputs[:2])
        ctx.options = inputs[2]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        if torch.is_grad_enabled():
            return *torch.func.vjp(functools.partial(_by_taps, options=ctx.options), *ctx.saved_tensors)[1](grad), None
        (mode, padding, corners), kernel = (
            ctx.options,
            getattr(torch.ops.aten, f"grid_sampler_{grad.dim() - 2}d_backward"),
        )
        options = MODES.index(mode), PADDINGS.index(padding), corners, [ctx.needs_input_grad[0], True]
        return *kernel(grad, *ctx.saved_tensors, *options), None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        samples, pull_back, *_ = torch.func.vjp(functools.partial(_by_taps, options=ctx.options), *ctx.saved_tensors)
        return torch.func.vjp(pull_back, samples)[1](tangents[:2])[0]


def sample_grid(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding: str = "zeros", corners: bool = False
) -> Tensor:
    """For PyTorch's own modes and paddings."""
    if TORCH_VERSION >= (2, 16) and not input.is_mps:
        return functional.grid_sample(input, grid, mode, padding, corners)
    if input.is_mps or (mode == "bicubic" and input.dim() == 5):  # where it lacks volumes, paddings or a gradient
        return _by_taps(input, grid, (mode, padding, corners))
    return _GridSample.apply(input, grid, (mode, padding, corners))
