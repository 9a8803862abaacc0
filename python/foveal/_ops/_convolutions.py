"""Shared by deform_conv2d and deform_conv3d."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from foveal._arguments import _size_2_t
from foveal._front import ArgumentError
from foveal._rules import BatchedCall


def _count_groups(input: Tensor, offset: Tensor, weight: Tensor) -> tuple[int, int]:
    """Infers (groups, offset_groups) from the shapes. Invalid shapes are left for the operator to report.

    Do not rename: pickled fx graph modules call it.
    """
    rank = input.dim() - 2
    if rank < 2 or offset.dim() != input.dim() or weight.dim() != input.dim():
        return 1, 1
    planes = rank
    for axis in range(rank):
        planes *= int(weight.size(2 + axis))
    groups = int(input.size(1)) // max(int(weight.size(1)), 1)
    return max(groups, 1), max(int(offset.size(1)) // max(planes, 1), 1)


def is_same_padding(operator: str, padding: str) -> bool:
    if padding not in ("same", "valid"):
        raise ArgumentError(f"{operator}: padding must be numbers, 'same' or 'valid', but is '{padding}'")
    return padding == "same"


class ConvolutionModule(nn.Module):
    """Holds the weight and the bias, initialised as in PyTorch's convolutions."""

    def __init__(
        self,
        to_tuple: Callable[[str, str, _size_2_t], Any],
        in_channels: int,
        out_channels: int,
        kernel_size: _size_2_t,
        stride: _size_2_t,
        padding: _size_2_t | str,
        dilation: _size_2_t,
        groups: int,
        bias: bool,
    ) -> None:
        """`to_tuple` is `pair` or `triple`."""
        super().__init__()
        name = type(self).__name__
        for argument, channels in (("in_channels", in_channels), ("out_channels", out_channels)):
            if channels < 0:
                raise ArgumentError(f"{name}: {argument} must be at least 0, but is {channels}")
        if groups < 1 or in_channels % groups != 0 or out_channels % groups != 0:
            raise ArgumentError(
                f"{name}: groups must divide in_channels ({in_channels}) and out_channels ({out_channels}), "
                f"but is {groups}"
            )
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = to_tuple(name, "kernel_size", kernel_size)
        if min(self.kernel_size) < 1:
            raise ArgumentError(f"{name}: kernel_size must be at least 1, but is {kernel_size}")
        self.stride = to_tuple(name, "stride", stride)
        if isinstance(padding, str) and is_same_padding(name, padding) and set(self.stride) != {1}:
            raise ArgumentError(f"{name}: stride must be 1 with padding='same', but is {stride}")
        self.padding = padding if isinstance(padding, str) else to_tuple(name, "padding", padding)
        self.dilation = to_tuple(name, "dilation", dilation)
        self.groups = groups
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels // groups, *self.kernel_size))
        self.bias: nn.Parameter | None
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(max(math.prod(self.weight.shape[1:]), 1))
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        rank = len(self.kernel_size)
        options = [
            ("padding", self.padding, (0,) * rank),
            ("dilation", self.dilation, (1,) * rank),
            ("groups", self.groups, 1),
            ("bias", self.bias is not None, True),
        ]
        unusual = "".join(f", {name}={value}" for name, value, default in options if value != default)
        return f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}{unusual}"


def vmap_as_groups(call: BatchedCall) -> Any:
    """Folds the vmap dimension into the groups, so that each entry can have its own weight and weight gradient."""
    if not call.args["use_mask"]:
        call.args["mask"] = None
    axes = {"input": 1, "weight": 0, "offset": 1, "mask": 1, "bias": 0}
    for name, axis in (axes | {"grad": 1, "directions": 2}).items():
        call.fold(name, axis)
    call.args["groups"] *= call.vmap_size
    call.args["offset_groups"] *= call.vmap_size
    return tuple(map(call.unfold, call.run(), axes.values())) if "grad" in call.args else call.unfold(call.run(), 1)
