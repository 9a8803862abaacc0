import functools
import warnings

import pytest
import torch
from torch.utils._pytree import tree_map_only

from foveal._accelerate.gpu import why_no_gpu
from support import watching

_problem = why_no_gpu()
needs_gpu = pytest.mark.skipif(_problem is not None, reason=str(_problem))
_overrides = torch.library.Library("foveal", "IMPL")


def operator_names():
    names = [
        name.removeprefix("foveal::") for name in torch._C._dispatch_get_all_op_names() if name.startswith("foveal::")
    ]
    composite = "CompositeImplicitAutograd"  # such an operator only calls others
    public = [name for name in names if not name.startswith("_")]
    return [name for name in public if not torch._C._dispatch_has_kernel_for_dispatch_key(f"foveal::{name}", composite)]


def _moved(device, tensor):
    """With its strides, and its place in its storage."""
    whole = tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.itemsize], [1], 0)
    return whole.to(device).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).detach()


def send_cpu_calls_to_gpu():
    """So that tests which compare with the peers' CPU kernels check the real GPU."""

    def on_gpu(operator, *arguments):
        moved = list(tree_map_only(torch.Tensor, functools.partial(_moved, "cuda"), arguments))
        for index, formal in enumerate(operator._schema.arguments[: len(arguments)]):
            if formal.name in ("spatial_shapes", "level_start_index"):  # which are checked where they are on the host
                moved[index] = arguments[index]
        return tree_map_only(torch.Tensor, functools.partial(_moved, "cpu"), operator(*moved))

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in operator_names():
            operator = getattr(torch.ops.foveal, name).default
            _overrides.impl(operator, functools.partial(on_gpu, operator), "CPU", allow_override=True)


def on_real_cpu(function):
    """In a process with the simulator, the function still runs the CPU's kernels."""

    def without_simulator(*arguments):
        with watching({"simulated GPU": False}):
            return function(*arguments)

    return without_simulator
