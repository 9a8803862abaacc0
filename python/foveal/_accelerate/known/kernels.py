"""Whether the native operators are as their libraries left them. A program can register kernels of its own."""

import re
from types import BuiltinFunctionType

import torch

from foveal._accelerate.known.live import Unknown
from foveal._rules import GRID_SAMPLERS, Policy, policies

_OVERRIDDEN = re.compile(r"^(CPU|CUDA|Autograd\S*) \(inactive\)", re.MULTILINE)


def require_native(original: str) -> None:
    namespace, name = original.split("::")
    if not hasattr(getattr(getattr(torch.ops, namespace), name, None), "default"):
        raise Unknown(f"{original} is missing, or has been replaced")
    if _OVERRIDDEN.search(torch._C._dispatch_dump(original)):
        raise Unknown(f"{original} has a kernel or a derivative of the program's own")


def require_native_within(operator: str) -> None:
    originals = policies.get(operator, Policy()).relies_on
    if originals == GRID_SAMPLERS and not isinstance(torch.grid_sampler, BuiltinFunctionType):
        raise Unknown("torch.grid_sampler has been replaced")
    for original in originals:
        require_native(original)
