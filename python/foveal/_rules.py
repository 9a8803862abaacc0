"""What an operator's module states below its function: its vmap rule, its fake rule, and its policy under accelerate().

A vmap rule folds the vmap dimension into one of the operator's own, and calls it once. They are in Python because torch
does not ship all the headers that C++ batching rules need. A fake rule is for what a C++ Meta kernel cannot express.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from foveal._features import optional
from foveal._library import is_loaded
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


def vmap_along_batch(call: BatchedCall, shared: tuple[str, ...] = ()) -> Any:
    """The rule if all results, and all tensors but the `shared` ones, start with a batch axis."""
    for name, value in call.args.items():
        if isinstance(value, Tensor) and name not in shared:
            call.fold(name, axis=1 if name == "directions" else 0)
    return tree_map(call.unfold, call.run())


def register_vmap(rule: Callable[[BatchedCall], Any], *operators: str) -> None:
    """Registers `rule` for these operators. It must return results with the vmap dimension first."""

    def batched(operator: Any, info: Any, in_dims: tuple[Any, ...], *arguments: Any) -> tuple[Any, Any]:
        results = rule(BatchedCall(operator, info.batch_size, in_dims, arguments))
        return results, tree_map(lambda result: None if result is None else 0, results)

    for name in operators if is_loaded else ():
        operator = getattr(torch.ops.foveal, name).default
        torch.library.register_vmap(operator, functools.partial(batched, operator))


def _fake_with_dynamic_length(name: str, *arguments: Any, **keywords: Any) -> Any:
    longest = getattr(torch.ops.foveal, f"_longest_{name}")(*arguments, **keywords)  # runs the real checks
    max_length = tree_leaves(longest)[0].size(0)
    if isinstance(max_length, int) and max_length == 0:
        return longest
    length = torch.library.get_ctx().new_dynamic_size()
    torch._check(length <= max_length)
    return tree_map(lambda result: result.new_empty(length), longest)


@optional("compiling attention whose level sizes are on the host")
def register_host_arguments(names: tuple[str, ...], *operators: str) -> None:
    """Lets the named arguments be CPU tensors in a GPU call, which FakeTensorMode would reject as mixed devices."""
    from torch._subclasses import FakeTensorMode

    def on_one_device(mode: Any, operator: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        with mode:
            moved = [
                x.to(arguments[0].device) if parameter.name in names and x.is_cpu else x
                for parameter, x in zip(operator._schema.arguments, arguments, strict=False)
            ]
        return mode.__torch_dispatch__(operator, types, moved, keywords)

    for name in operators if is_loaded else ():
        torch.library.register_torch_dispatch(f"foveal::{name}", FakeTensorMode, on_one_device)


def register_dynamic_length(*operators: str) -> None:
    """Gives the results an unbacked length. For operators that C++ defines with `has_data_dependent_shape`."""
    for name in operators if is_loaded else ():
        torch.library.register_fake(f"foveal::{name}", functools.partial(_fake_with_dynamic_length, name))


class Policy(NamedTuple):
    """When accelerate() may send a call to an operator. Its C++ says which native operators it replaces.

    On a GPU it takes a kind of call only if that kernel, or its ancestor, has been 1.5 times as fast as the original:
    in the whole call and in the device's own time, forward and with backward. It also takes one that replaces several
    of PyTorch's kernels, and moves under a third of their bytes.
    """

    # Whether a call on a GPU gains, by its *selection*. That is the argument `selector` of a native operator, or a
    # number that the adapter of a Python function computes.
    gains_on_gpu: Callable[[int, torch.device], bool] | None = None
    selector: str = ""
    # The native operators within the Python functions that it replaces. The program must not have changed them.
    relies_on: tuple[str, ...] = ()


def always(selection: int, device: torch.device) -> bool:
    return True


GRID_SAMPLERS = "aten::grid_sampler_2d", "aten::grid_sampler_3d"
policies: dict[str, Policy] = {}
"""By the operator's name. One that has none is replaced on the CPU alone."""
