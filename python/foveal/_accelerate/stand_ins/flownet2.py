"""The three extensions of FlowNet2, which many video models have copied. They fill tensors of their caller's."""

import torch
from torch import Tensor
from torch.nn import functional

from foveal._accelerate.adapters._boxes import widened
from foveal._accelerate.stand_in import StandIn, kernels, write_into
from foveal._ops._sampling import BILINEAR, BORDER, NEAREST

_CORRELATION, _RESAMPLE, _NORM = (
    StandIn(f"{name}_cuda", library="flownet2") for name in ("correlation", "resample2d", "channelnorm")
)


def _correlate(
    first: Tensor, second: Tensor, padding: int, kernel: int, reach: int, stride: int, step: int, _: int
) -> Tensor:
    """The mean over the channels and a kernel. The first kernel is centred `reach` into the padded picture."""
    volume = kernels.correlation(first, second, reach // step, None, step).flatten(1, 2) / first.size(1)
    half = (kernel - 1) // 2
    volume = functional.pad(volume, [padding - reach + half, padding - reach - half] * 2)
    return functional.avg_pool2d(volume, kernel, stride) if kernel > 1 else volume[..., ::stride, ::stride]


@_CORRELATION.serves("correlation", "forward")
def correlation_forward(
    first: Tensor, second: Tensor, _scratch: Tensor, _more: Tensor, output: Tensor, *sizes: int
) -> int:
    volume = _correlate(first, second, *sizes)
    output.resize_(volume.shape).copy_(volume)
    return 1


@_CORRELATION.serves("correlation", "backward")
def correlation_backward(
    first: Tensor,
    second: Tensor,
    _scratch: Tensor,
    _more: Tensor,
    grad: Tensor,
    for_first: Tensor,
    for_second: Tensor,
    *sizes: int,
) -> int:
    with torch.enable_grad():
        maps = first.detach().requires_grad_(), second.detach().requires_grad_()
        volume = _correlate(*maps, *sizes)
    write_into(
        [for_first.resize_(first.shape), for_second.resize_(second.shape)], torch.autograd.grad(volume, maps, grad)
    )
    return 1


def _require_one_pixel(kernel: int) -> None:
    if kernel != 1:  # with which the original reads beyond the picture
        raise _RESAMPLE.lack("a kernel_size other than 1")


@_RESAMPLE.serves("flow_warp", "forward")
def resample_forward(input: Tensor, flow: Tensor, output: Tensor, kernel: int = 1, bilinear: bool = True) -> int:
    _require_one_pixel(kernel)
    output.copy_(
        kernels.flow_warp(input, flow if bilinear else (flow + 0.5).floor(), BILINEAR if bilinear else NEAREST, BORDER)
    )
    return 1


@_RESAMPLE.serves("flow_warp", "backward")
def resample_backward(
    input: Tensor,
    flow: Tensor,
    grad: Tensor,
    for_input: Tensor,
    for_flow: Tensor,
    kernel: int = 1,
    _bilinear: bool = True,
) -> int:
    """The original's is that of bilinear sampling in either mode, with a slope on the first pixel too."""
    _require_one_pixel(kernel)
    padded = functional.pad(input, [1, 0, 1, 0], "replicate")
    for_input.copy_(kernels.flow_warp_backward(grad, input, flow, BILINEAR, BORDER, [True, False])[0])
    for_flow.copy_(kernels.flow_warp_backward(grad, padded, widened(flow) + 1, BILINEAR, BORDER, [False, True])[1])
    return 1


@_NORM.serves("channel_norm", "forward")
def norm_forward(input: Tensor, output: Tensor, _degree: int) -> int:
    """The original ignores the degree."""
    output.copy_(widened(input).square().sum(1, keepdim=True).sqrt())
    return 1


@_NORM.serves("channel_norm", "backward")
def norm_backward(input: Tensor, output: Tensor, grad: Tensor, result: Tensor, _degree: int) -> int:
    result.copy_(widened(grad) * input / (widened(output) + 1e-9))
    return 1


PATCHES = [_CORRELATION, _RESAMPLE, _NORM]
