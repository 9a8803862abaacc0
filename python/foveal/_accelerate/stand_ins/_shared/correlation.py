"""The cost volume of spatial_correlation_sampler, which mmcv's is a copy of."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from foveal._accelerate.stand_in import kernels

_Pair = Sequence[int]


def correlate(
    first: Tensor,
    second: Tensor,
    kernel: _Pair,
    patch: _Pair,
    padding: _Pair,
    dilation: _Pair,
    spacing: _Pair,
    stride: _Pair,
) -> Tensor:
    """Returns (N, patch rows, patch columns, H', W'): the padded volume, summed over a kernel at each stride.

    An even patch has one more step after its centre than before it. `spacing` is the distance between its steps.
    """
    # foveal's window has one dilation. Where the axes differ, it takes their common divisor, and skips steps.
    common = math.gcd(*(own for own, size in zip(spacing, patch, strict=True) if size > 1)) or 1
    skips = [max(own // common, 1) for own in spacing]
    radii = [size // 2 * skip for size, skip in zip(patch, skips, strict=True)]
    dtype = torch.promote_types(first.dtype, second.dtype)  # which differ under autocast
    volume = kernels.correlation(first.to(dtype), second.to(dtype), radii[0], None, common, None, radii[1])
    if any(size % 2 == 0 or (size > 1 and skip > 1) for size, skip in zip(patch, skips, strict=True)):
        rows, columns = (slice(0 if size % 2 else skip, None, skip) for size, skip in zip(patch, skips, strict=True))
        volume = volume[:, rows, columns]
    if any(padding):
        volume = torch.nn.functional.pad(volume, [padding[1]] * 2 + [padding[0]] * 2)
    for axis in range(2):
        if kernel[axis] > 1 or stride[axis] > 1:
            span = (kernel[axis] - 1) * dilation[axis] + 1
            volume = volume.unfold(3 + axis, span, stride[axis])[..., :: dilation[axis]].sum(-1)
    return volume.contiguous()


def correlate_back(grad: Tensor, first: Tensor, second: Tensor, *options: _Pair) -> list[Tensor]:
    with torch.enable_grad():
        maps = first.detach().requires_grad_(), second.detach().requires_grad_()
        volume = correlate(*maps, *options)
    return list(torch.autograd.grad(volume, maps, grad))
