"""nnU-Net's resampling of images, labels and logits, and its export of a label map without the resampled logits."""

import contextvars
import functools
import sys
from typing import Any, NamedTuple

import torch
from torch import Tensor

from foveal._accelerate.adapters._arrays import Array, as_tensor, np, require_finite_pixels
from foveal._accelerate.adapters._edge_resize import checked_size, nearest_pixels, table_of
from foveal._accelerate.adapters._tables import SPLINE_MARGIN, Result, Table, apply_tables, spline_coefficients
from foveal._accelerate.patches import Function, require
from foveal._accelerate.reruns import Invocation, Rerun
from foveal._ops._sampling import BORDER
from foveal._overlays import Overlay

_RESAMPLING = "nnunetv2.preprocessing.resampling.default_resampling"
_LABELS = "nnunetv2.utilities.label_handling.label_handling"
_FLOATS = "float16", "float32", "float64"
_is_exporting = contextvars.ContextVar("is_exporting", default=False)


class _Logits(NamedTuple):
    """Stands for resampled logits, of which only the labels will be wanted."""

    input: Tensor
    tables: list[Table]


def _resize_into(output: Tensor, input: Tensor, order: int) -> None:
    axes = list(zip(input.shape, output.shape, strict=True))
    if order == 3:
        input = spline_coefficients(input, [extent != size for extent, size in axes], BORDER, SPLINE_MARGIN)
    apply_tables(input, output, [table_of(*axis, order) for axis in axes])


def _resample_labels(data: Array, size: list[int], thick: int | None, order: int) -> Array:
    """batchgenerators has the rule, which its releases have changed. Its own adapter serves the one that it knows."""
    resize, resampled = sys.modules[_RESAMPLING].resize_segmentation, np.empty((len(data), *size), data.dtype)
    for labels, output in zip(data, resampled, strict=True):
        if thick is None:
            output[...] = resize(labels, size, order)
            continue
        slices, sources = np.moveaxis(labels, thick, 0), nearest_pixels(labels.shape[thick], size[thick])
        for source in np.unique(sources):
            np.moveaxis(output, thick, 0)[sources == source] = resize(
                slices[source], size[:thick] + size[thick + 1 :], order
            )
    return resampled


def _resample_with_spline(input: Tensor, output: Tensor, thick: int | None, order: int, order_z: int) -> None:
    """One channel. scikit-image clips to the range of what it resizes, which is the volume or each slice."""
    within = [axis for axis in range(3) if axis != thick]
    size = [output.size(axis) if axis in within else input.size(axis) for axis in range(3)]
    is_final = list(output.shape) == size
    resized = output if is_final else input.new_empty(size, dtype=torch.promote_types(input.dtype, torch.float32))
    _resize_into(resized, input, order)
    low, high = (own.to(resized.dtype) for own in (input.amin(within, True), input.amax(within, True)))
    resized.clamp_(low, high)
    if not is_final:
        _resize_into(output, resized, order_z)


def _resample(
    data: Array,
    new_shape: Any,
    is_seg: bool,
    axis: int | None,
    order: int,
    do_separate_z: bool,
    order_z: int,
    dtype_out: Any,
) -> Any:
    require(type(data) is np.ndarray and data.ndim == 4 and len(data) > 0, "unusual shapes")
    require(dtype_out is None and data.dtype.isnative, "a change of type")
    require(not do_separate_z or axis in (0, 1, 2), "an unusual axis")
    size, thick = checked_size(new_shape, data.shape[1:]), axis if do_separate_z else None
    require(tuple(size) != data.shape[1:], "a shape that stays")
    order_z = order_z if do_separate_z else order
    if is_seg:
        require(thick is None or order_z == 0, "labels that are interpolated between thick slices")
        require(data.dtype in _FLOATS[1:] or (data.dtype.kind in "iu" and data.itemsize < 8), "an unusual type")
        return _resample_labels(data, size, thick, order)
    require(data.dtype in _FLOATS and {order, order_z} <= {0, 1, 3}, "integers, or a spline of order 2, 4 or 5")
    input = as_tensor(data)
    require_finite_pixels(input)
    tables = [table_of(input.size(1 + own), size[own], order_z if own == thick else order) for own in range(3)]
    if 3 not in (order, order_z) and _is_exporting.get():
        return _Logits(input, tables)
    resampled = np.empty((len(data), *size), data.dtype)
    if 3 not in (order, order_z):
        apply_tables(input, torch.from_numpy(resampled), tables)
        return resampled
    for channel, output in zip(input, torch.from_numpy(resampled), strict=True):
        _resample_with_spline(channel, output, thick, order, order_z)
    return resampled


def _labels_of(manager: Any, logits: Any) -> Any:
    if not isinstance(logits, _Logits):
        return manager.convert_logits_to_segmentation(logits)
    require(len(logits.input) == manager.num_segmentation_heads, "logits of other classes than the labels")
    size = [len(table) for table in logits.tables]
    if not manager.has_regions:
        labels = np.empty(size, np.uint8 if len(logits.input) <= 256 else np.int32)
        apply_tables(logits.input, torch.from_numpy(labels), logits.tables, Result.BEST_CLASS)
        return labels
    labels, is_inside = np.zeros(size, np.uint16), np.empty(size, bool)
    for region, label in enumerate(manager.regions_class_order):
        apply_tables(logits.input[region], torch.from_numpy(is_inside), logits.tables, Result.ABOVE)
        np.putmask(labels, is_inside, label)
    return labels


def _export(call: Invocation) -> Any:
    manager, configuration = call.arguments["label_manager"], call.arguments["configuration_manager"]
    require(not call.arguments["return_probabilities"], "an export of probabilities")
    is_usual = type(manager) is sys.modules[_LABELS].LabelManager and vars(manager).keys().isdisjoint(_CONVERSIONS)
    require(
        is_usual and (not manager.has_regions or manager.inference_nonlin is torch.sigmoid), "another label manager"
    )
    resample = configuration.resampling_fn_probabilities
    require(getattr(getattr(resample, "func", None), "__module__", None) == _RESAMPLING, "another resampling function")
    call.arguments["label_manager"] = Overlay(
        manager, convert_logits_to_segmentation=functools.partial(_labels_of, manager)
    )
    threads, token = torch.get_num_threads(), _is_exporting.set(True)
    try:
        return call.run()
    finally:
        _is_exporting.reset(token)
        torch.set_num_threads(threads)


_CONVERSIONS = "convert_logits_to_segmentation", "convert_probabilities_to_segmentation", "apply_inference_nonlin"
PATCHES = [
    Function(_RESAMPLING, "resample_data_or_seg", "resize", _resample),
    Rerun(
        "nnunetv2.inference.export_prediction",
        "convert_predicted_logits_to_segmentation_with_correct_shape",
        "resize",
        _export,
        names=[],
        relies_on=[(_LABELS, f"LabelManager.{name}") for name in _CONVERSIONS],
    ),
]
