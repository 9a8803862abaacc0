"""The extension of DCNv2, which CenterNet, CenterTrack and FairMOT use."""

from typing import Any

import torch
from torch import Tensor

from foveal._accelerate.stand_in import StandIn
from foveal._accelerate.stand_ins._shared import convolution

_EXTENSION = StandIn("_ext", library="DCNv2", importer="dcn_v2")


def _window(sizes: tuple[int, ...]) -> list[Any]:
    """From the kernel's size, the stride, the padding and the dilation, each with y first, and the offset groups."""
    return [*sizes[2:8], 1, sizes[8], True]


@_EXTENSION.serves("deform_conv2d")
def dcn_v2_forward(input: Tensor, weight: Tensor, bias: Tensor, offset: Tensor, mask: Tensor, *sizes: int) -> Tensor:
    extents = [
        (input.size(2 + i) + 2 * sizes[4 + i] - sizes[6 + i] * (sizes[i] - 1) - 1) // sizes[2 + i] + 1 for i in range(2)
    ]
    output = input.new_empty(input.size(0), weight.size(0), *extents)
    convolution.convolve([input, weight, offset, mask, bias], _window(sizes), output)
    return output


@_EXTENSION.serves("deform_conv2d")
def dcn_v2_backward(
    input: Tensor, weight: Tensor, bias: Tensor, offset: Tensor, mask: Tensor, grad: Tensor, *sizes: int
) -> list[Tensor]:
    results = [torch.empty_like(own) for own in (input, weight, offset, mask, bias)]
    convolution.convolve_back(grad, [input, weight, offset, mask], _window(sizes), results)
    return [results[i] for i in (0, 2, 3, 1, 4)]


PATCHES = [_EXTENSION]
