"""Batching rules for torch.vmap. Each folds the mapped axis into one that the operator has, and calls it once.

They are in Python because the headers for writing them in C++ are not shipped whole with torch.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map


class _MappedCall:
    """The arguments of one call under vmap, by their names in the schema."""

    def __init__(self, operator: Any, size: int, dims: tuple[Any, ...], arguments: tuple[Any, ...]) -> None:
        formals = operator._schema.arguments
        names = [formal.name for formal in formals]
        self.operator = operator
        self.size = size
        self.values = {formal.name: formal.default_value for formal in formals} | dict(
            zip(names, arguments, strict=False)
        )
        self.dims = dict(zip(names, dims, strict=False))

    def is_mapped(self, name: str) -> bool:
        return any(dim is not None for dim in tree_leaves(self.dims.get(name)))

    def leading(self, name: str) -> Any:
        """The argument, a tensor or a list, with the mapped axis first. A tensor that is not mapped is expanded."""

        def move(tensor: Tensor, dim: int | None) -> Tensor:
            return tensor.expand(self.size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)

        return tree_map(move, self.values[name], self.dims[name])

    def fold(self, name: str, axis: int = 0) -> None:
        """Merges the mapped axis into `axis`, as its outer part. Absent arguments are passed over."""
        if self.values.get(name) is not None:
            self.values[name] = self.leading(name).movedim(0, axis).flatten(axis, axis + 1)

    def unfold(self, result: Tensor | None, axis: int = 0) -> Tensor | None:
        if result is None:
            return None
        return result.unflatten(axis, (self.size, result.size(axis) // max(self.size, 1))).movedim(axis, 0)

    def run(self) -> Any:
        return self.operator(*self.values.values())


def _fold_boxes(call: _MappedCall, owns_images: bool) -> None:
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


def _read_regions(call: _MappedCall) -> Any:
    """For operators that give something for each box."""
    maps = "features" if "features" in call.values else "input"
    if call.is_mapped(maps):
        call.values[maps] = tree_map(lambda x: x.transpose(0, 1).flatten(0, 1), call.leading(maps))
    _fold_boxes(call, owns_images=call.is_mapped(maps))
    return tree_map(call.unfold, call.run())


def _write_regions(call: _MappedCall) -> Any:
    """For operators that give gradients for the maps."""
    call.values["batch_size"] *= call.size
    _fold_boxes(call, owns_images=True)
    return tree_map(lambda x: x.unflatten(0, (x.size(0) // max(call.size, 1), call.size)).transpose(0, 1), call.run())


def _sample_grids(call: _MappedCall) -> Any:
    # A shared input is read at more points, and is not repeated. Its gradient, though, is one for each entry.
    if not call.is_mapped("input") and not call.values.get("output_mask", [False])[0]:
        for name, axis in (("grid", 1), ("grad", 2), ("directions", 2)):
            call.fold(name, axis)
        return (None, call.unfold(call.run()[1], 1)) if "grad" in call.values else call.unfold(call.run(), 2)
    for name, axis in (("input", 0), ("grid", 0), ("grad", 0), ("directions", 1)):
        call.fold(name, axis)
    return tree_map(call.unfold, call.run())


def _convolve(call: _MappedCall) -> Any:
    """Each entry becomes groups of its own, so it may have its own weights and gets its own gradient for them."""
    if not call.values["use_mask"]:
        call.values["mask"] = None
    axes = {"input": 1, "weight": 0, "offset": 1, "mask": 1, "bias": 0}
    for name, axis in (axes | {"grad": 1, "directions": 2}).items():
        call.fold(name, axis)
    call.values["groups"] *= call.size
    call.values["offset_groups"] *= call.size
    return tuple(map(call.unfold, call.run(), axes.values())) if "grad" in call.values else call.unfold(call.run(), 1)


def _attend(call: _MappedCall) -> Any:
    if call.is_mapped("spatial_shapes") or call.is_mapped("level_start_index"):
        raise RuntimeError("deform_attn: vmap cannot map over spatial_shapes or level_start_index")
    for name in ("grad", "value", "sampling_locations", "attention_weights"):
        call.fold(name)
    call.fold("directions", axis=1)
    return tree_map(call.unfold, call.run())


_RULES: dict[str, Callable[[_MappedCall], Any]] = {
    "deform_attn": _attend,
    "deform_attn_backward": _attend,
    "deform_conv2d": _convolve,
    "deform_conv2d_backward": _convolve,
    "grid_sample": _sample_grids,
    "grid_sample_backward": _sample_grids,
    "multi_scale_roi_align": _read_regions,
    "multi_scale_roi_align_backward": _write_regions,
    "multi_scale_roi_align_backward_rois": _read_regions,
    "ps_roi_align": _read_regions,
    "ps_roi_align_backward": _write_regions,
    "ps_roi_align_backward_rois": _read_regions,
    "ps_roi_pool": _read_regions,
    "ps_roi_pool_backward": _write_regions,
    "roi_align": _read_regions,
    "roi_align_backward": _write_regions,
    "roi_align_backward_rois": _read_regions,
    "roi_pool": _read_regions,
    "roi_pool_at": _read_regions,
    "roi_pool_backward": _write_regions,
    "roi_pool_values": _read_regions,
}


def _register(name: str, rule: Callable[[_MappedCall], Any]) -> None:
    operator = getattr(torch.ops.foveal, name).default

    def batched(info: Any, dims: tuple[Any, ...], *arguments: Any) -> tuple[Any, Any]:
        results = rule(_MappedCall(operator, info.batch_size, dims, arguments))
        return results, tree_map(lambda result: None if result is None else 0, results)

    torch.library.register_vmap(operator, batched)


def register() -> None:
    for name, rule in _RULES.items():
        _register(name, rule)
