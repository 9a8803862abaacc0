"""PyTorch's native operators, and the names that it has dropped from torch.jit while keeping their code."""

import sys

import torch

from foveal._accelerate.patches import Operator, Patch, Undo
from foveal._accelerate.report import ACTIVE, RESTORED

_NAMES = {
    "_async": "fork wait",
    "_freeze": "freeze optimize_for_inference",
    "_fuser": "set_fusion_strategy",
    "_script": "interface script script_method",
    "_serialization": "load save",
    "_trace": "trace trace_module",
}


class _DroppedNames(Patch):
    """fvcore, SAM 2, MONAI and older releases of timm use some as they are imported."""

    needs_kernels = False

    def __init__(self) -> None:
        super().__init__("torch", "torch.jit", library="torch.jit")
        self.given: dict[str, object] = {}

    def prerequisites(self) -> tuple[str, str]:
        return "torch", "torch"

    def apply(self) -> Undo:
        namespace = vars(torch.jit)
        homes = {name: sys.modules.get(f"torch.jit.{home}") for home, names in _NAMES.items() for name in names.split()}
        self.given = {
            name: getattr(home, name) for name, home in homes.items() if name not in namespace and hasattr(home, name)
        }
        namespace.update(self.given)
        return lambda: [namespace.pop(name) for name, own in self.given.items() if namespace.get(name) is own]

    def state(self) -> str:
        return RESTORED + ", ".join(sorted(self.given)) if self.given else ACTIVE


PATCHES = [_DroppedNames(), *Operator.all_of("torch", "aten")]
