"""Shapes that depend on the data, for torch.compile and torch.export. All other shapes come from C++."""

from typing import Any

import torch
from torch import Tensor


def _kept_indices(dets: Tensor, *_: Any, **__: Any) -> Tensor:
    has_none = isinstance(dets.size(0), int) and dets.size(0) == 0
    return dets.new_empty(0 if has_none else torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def register() -> None:
    torch.library.register_fake("foveal::nms", _kept_indices)
    torch.library.register_fake("foveal::batched_nms", _kept_indices)
