"""What the deformable convolutions of both ranks have in common."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from foveal._onnx.graph import Graph, Value
from foveal._vmap import MappedCall


def _count_groups(input: Tensor, offset: Tensor, weight: Tensor) -> tuple[int, int]:
    """(groups, offset groups). Where the shapes allow none, the operator says which is wrong.

    Pickled graph modules call it by this name.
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
        raise ValueError(f"{operator}: padding must be numbers, 'same' or 'valid', but is '{padding}'")
    return padding == "same"


class ConvolutionModule(nn.Module):
    """A weight and a bias, which are initialised as those of PyTorch's convolutions."""

    def __init__(self, name: str, sizes: Any, in_channels: int, out_channels: int, *options: Any) -> None:
        """`sizes` is `pair` or `triple`."""
        super().__init__()
        kernel_size, stride, padding, dilation, groups, bias = options
        if groups < 1 or in_channels % groups != 0 or out_channels % groups != 0:
            raise ValueError(
                f"{name}: groups must divide in_channels ({in_channels}) and out_channels ({out_channels}), "
                f"but is {groups}"
            )
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = sizes(name, "kernel_size", kernel_size)
        self.stride = sizes(name, "stride", stride)
        if isinstance(padding, str) and is_same_padding(name, padding) and set(self.stride) != {1}:
            raise ValueError(f"{name}: stride must be 1 with padding='same', but is {stride}")
        self.padding = padding if isinstance(padding, str) else sizes(name, "padding", padding)
        self.dilation = sizes(name, "dilation", dilation)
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


def convolve_each_entry(call: MappedCall) -> Any:
    """Each entry becomes groups of its own, so it may have its own weights and gets its own gradient for them."""
    if not call.values["use_mask"]:
        call.values["mask"] = None
    axes = {"input": 1, "weight": 0, "offset": 1, "mask": 1, "bias": 0}
    for name, axis in (axes | {"grad": 1, "directions": 2}).items():
        call.fold(name, axis)
    call.values["groups"] *= call.size
    call.values["offset_groups"] *= call.size
    return tuple(map(call.unfold, call.run(), axes.values())) if "grad" in call.values else call.unfold(call.run(), 1)


def fixed_window(g: Graph, weight: Value) -> list[int]:
    sizes = g.sizes(weight)[2:]
    if None in sizes:
        raise g.refuse("the kernel's size must be fixed, but is dynamic")
    return [size or 0 for size in sizes]


def same_pads(g: Graph, weight: Value, dilation: list[int]) -> list[int]:
    """Those before each axis, then those after."""
    totals = [step * (size - 1) for step, size in zip(dilation, fixed_window(g, weight), strict=True)]
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]
