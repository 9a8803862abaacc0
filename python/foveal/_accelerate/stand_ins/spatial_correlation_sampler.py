"""The whole package, which cannot be installed without compiling, and the compiled part of one that was."""

import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from types import ModuleType, SimpleNamespace

import torch
from torch import Tensor

from foveal._accelerate.stand_in import StandIn
from foveal._accelerate.stand_ins._shared.correlation import correlate, correlate_back
from foveal._arguments import pair

_NAME = "spatial_correlation_sampler"
_PACKAGE, _BACKEND = StandIn(_NAME), StandIn(f"{_NAME}_backend", library=_NAME)
_Size = int | Sequence[int]


@_PACKAGE.serves("correlation")
def spatial_correlation_sample(
    input1: Tensor,
    input2: Tensor,
    kernel_size: _Size = 1,
    patch_size: _Size = 1,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    dilation_patch: _Size = 1,
) -> Tensor:
    sizes = {"kernel_size": kernel_size, "patch_size": patch_size, "padding": padding, "dilation": dilation}
    sizes |= {"dilation_patch": dilation_patch, "stride": stride}
    return correlate(input1, input2, *(pair("spatial_correlation_sample", *own) for own in sizes.items()))


_sample = _PACKAGE.members["spatial_correlation_sample"]


class SpatialCorrelationSampler(torch.nn.Module):
    __module__ = f"{_NAME}.{_NAME}"  # so that a pickle opens with the original too, and the original's with this

    def __init__(
        self,
        kernel_size: _Size = 1,
        patch_size: _Size = 1,
        stride: _Size = 1,
        padding: _Size = 0,
        dilation: _Size = 1,
        dilation_patch: _Size = 1,
    ) -> None:
        super().__init__()
        self.kernel_size, self.patch_size, self.stride = kernel_size, patch_size, stride
        self.padding, self.dilation, self.dilation_patch = padding, dilation, dilation_patch

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        sizes = self.kernel_size, self.patch_size, self.stride, self.padding, self.dilation, self.dilation_patch
        return _sample(input1, input2, *sizes)


@_PACKAGE.prepares
def _as_package(package: ModuleType) -> None:
    """Its one inner module has its name and its contents, so the package serves as both."""
    del package.__getattr__
    vars(package).update(
        {_NAME: package},
        __path__=[],
        SpatialCorrelationSampler=SpatialCorrelationSampler,
        SpatialCorrelationSamplerFunction=SimpleNamespace(apply=_sample),
    )
    if not PathFinder.find_spec(f"{_NAME}.{_NAME}", getattr(sys.modules.get(_NAME), "__path__", [])):
        sys.modules[f"{_NAME}.{_NAME}"] = package


def _in_pairs(sizes: tuple[int, ...]) -> list[tuple[int, ...]]:
    return [sizes[first : first + 2] for first in range(0, 12, 2)]


@_BACKEND.serves("correlation")
def forward(input1: Tensor, input2: Tensor, *sizes: int) -> Tensor:
    return correlate(input1, input2, *_in_pairs(sizes))


@_BACKEND.serves("correlation")
def backward(input1: Tensor, input2: Tensor, grad: Tensor, *sizes: int) -> list[Tensor]:
    return correlate_back(grad, input1, input2, *_in_pairs(sizes))


PATCHES = [_PACKAGE, _BACKEND]
