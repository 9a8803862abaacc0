"""The labels in nnU-Net's spatial augmentation, for which the original samples a mask of each label."""

from typing import Any

import torch
from torch import Tensor

from foveal._accelerate.adapters._arrays import require_constant_on_cpu
from foveal._accelerate.adapters._guards import require_finite
from foveal._accelerate.patches import Function, require
from foveal._ops._sampling import BORDER, REFLECTION, ZEROS

_PADDINGS = {"zeros": ZEROS, "constant": ZEROS, "border": BORDER, "reflection": REFLECTION}


def _sample_labels(self: Any, segmentation: Tensor, **params: Any) -> Tensor:
    grid, fill = params["grid"], self.padding_value_seg if self.border_mode_seg == "constant" else 0
    require(grid is not None, "a crop, which samples nothing")
    require(self.mode_seg == "bilinear" and self.seg_tiebreak == "nearest", "another mode, or another rule for ties")
    require_constant_on_cpu(segmentation)
    require(
        segmentation.dtype in (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
        "labels that are no integers",
    )
    limits = torch.iinfo(segmentation.dtype)
    require(
        fill == int(fill) and max(limits.min, -(2**23)) <= fill <= min(limits.max, 2**23), "an unusual padding value"
    )
    is_narrow = segmentation.element_size() <= 2  # the original's nearest labels pass through float32
    require(is_narrow or -(2**23) <= segmentation.amin() <= segmentation.amax() <= 2**23, "huge labels")
    require(grid.dtype == torch.float32 and grid.shape[:-1] == tuple(self.patch_size), "an unusual grid")
    require_finite("points", grid)
    options = _PADDINGS[self.border_mode_seg], bool(self.align_corners), fill
    return torch.ops.foveal._coarse_labels(segmentation[None], grid[None], *options)[0]


_SPATIAL = "batchgeneratorsv2.transforms.spatial.spatial"
PATCHES = [Function(_SPATIAL, "SpatialTransform._apply_to_segmentation", "grid_sample", _sample_labels)]
