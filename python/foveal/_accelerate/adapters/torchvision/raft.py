"""RAFT's lookup in torchvision: without the volume of all pairs of pixels, or in ONNX with cheaper grids."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from foveal._accelerate.adapters._guards import is_tracked, require_unambiguous_derivatives
from foveal._accelerate.patches import Function, require
from foveal._tracing import integers

# A volume's products are differentiated once, and a lookup's in each of a dozen updates. So in training, the volume
# wins on maps with fewer pixels than this.
_LEAST_PIXELS = 1800


def _peak_bytes(_block: Any, fmap1: Tensor, *_: Tensor) -> int:
    """torchvision holds the volume twice as it scales it."""
    return 2 * len(fmap1) * fmap1.shape[2:].numel() ** 2 * fmap1.element_size()


class _Unbuilt(Tensor):
    """What torch's functions find in a _Pyramid, whose methods they bypass. TorchScript learns the type from it."""

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        for argument in (*arguments, *(keywords or {}).values()):
            if isinstance(argument, _Pyramid):
                argument.build()
        with torch._C.DisableTorchFunctionSubclass():
            return function(*arguments, **(keywords or {}))


class _Pyramid(list[Tensor]):
    """The features, in the place of torchvision's list of volumes. It turns into that list for good as soon as anyone
    reads or changes it, as torchvision's own lookup does after undo()."""

    def __init__(self, block: Any, first: Tensor, second: Tensor) -> None:
        super().__init__([torch.zeros((), device="cpu").as_subclass(_Unbuilt)])
        self.block, self.dtype, self.is_built = copy.copy(block), first.dtype, False
        self.block.corr_pyramid = []
        device, self.peak_bytes = first.device.type, _peak_bytes(block, first)
        self.autocast = device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)
        # Copies, because the volumes would not follow a later change to the features.
        wide = torch.promote_types(first.dtype, torch.float32)
        self.maps = [x.to(wide, memory_format=torch.channels_last, copy=True) for x in (first, second)]
        for _ in range(block.num_levels - 1):
            self.maps.append(torch.nn.functional.avg_pool2d(self.maps[-1], 2))

    def build(self) -> None:
        if self.is_built:
            return
        with torch.set_grad_enabled(any(x.requires_grad for x in self.maps)), torch.autocast(*self.autocast):
            _BUILD.original(self.block, *(x.to(self.dtype).contiguous() for x in self.maps[:2]))
        list.__setitem__(self, slice(None), self.block.corr_pyramid)
        self.block, self.maps, self.is_built = None, [], True

    def __radd__(self, other: list[Tensor]) -> list[Tensor]:
        return [*other, *self]

    def __len__(self) -> int:
        return super().__len__() if self.is_built else len(self.maps) - 1

    def __reduce_ex__(self, protocol: Any) -> Any:
        return list, ([*self],)


def _after_building(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(self: _Pyramid, *arguments: Any, **keywords: Any) -> Any:
        self.build()
        return method(self, *arguments, **keywords)

    return call


for _name in vars(list).keys() - vars(_Pyramid).keys() - vars(object).keys() - {"__class_getitem__"}:
    setattr(_Pyramid, _name, _after_building(getattr(list, _name)))


def _build_pyramid(self: Any, fmap1: Tensor, fmap2: Tensor) -> None:
    require(type(self).__module__ == _BUILD.module, "a subclass")
    is_wide = fmap1.dtype in (torch.float32, torch.float64)
    require(is_wide or (fmap1.is_floating_point() and torch.is_autocast_enabled(fmap1.device.type)), "16-bit features")
    require(fmap1.dtype == fmap2.dtype, "tensors of several types")
    require(fmap1.dim() == 4 and fmap1.shape == fmap2.shape, "unusual shapes")
    require(min(fmap1.shape[2:]) >= 2**self.num_levels, "unusual shapes")
    is_large = fmap1.size(2) * fmap1.size(3) >= _LEAST_PIXELS
    require(
        is_large or not (is_tracked(fmap1) or is_tracked(fmap2)), "training on a small map, where the volume is faster"
    )
    self.corr_pyramid = _Pyramid(self, fmap1, fmap2)


def _index_pyramid(self: Any, centroids_coords: Tensor) -> Tensor:
    pyramid = self.corr_pyramid
    require(type(pyramid) is _Pyramid and not pyramid.is_built, "the whole volume was built")
    first, *levels = pyramid.maps
    require(self.out_channels == len(levels) * (2 * self.radius + 1) ** 2, "unusual shapes")
    require_unambiguous_derivatives(centroids_coords)
    centres = centroids_coords.to(first.dtype)
    windows = [
        torch.ops.foveal.correlation(first, level, self.radius, centres / 2**octave, 1).transpose(1, 2)
        for octave, level in enumerate(levels)
    ]
    root = float(torch.tensor(first.size(1), device="cpu").sqrt())  # in float32, as torchvision's is
    return torch.stack(windows, 1).flatten(1, 3).div(root)


def _index_volumes(self: Any, centroids_coords: Tensor) -> Tensor:
    """The lookup for ONNX, where the volumes stay. onnxruntime broadcasts slowly over a short last axis, such as a
    grid's (x, y). So this computes each window's grid as one row, in two steps."""
    volumes, side = self.corr_pyramid, 2 * self.radius + 1
    require(type(volumes) is list and self.out_channels == len(volumes) * side**2, "unusual shapes")
    require(volumes[-1].size(2) > 1, "unusual shapes")  # torchvision does not scale the y of a single row
    steps = range(-self.radius, self.radius + 1)
    window = torch.tensor([step for x in steps for y in steps for step in (x, y)]).to(centroids_coords)
    images, _, rows, columns = centroids_coords.shape
    centres = centroids_coords.permute(0, 2, 3, 1).reshape(-1, 2).repeat(1, side**2)
    windows = []
    for octave, volume in enumerate(volumes):
        extents = integers([volume.size(3), volume.size(2)], volume.device).to(window.dtype)
        pixel = (2 / (extents - 1)).repeat(side**2)
        grid = (centres * (pixel / 2**octave) + (window * pixel - 1)).view(-1, side, side, 2)
        samples = torch.nn.functional.grid_sample(volume, grid, align_corners=True)
        windows.append(samples.view(images, rows, columns, side**2))
    return torch.cat(windows, 3).permute(0, 3, 1, 2).contiguous()


_MODULE = "torchvision.models.optical_flow.raft"
_BUILD = Function(_MODULE, "CorrBlock.build_pyramid", "correlation", _build_pyramid, selects=_peak_bytes)
_INDEX = Function(
    _MODULE,
    "CorrBlock.index_pyramid",
    "correlation",
    _index_pyramid,
    selects=lambda block, _: getattr(block.corr_pyramid, "peak_bytes", 0),
    in_onnx=_index_volumes,
)
PATCHES = [_BUILD, _INDEX]
