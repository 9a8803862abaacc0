"""Batching rules for torch.vmap. Each folds the mapped axis into one that the operator has, and calls it once.

They are in Python because the headers for writing them in C++ are not shipped whole with torch.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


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
        return self.dims.get(name) is not None

    def leading(self, name: str) -> Tensor:
        """The argument with the mapped axis first. One that is not mapped is expanded."""
        tensor: Tensor = self.values[name]
        return tensor.movedim(self.dims[name], 0) if self.is_mapped(name) else tensor.expand(self.size, *tensor.shape)

    def fold(self, name: str, axis: int = 0) -> None:
        """Merges the mapped axis into `axis`, as its outer part. Absent arguments are passed over."""
        if self.values.get(name) is not None:
            self.values[name] = self.leading(name).movedim(0, axis).flatten(axis, axis + 1)

    def unfold(self, result: Tensor, axis: int = 0) -> Tensor:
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
    call.fold("directions", axis=1)


def _read_regions(call: _MappedCall) -> Tensor:
    """For operators that give something for each box."""
    if call.is_mapped("input"):
        call.values["input"] = call.leading("input").transpose(0, 1).flatten(0, 1)
    _fold_boxes(call, owns_images=call.is_mapped("input"))
    return call.unfold(call.run())


def _write_regions(call: _MappedCall) -> Tensor:
    """For operators that give a gradient for the maps."""
    images = call.values["batch_size"]
    call.values["batch_size"] = images * call.size
    _fold_boxes(call, owns_images=True)
    maps: Tensor = call.run()
    return maps.unflatten(0, (images, call.size)).transpose(0, 1)


_RULES: dict[str, Callable[[_MappedCall], Any]] = {
    "roi_align": _read_regions,
    "roi_align_backward": _write_regions,
    "roi_align_backward_rois": _read_regions,
}


def _register(name: str, rule: Callable[[_MappedCall], Any]) -> None:
    operator = getattr(torch.ops.foveal, name).default

    def batched(info: Any, dims: tuple[Any, ...], *arguments: Any) -> tuple[Any, Any]:
        results = rule(_MappedCall(operator, info.batch_size, dims, arguments))
        return results, torch.utils._pytree.tree_map(lambda result: None if result is None else 0, results)

    torch.library.register_vmap(operator, batched)


def register() -> None:
    for name, rule in _RULES.items():
        _register(name, rule)
