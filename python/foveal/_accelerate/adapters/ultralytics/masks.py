"""Ultralytics' masks, which it resizes whole and then crops to their boxes."""

import functools
from typing import Any

import torch
from torch import Tensor

from foveal._accelerate.adapters._arrays import require_constant_on_cpu
from foveal._accelerate.adapters._masks import DEFERRING, Resized, as_tensors
from foveal._accelerate.adapters._tables import fill_around, run_of
from foveal._accelerate.patches import require
from foveal._accelerate.reruns import Invocation, Rerun
from foveal._overlays import rebound

_LEAST_PIXELS = 1 << 16  # of a mask, which repay a step in Python for each


def _blocks(crop_mask: Any, boxes: Tensor, count: int, height: int, width: int) -> list[tuple[slice, slice]]:
    """The rows and the columns that Ultralytics' own function keeps, of masks that are one pixel thick."""
    require(boxes.shape == (count, 4), "unusual shapes")
    runs = []
    for axis, shape in enumerate([(count, height, 1), (count, 1, width)]):
        lines = boxes.clone()
        lines[:, axis], lines[:, axis + 2] = 0, 1
        runs.append(map(run_of, crop_mask(boxes.new_ones(shape, dtype=torch.uint8), lines).numpy()))
    return list(zip(*runs, strict=True))


def _zeros(like: Tensor, count: int, height: int, width: int) -> Tensor:
    """foveal's own results get huge pages, without which the page faults would take longer than all else."""
    return torch.ops.foveal.resize(
        like.new_zeros(1, count, 1, 1, dtype=torch.uint8), [height, width], "nearest", False, False, None, False, False
    )[0]


def _crop(crop_mask: Any, masks: Any, boxes: Tensor) -> Tensor:
    if masks.dtype != torch.uint8 or masks.shape[1] * masks.shape[2] < _LEAST_PIXELS:
        return crop_mask(as_tensors(masks), boxes)
    is_deferred = isinstance(masks, Resized)
    cropped = _zeros(boxes, *masks.shape) if is_deferred else masks
    for index, (rows, columns) in enumerate(_blocks(crop_mask, boxes, *masks.shape)):
        if is_deferred:
            masks[index][..., rows, columns].write(cropped[index, rows, columns])
        else:
            fill_around(cropped[index], (rows, columns), 0)
    return cropped


def _masks(call: Invocation) -> Tensor:
    for name in ("protos", "masks_in", "bboxes"):
        require_constant_on_cpu(call.arguments[name])
    require(call.arguments.get("upsample", True), "masks that are not resized")
    crop, scale = functools.partial(_crop, call.module["crop_mask"]), rebound(call.module["scale_masks"], **DEFERRING)
    return as_tensors(call.run(**DEFERRING, crop_mask=crop, scale_masks=scale))


PATCHES = [
    Rerun("ultralytics.utils.ops", name, "resize", _masks, [*DEFERRING, "crop_mask", "scale_masks"])
    for name in ("process_mask", "process_mask_native")
]
