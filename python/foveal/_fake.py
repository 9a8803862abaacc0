"""What fake tensors, and so torch.compile and torch.export, cannot learn from the Meta kernels in C++."""

import functools
from typing import Any

import torch

from foveal._features import optional
from foveal._library import is_loaded
from foveal._trees import tree_leaves, tree_map


def _some_of_the_longest(name: str, *arguments: Any, **keywords: Any) -> Any:
    longest = getattr(torch.ops.foveal, f"_longest_{name}")(*arguments, **keywords)  # runs the real checks
    most = tree_leaves(longest)[0].size(0)
    if isinstance(most, int) and most == 0:
        return longest
    length = torch.library.get_ctx().new_dynamic_size()
    torch._check(length <= most)
    return tree_map(lambda result: result.new_empty(length), longest)


@optional("compiling attention whose level sizes are on the host")
def register_host_arguments(names: tuple[str, ...], *operators: str) -> None:
    """These arguments may be on the CPU while the first is on a GPU, which fake tensors would refuse."""
    from torch._subclasses import FakeTensorMode

    def on_one_device(mode: Any, operator: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        with mode:
            moved = [
                x.to(arguments[0].device) if formal.name in names and x.is_cpu else x
                for formal, x in zip(operator._schema.arguments, arguments, strict=False)
            ]
        return mode.__torch_dispatch__(operator, types, moved, keywords)

    for name in operators if is_loaded else ():
        torch.library.register_torch_dispatch(f"foveal::{name}", FakeTensorMode, on_one_device)


def register_dynamic_length(*operators: str) -> None:
    """For operators that C++ defines with `has_data_dependent_shape`."""
    for name in operators if is_loaded else ():
        torch.library.register_fake(f"foveal::{name}", functools.partial(_some_of_the_longest, name))
