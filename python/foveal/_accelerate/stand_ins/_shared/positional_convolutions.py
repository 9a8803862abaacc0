"""The deformable convolutions of maskrcnn-benchmark and detectron2, which take all their arguments by position."""

from typing import Any

from torch import Tensor

from foveal._accelerate.stand_in import StandIn
from foveal._accelerate.stand_ins._shared import convolution


def _window(numbers: tuple[int, ...]) -> list[Any]:
    """From the kernel's size, the stride, the padding and the dilation, each with x first, and the two groups."""
    return [*(numbers[i ^ 1] for i in range(2, 8)), *numbers[8:10], False]


def deform_conv_forward(input: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *others: Any) -> None:
    convolution.convolve([input, weight, offset, None, None], _window(others[2:]), output)


def deform_conv_backward_input(
    input: Tensor, offset: Tensor, grad: Tensor, for_input: Tensor, for_offset: Tensor, weight: Tensor, *others: Any
) -> None:
    results = [for_input, None, for_offset, None, None]
    convolution.convolve_back(grad, [input, weight, offset, None], _window(others[1:]), results)


def deform_conv_backward_filter(input: Tensor, offset: Tensor, grad: Tensor, for_weight: Tensor, *others: Any) -> None:
    convolution.find_weight_gradient(grad, input, offset, _window(others[2:]), others[12], for_weight)


def modulated_deform_conv_forward(*arguments: Any) -> None:
    """After the tensors come the kernel's size, a window with y first, and whether there is a bias."""
    convolution.convolve_modulated(arguments[:8], [*arguments[10:18], True], arguments[18])


def modulated_deform_conv_backward(*arguments: Any) -> None:
    convolution.convolve_modulated_back(arguments[:13], [*arguments[15:23], True], arguments[23])


def with_convolutions(stand_in: StandIn, for_the_weight: str) -> None:
    """They differ in the name of the function that finds the weight's gradient."""
    for function in (
        deform_conv_forward,
        deform_conv_backward_input,
        modulated_deform_conv_forward,
        modulated_deform_conv_backward,
    ):
        stand_in.serves("deform_conv2d")(function)
    stand_in.serves("deform_conv2d", for_the_weight)(deform_conv_backward_filter)
