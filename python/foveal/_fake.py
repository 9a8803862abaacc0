"""Fake-tensor rules (for torch.compile and torch.export) that a C++ Meta kernel cannot express."""

import functools
from typing import Any

import torch

from foveal._features import optional
from foveal._trees import tree_leaves, tree_map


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

    for name in operators:
        torch.library.register_torch_dispatch(f"foveal::{name}", FakeTensorMode, on_one_device)


def register_dynamic_length(*operators: str) -> None:
    """Gives the results an unbacked length. For operators that C++ defines with `has_data_dependent_shape`."""
    for name in operators:
        torch.library.register_fake(f"foveal::{name}", functools.partial(_fake_with_dynamic_length, name))
