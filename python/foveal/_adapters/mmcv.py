"""mmcv-lite, which is mmcv without its compiled module. foveal stands in for that module, on every device."""

import contextlib
import importlib.machinery
import sys
import time
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

from foveal._adapters._attention import attend_to_levels
from foveal._adapters._boxes import from_clockwise_radians
from foveal._adapters._mmcv_extension import SERVED, lack
from foveal._known.live import Unknown
from foveal._routing import Function, Patch

_NAME = "mmcv._ext"


def _require_lite() -> None:
    has_own = importlib.machinery.PathFinder.find_spec(_NAME, sys.modules["mmcv"].__path__) is not None
    if has_own or sys.modules.get(_NAME, _EXTENSION.stand_in) is not _EXTENSION.stand_in:
        raise Unknown("it has its compiled operators")


def _lacking(name: str) -> Callable[..., Any]:
    """mmcv asks for all its operators as it is imported, so each name must exist."""
    if name.startswith("_"):
        raise AttributeError(name)

    def refuse(*_: Any, **__: Any) -> None:
        raise lack(name)

    return refuse


class _Extension(Patch):
    """What has imported the module keeps it after undo(), because there is no original to go back to."""

    def __init__(self) -> None:
        super().__init__("mmcv", *sorted({operator for operator, _ in SERVED.values()}))
        self.stand_in = ModuleType(_NAME, "foveal's stand-in for mmcv's compiled operators.")
        vars(self.stand_in).update(
            {name: self._counted(*served) for name, served in SERVED.items()},
            __spec__=importlib.machinery.ModuleSpec(_NAME, importlib.machinery.BuiltinImporter),  # type: ignore[arg-type]
            __getattr__=_lacking,
            get_compiler_version=lambda: "foveal",
            get_compiling_cuda_version=lambda: torch.version.cuda if torch.ops.foveal._has_cuda() else "not available",
        )

    def _counted(self, operator: str, function: Callable[..., Any]) -> Callable[..., Any]:
        kind = "backward" if "_backward" in function.__name__ else "served"

        def call(*arguments: Any, **keywords: Any) -> Any:
            if torch.compiler.is_compiling():
                return function(*arguments, **keywords)
            start = time.perf_counter()
            result = function(*arguments, **keywords)
            torch.ops.foveal._count(kind, operator, "", time.perf_counter() - start)
            return result

        return call

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        _require_lite()
        sys.modules[_NAME] = self.stand_in
        try:
            yield
        finally:
            sys.modules.pop(_NAME, None)


class _InLite(Function):
    def _find(self) -> FunctionType:
        _require_lite()
        return super()._find()


def _paired_overlap(box1: Tensor, box2: Tensor) -> Tensor:
    boxes = from_clockwise_radians(box1), from_clockwise_radians(box2)
    return torch.ops.foveal.box_iou(*boxes, "cxcywhr", "iou", True).to(box1.dtype)


class _WithoutOriginal(_InLite):
    """For a function whose own code ends in an operator that foveal lacks."""

    def refusal(self, arguments: tuple[Any, ...]) -> str:
        return ""


_EXTENSION = _Extension()
PATCHES = [
    _EXTENSION,
    # On a CPU, mmcv's attention does not call its extension.
    _InLite(
        "mmcv.ops.multi_scale_deform_attn",
        "multi_scale_deformable_attn_pytorch",
        "deform_attn",
        attend_to_levels,
        compiles=True,
    ),
    _WithoutOriginal("mmcv.ops.diff_iou_rotated", "diff_iou_rotated_2d", "box_iou", _paired_overlap, compiles=True),
]
