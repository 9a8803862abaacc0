"""Shared by the region operators, which read a feature map through boxes."""

from torch import Tensor, nn

from foveal._arguments import _size_2_t, join_boxes
from foveal._front import constructor


def as_rois(operator: str, boxes: Tensor | list[Tensor], input: Tensor, width: int = 4) -> Tensor:
    """Returns (K, 1 + width) rois, from either that tensor or a list with the boxes of each image."""
    if isinstance(boxes, (list, tuple)):
        return join_boxes(operator, boxes, input, width)
    return boxes


class RegionModule(nn.Module):
    @constructor
    def __init__(self, output_size: _size_2_t, spatial_scale: float) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale

    def extra_repr(self) -> str:
        names = ("output_size", "spatial_scale", "sampling_ratio", "aligned")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names if hasattr(self, name))
