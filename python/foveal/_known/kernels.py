"""Whether the native operators are as their libraries left them. A program can register kernels of its own."""

import re
from types import BuiltinFunctionType

import torch

from foveal._known.live import Unknown

_SAMPLERS = "aten::grid_sampler_2d", "aten::grid_sampler_3d"
# For each of foveal's operators, those that are called within the Python functions that it stands for.
_WITHIN = {
    "batched_nms": ("torchvision::nms",),
    "multi_scale_roi_align": ("torchvision::roi_align",),
    **dict.fromkeys(("correlation", "deform_attn", "flow_warp", "grid_sample", "warp"), _SAMPLERS),
}
_OVERRIDDEN = re.compile(r"^(CPU|CUDA|Autograd\S*) \(inactive\)", re.MULTILINE)


def require_native(original: str) -> None:
    namespace, name = original.split("::")
    if not hasattr(getattr(getattr(torch.ops, namespace), name, None), "default"):
        raise Unknown(f"{original} is missing, or has been replaced")
    if _OVERRIDDEN.search(torch._C._dispatch_dump(original)):
        raise Unknown(f"{original} has a kernel or a derivative of the program's own")


def require_native_within(operator: str) -> None:
    originals = _WITHIN.get(operator, ())
    if originals == _SAMPLERS and not isinstance(torch.grid_sampler, BuiltinFunctionType):
        raise Unknown("torch.grid_sampler has been replaced")
    for original in originals:
        require_native(original)
