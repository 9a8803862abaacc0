"""Batching rules for torch.vmap. Each folds the vmap dimension into one of the operator's own, and calls it once.

They are in Python because torch does not ship all the headers that C++ batching rules need.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from foveal._trees import tree_leaves, tree_map


class BatchedCall:
    """The arguments of one call under vmap, by their names in the schema."""

    def __init__(self, operator: Any, vmap_size: int, in_dims: tuple[Any, ...], arguments: tuple[Any, ...]) -> None:
        parameters = operator._schema.arguments
        names = [parameter.name for parameter in parameters]
        self.operator = operator
        self.vmap_size = vmap_size
        self.args = {parameter.name: parameter.default_value for parameter in parameters} | dict(
            zip(names, arguments, strict=False)
        )
        self.in_dims = dict(zip(names, in_dims, strict=False))

    def is_batched(self, name: str) -> bool:
        return any(dim is not None for dim in tree_leaves(self.in_dims.get(name)))

    def batch_first(self, name: str) -> Any:
        """Returns the argument (a tensor or a list) with the vmap dimension first, expanding it if it has none."""

        def move(tensor: Tensor, dim: int | None) -> Tensor:
            return tensor.expand(self.vmap_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)

        return tree_map(move, self.args[name], self.in_dims[name])

    def fold(self, name: str, axis: int = 0) -> None:
        """Flattens the vmap dimension into `axis`, as the outer part. Does nothing if the argument is absent."""
        if self.args.get(name) is not None:
            self.args[name] = self.batch_first(name).movedim(0, axis).flatten(axis, axis + 1)

    def broadcast(self, name: str, axis: int, size: int) -> None:
        """Expands `axis` from 1 to `size`, ready for fold(). Does nothing if the argument is absent."""
        if self.args.get(name) is not None:
            tensor = self.batch_first(name)
            self.args[name] = tensor.expand(*tensor.shape[: axis + 1], size, *tensor.shape[axis + 2 :])
            self.in_dims[name] = 0

    def unfold(self, result: Tensor | None, axis: int = 0) -> Tensor | None:
        """The inverse of fold(), for a result: splits the vmap dimension off `axis` and moves it first."""
        if result is None:
            return None
        return result.unflatten(axis, (self.vmap_size, result.size(axis) // max(self.vmap_size, 1))).movedim(axis, 0)

    def run(self) -> Any:
        return self.operator(*self.args.values())


def register_vmap(rule: Callable[[BatchedCall], Any], *operators: str) -> None:
    """Registers `rule` for these operators. It must return results with the vmap dimension first."""

    def batched(operator: Any, info: Any, in_dims: tuple[Any, ...], *arguments: Any) -> tuple[Any, Any]:
        results = rule(BatchedCall(operator, info.batch_size, in_dims, arguments))
        return results, tree_map(lambda result: None if result is None else 0, results)

    for name in operators:
        operator = getattr(torch.ops.foveal, name).default
        torch.library.register_vmap(operator, functools.partial(batched, operator))
