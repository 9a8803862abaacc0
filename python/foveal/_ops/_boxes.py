"""What the operators that read a map through boxes have in common."""

from typing import Any

import torch
from torch import Tensor, nn

from foveal._arguments import _size_2_t, join_boxes
from foveal._onnx.graph import Graph, Value
from foveal._samples import random_boxes
from foveal._trees import tree_map
from foveal._vmap import MappedCall


def as_rois(operator: str, boxes: Tensor | list[Tensor], input: Tensor, width: int = 4) -> Tensor:
    if isinstance(boxes, (list, tuple)):
        return join_boxes(operator, boxes, input, width)
    return boxes


class RegionModule(nn.Module):
    def __init__(self, output_size: _size_2_t, spatial_scale: float) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale

    def extra_repr(self) -> str:
        names = ("output_size", "spatial_scale", "sampling_ratio", "aligned")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names if hasattr(self, name))


def _fold_boxes(call: MappedCall, owns_images: bool) -> None:
    """With `owns_images`, entry b of the map reads image n at n * size + b, so a bad index stays bad."""
    rois = call.leading("rois")
    if owns_images:
        rois = rois.to(torch.promote_types(rois.dtype, torch.float32))
        entry = torch.arange(call.size, device=rois.device).view(-1, 1, 1)
        image = (rois[..., :1] + 1e-3).floor()  # as Roi::image() reads it
        rois = torch.cat([image * call.size + entry, rois[..., 1:]], dim=-1)
    call.values["rois"] = rois.flatten(0, 1)
    call.fold("grad")
    call.fold("argmax")
    call.fold("directions", axis=1)


def read_regions(call: MappedCall) -> Any:
    """For operators that give something for each box."""
    maps = "features" if "features" in call.values else "input"
    if call.is_mapped(maps):
        call.values[maps] = tree_map(lambda x: x.transpose(0, 1).flatten(0, 1), call.leading(maps))
    _fold_boxes(call, owns_images=call.is_mapped(maps))
    return tree_map(call.unfold, call.run())


def write_regions(call: MappedCall) -> Any:
    """For operators that give gradients for the maps."""
    call.values["batch_size"] *= call.size
    _fold_boxes(call, owns_images=True)
    return tree_map(lambda x: x.unflatten(0, (x.size(0) // max(call.size, 1), call.size)).transpose(0, 1), call.run())


def widen(g: Graph, input: Value, rois: Value) -> tuple[Value, Value, torch.dtype]:
    dtype = g.compute_type(input)
    return g.cast(input, dtype), g.cast(rois, dtype), dtype


def images_of(g: Graph, rois: Value) -> Value:
    return g.cast(g.Gather(rois, 0, axis=1), torch.int64)


def align_node(
    g: Graph, maps: Value, corners: Value, images: Value, scale: float, size: tuple[int, int], ratio: int, aligned: bool
) -> Value:
    if aligned and ratio <= 0:  # An inverted box gives 0, as an empty one does. onnxruntime would fail on it.
        corners = g.Max(corners, g.columns(corners, [0, 1, 0, 1]))
    return g.RoiAlign(
        maps,
        corners,
        images,
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=size[0],
        output_width=size[1],
        sampling_ratio=max(ratio, 0),
        spatial_scale=float(scale),
    )


def map_and_boxes(scale: int, channels: int = 36) -> list[Tensor]:
    """For a sample call."""
    count, side = 12 * scale**2, 20 * scale
    return [
        torch.rand(2, channels * scale, side, side),
        torch.cat([torch.randint(2, (count, 1)), random_boxes(count, side)], 1),
    ]
