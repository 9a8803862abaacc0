"""Batching rules for torch.vmap. Each folds the mapped axis into one that the operator has, and calls it once.

They are in Python because the headers for writing them in C++ are not shipped whole with torch.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from foveal._library import is_loaded
from foveal._trees import tree_leaves, tree_map


class MappedCall:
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

    def broadcast(self, name: str, axis: int, size: int) -> None:
        """Expands an axis of one entry, which then folds like the others. Absent arguments are passed over."""
        if self.values.get(name) is not None:
            tensor = self.leading(name)
            self.values[name] = tensor.expand(*tensor.shape[: axis + 1], size, *tensor.shape[axis + 2 :])
            self.dims[name] = 0

    def unfold(self, result: Tensor | None, axis: int = 0) -> Tensor | None:
        if result is None:
            return None
        return result.unflatten(axis, (self.size, result.size(axis) // max(self.size, 1))).movedim(axis, 0)

    def run(self) -> Any:
        return self.operator(*self.values.values())


def register_vmap(rule: Callable[[MappedCall], Any], *operators: str) -> None:
    """The rule returns its results with the mapped axis first."""

    def batched(operator: Any, info: Any, dims: tuple[Any, ...], *arguments: Any) -> tuple[Any, Any]:
        results = rule(MappedCall(operator, info.batch_size, dims, arguments))
        return results, tree_map(lambda result: None if result is None else 0, results)

    for name in operators if is_loaded else ():
        operator = getattr(torch.ops.foveal, name).default
        torch.library.register_vmap(operator, functools.partial(batched, operator))
