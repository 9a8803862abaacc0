"""RAFT's lookup in torchvision, without the volume of all pairs of pixels."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from foveal._adapters._matrices import require_no_autocast
from foveal._routing import Function, require


class _Pyramid(list[Tensor]):
    """The features, in the place of torchvision's list of volumes. It turns into that list if anyone reads it, as
    torchvision's own lookup does after undo()."""

    def __init__(self, block: Any, first: Tensor, second: Tensor) -> None:
        super().__init__([first.new_zeros(())])  # from which TorchScript learns the type
        self.block, self.first, self.levels = copy.copy(block), first, [second]
        self.block.corr_pyramid = []
        for _ in range(block.num_levels - 1):
            self.levels.append(torch.nn.functional.avg_pool2d(self.levels[-1], 2))

    def volumes(self) -> list[Tensor]:
        if not self.block.corr_pyramid:
            _BUILD.original(self.block, self.first, self.levels[0])
        return self.block.corr_pyramid

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.volumes())

    def __getitem__(self, index: Any) -> Any:
        return self.volumes()[index]

    def __len__(self) -> int:
        return len(self.levels)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return list, (self.volumes(),)


def _build_pyramid(self: Any, fmap1: Tensor, fmap2: Tensor) -> None:
    require_no_autocast()
    require(type(self).__module__ == _BUILD.module, "a subclass")
    require(fmap1.dtype in (torch.float32, torch.float64), "16-bit features")
    require(fmap1.shape == fmap2.shape and min(fmap1.shape[2:]) >= 2**self.num_levels, "unusual shapes")
    self.corr_pyramid = _Pyramid(self, fmap1, fmap2)


def _index_pyramid(self: Any, centroids_coords: Tensor) -> Tensor:
    pyramid = self.corr_pyramid
    require(type(pyramid) is _Pyramid, "the whole volume was built")
    first = pyramid.first
    windows = [
        torch.ops.foveal.correlation(first, level, self.radius, centroids_coords / 2**octave, 1).transpose(1, 2)
        for octave, level in enumerate(pyramid.levels)
    ]
    root = float(torch.tensor(first.size(1), device="cpu").sqrt())  # in float32, as torchvision's is
    return torch.stack(windows, 1).flatten(1, 3).div_(root)


_BUILD = Function("torchvision.models.optical_flow.raft", "CorrBlock.build_pyramid", "correlation", _build_pyramid)
PATCHES = [_BUILD, Function(_BUILD.module, "CorrBlock.index_pyramid", "correlation", _index_pyramid)]
