"""Pooling of regions."""

import math
from typing import Any

import torch
from torch import Tensor

from foveal._accelerate.adapters._boxes import widened, with_angles_times
from foveal._accelerate.stand_in import kernels, write_into
from foveal._accelerate.stand_ins.mmcv import greatest_samples
from foveal._accelerate.stand_ins.mmcv.extension import EXTENSION
from foveal._backend import on_cpu
from foveal._front import is_exporting
from foveal._ops.roi_pool import roi_pool
from foveal._plain.regions import unrounded_spans


@EXTENSION.serves("roi_align")
def roi_align_forward(input: Tensor, rois: Tensor, output: Tensor, *argmax: Tensor, **options: Any) -> None:
    if options["pool_mode"] == 0:
        return greatest_samples.pool(input, rois, output, argmax[0], argmax[1], options)
    sampling = options["sampling_ratio"], options["aligned"]
    output.copy_(kernels.roi_align(input, rois, options["spatial_scale"], *output.shape[2:], *sampling))


@EXTENSION.serves("roi_align")
def roi_align_backward(grad: Tensor, rois: Tensor, ys: Tensor, xs: Tensor, result: Tensor, **options: Any) -> None:
    if options.get("pool_mode") == 0:
        return greatest_samples.pool_back(grad, rois, ys, xs, result)
    sizes, sampling = (*grad.shape[2:], *result.shape), (options["sampling_ratio"], options["aligned"])
    result.copy_(kernels.roi_align_backward(grad, rois, options["spatial_scale"], *sizes, *sampling))


def _turned(rois: Tensor, clockwise: bool) -> Tensor:
    return with_angles_times(rois, (-180 if clockwise else 180) / math.pi)


def _sampling(options: dict[str, Any]) -> tuple[int, bool]:
    """mmcv 1.4 has another name for the ratio."""
    return options.get("sampling_ratio", options.get("sample_num", 0)), options["aligned"]


@EXTENSION.serves("roi_align_rotated")
def roi_align_rotated_forward(input: Tensor, rois: Tensor, output: Tensor, **options: Any) -> None:
    boxes, sampling = _turned(rois, options["clockwise"]), _sampling(options)
    output.copy_(kernels.roi_align_rotated(input, boxes, options["spatial_scale"], *output.shape[2:], *sampling))


@EXTENSION.serves("roi_align_rotated")
def roi_align_rotated_backward(grad: Tensor, rois: Tensor, result: Tensor, **options: Any) -> None:
    boxes, sampling = _turned(rois, options["clockwise"]), _sampling(options)
    sizes = *grad.shape[2:], *result.shape
    result.copy_(kernels.roi_align_rotated_backward(grad, boxes, options["spatial_scale"], *sizes, *sampling))


def _pool_bin_by_bin(input: Tensor, rois: Tensor, bins: torch.Size, scale: float) -> Tensor:
    """With the operator that has an ONNX form."""
    (top, bottom), (left, right) = unrounded_spans(input, widened(rois), bins, scale)
    edges = rois[:, :1, None], left[:, None], top[..., None], right[:, None] - 1, bottom[..., None] - 1
    boxes = torch.stack(torch.broadcast_tensors(*edges), 3)
    pooled = roi_pool(input, boxes.flatten(0, 2), 1).view(*boxes.shape[:3], input.size(1))
    return torch.where((boxes[..., 3:] >= boxes[..., 1:3]).all(3, keepdim=True), pooled, 0).movedim(3, 1)


@EXTENSION.serves("roi_pool")
def roi_pool_forward(input: Tensor, rois: Tensor, output: Tensor, argmax: Tensor, **options: Any) -> None:
    if is_exporting():  # which keeps no backward pass, and so needs no argmax
        return write_into([output], [_pool_bin_by_bin(input, rois, output.shape[2:], options["spatial_scale"])])
    write_into([output, argmax], kernels._unrounded_roi_pool(input, rois, options["spatial_scale"], *output.shape[2:]))


@EXTENSION.serves("roi_pool")
def roi_pool_backward(grad: Tensor, rois: Tensor, argmax: Tensor, result: Tensor, **options: Any) -> None:
    result.copy_(
        kernels.roi_pool_backward(grad, rois, argmax, options["spatial_scale"], *grad.shape[2:], *result.shape)
    )


def _moved_bins(rois: Tensor, offset: Tensor, options: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """One box for each bin, in pixels of the map, and how far a unit of offset moves the bins of each region."""
    if rois.is_mps:  # which has no float64
        return on_cpu(_moved_bins, rois, offset, options)
    rows, columns = offset.shape[2:]
    corners = rois[:, 1:].double() * options["spatial_scale"]
    extents = (widened(rois[:, 3:]) * options["spatial_scale"] - 0.5) - (
        widened(rois[:, 1:3]) * options["spatial_scale"] - 0.5
    )
    sides = torch.stack([extents[:, 0] / columns, extents[:, 1] / rows], 1).double()[:, None, None]
    steps = torch.stack(
        torch.meshgrid(*(torch.arange(n, device=rois.device) for n in (columns, rows)), indexing="xy"), 2
    )
    speeds = options["gamma"] * extents[:, None, None]
    low = corners[:, None, None, :2] + steps * sides + speeds * offset.movedim(1, 3)
    if options["sampling_ratio"] <= 0:  # rounding a bin's corners must not change how many samples it takes
        slack = 2 * torch.finfo(extents.dtype).eps * (low.abs() + sides.abs() + 1)
        sides = sides.clamp(sides.ceil() - 1 + slack, sides.ceil() - slack)
    images = rois[:, None, None, :1].double().expand(-1, rows, columns, 1)
    return torch.cat([images, low, low + sides], 3).flatten(0, 2).to(extents.dtype), speeds


@EXTENSION.serves("roi_align")
def deform_roi_pool_forward(input: Tensor, rois: Tensor, offset: Tensor, output: Tensor, **options: Any) -> None:
    if offset.dim() == 1:  # mmcv's sign for none
        return roi_align_forward(input, rois, output, **options, pool_mode=1, aligned=True)
    bins = kernels.roi_align(input, _moved_bins(rois, offset, options)[0], 1.0, 1, 1, options["sampling_ratio"], True)
    output.copy_(bins.view(rois.size(0), *output.shape[2:], input.size(1)).movedim(3, 1))


@EXTENSION.serves("roi_align")
def deform_roi_pool_backward(
    grad: Tensor, input: Tensor, rois: Tensor, offset: Tensor, for_input: Tensor, for_offset: Tensor, **options: Any
) -> None:
    if offset.dim() == 1:  # mmcv's sign for none
        return roi_align_backward(grad, rois, offset, offset, for_input, **options, aligned=True)
    (bins, speeds), sampling = _moved_bins(rois, offset, options), (options["sampling_ratio"], True)
    by_bin = grad.movedim(1, 3).reshape(bins.size(0), grad.size(1), 1, 1)
    for_input.copy_(kernels.roi_align_backward(by_bin, bins, 1.0, 1, 1, *input.shape, *sampling))
    derivatives = kernels.roi_align_backward_rois(by_bin, input, bins, 1.0, 1, 1, *sampling).view(
        rois.size(0), *offset.shape[2:], 5
    )
    for_offset.copy_(((derivatives[..., 1:3] + derivatives[..., 3:]) * speeds).movedim(3, 1))


def _turn_orientations(bins: Tensor, angles: Tensor, count: int, is_transposed: bool) -> Tensor:
    """Channels come in runs of `count` orientations. This shifts each run by its box's angle, and blends."""
    steps = widened(angles) * count / (2 * math.pi)
    whole, sign = steps.floor(), -1 if is_transposed else 1
    runs, share = bins.unflatten(1, (-1, count)), (steps - whole).to(bins.dtype).view(-1, 1, 1, 1, 1)
    sources = torch.arange(count, device=bins.device) - sign * whole.nan_to_num(0, 0, 0).long()[:, None]
    near, far = (
        runs.gather(2, (own % count)[:, None, :, None, None].expand(runs.shape)) for own in (sources, sources + sign)
    )
    return near.lerp_(far, share).flatten(1, 2)


def _as_rotated(values: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    """mmcv 1.4 passes the options by position."""
    options = options or dict(
        zip(["spatial_scale", "num_samples", "num_orientations", "clockwise"], values[2:], strict=True)
    )
    return options | {"sampling_ratio": options["num_samples"], "aligned": False}


@EXTENSION.serves("roi_align_rotated")
def riroi_align_rotated_forward(input: Tensor, rois: Tensor, output: Tensor, *values: Any, **options: Any) -> None:
    options = _as_rotated(values, options)
    roi_align_rotated_forward(input, rois, output, **options)
    output.copy_(_turn_orientations(output, rois[:, 5], options["num_orientations"], is_transposed=False))


@EXTENSION.serves("roi_align_rotated")
def riroi_align_rotated_backward(grad: Tensor, rois: Tensor, result: Tensor, *values: Any, **options: Any) -> None:
    options = _as_rotated(values, options)
    turned = _turn_orientations(grad, rois[:, 5], options["num_orientations"], is_transposed=True)
    roi_align_rotated_backward(turned, rois, result, **options)
