"""The resizing of label maps, for which batchgenerators resizes a mask of each label."""

from typing import Any

import torch

from foveal._accelerate.adapters._arrays import Array, as_tensor, np, require_finite_pixels
from foveal._accelerate.adapters._edge_resize import checked_size, nearest_pixels, table_of
from foveal._accelerate.adapters._tables import Result, apply_tables
from foveal._accelerate.patches import Function, require

_TYPES = "uint8", "int8", "int16", "uint16", "int32", "int64", "float32", "float64"


def _resize_labels(segmentation: Array, new_shape: Any, order: int, *, seg_tiebreak: str) -> Array:
    require(type(segmentation) is np.ndarray and segmentation.dtype in _TYPES, "an unusual type")
    require(order == 0 or (order == 1 and seg_tiebreak == "nearest"), "a spline, or another rule for ties")
    labels, size = as_tensor(segmentation), checked_size(new_shape, segmentation.shape)
    require_finite_pixels(labels)
    require(labels.dtype != torch.int64 or -(2**53) < labels.amin() <= labels.amax() < 2**53, "huge labels")
    axes, resized = list(zip(labels.shape, size, strict=True)), np.empty(size, segmentation.dtype)
    tables, nearest = [table_of(*axis, order) for axis in axes], [nearest_pixels(*axis) for axis in axes if order]
    apply_tables(labels, torch.from_numpy(resized), tables, Result.LABELS if order else Result.COPIES, nearest=nearest)
    return resized


PATCHES = [Function("batchgenerators.augmentations.utils", "resize_segmentation", "resize", _resize_labels)]
