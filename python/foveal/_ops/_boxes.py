"""Shared by the region operators, which read a feature map through boxes."""

from typing import Any

import torch
from torch import Tensor, nn

from foveal._arguments import _size_2_t, join_boxes
from foveal._front import constructor
from foveal._rules import BatchedCall
from foveal._trees import tree_map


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


def _fold_boxes(call: BatchedCall, is_input_batched: bool) -> None:
    """Folds the vmap dimension into the boxes.

    If the input is batched too, image n of vmap entry b becomes image n * vmap_size + b. In this order, a batch index
    that is out of range stays out of range.
    """
    rois = call.batch_first("rois")
    if is_input_batched:
        rois = rois.to(torch.promote_types(rois.dtype, torch.float32))
        entry = torch.arange(call.vmap_size, device=rois.device).view(-1, 1, 1)
        image = (rois[..., :1] + torch.ops.foveal._batch_index_tolerance()).floor()
        rois = torch.cat([image * call.vmap_size + entry, rois[..., 1:]], dim=-1)
    call.args["rois"] = rois.flatten(0, 1)
    call.fold("grad")
    call.fold("argmax")
    call.fold("directions", axis=1)


def vmap_gather(call: BatchedCall) -> Any:
    """For operators with one result for each box."""
    maps = "features" if "features" in call.args else "input"
    if call.is_batched(maps):
        call.args[maps] = tree_map(lambda x: x.transpose(0, 1).flatten(0, 1), call.batch_first(maps))
    _fold_boxes(call, is_input_batched=call.is_batched(maps))
    return tree_map(call.unfold, call.run())


def vmap_scatter(call: BatchedCall) -> Any:
    """For backward operators that return the features' gradient."""
    call.args["batch_size"] *= call.vmap_size
    _fold_boxes(call, is_input_batched=True)
    return tree_map(
        lambda x: x.unflatten(0, (x.size(0) // max(call.vmap_size, 1), call.vmap_size)).transpose(0, 1), call.run()
    )
