"""The functions of mmcv's compiled module, `mmcv._ext`, with its arguments and conventions.

Most write into tensors that their caller has made. Arguments that only tune mmcv's kernels, or repeat a size, are
passed over.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from foveal._adapters._boxes import as_compared, at_or_above, from_clockwise_radians, widened

_F = TypeVar("_F", bound=Callable[..., Any])
_ops = torch.ops.foveal

SERVED: dict[str, tuple[str, Callable[..., Any]]] = {}
"""For each name in the module, foveal's operator and the function."""


def _serves(operator: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        SERVED[function.__name__] = operator, function
        return function

    return register


def lack(what: str) -> NotImplementedError:
    return NotImplementedError(
        f"foveal stands in for mmcv's compiled operators, and lacks {what}. Build mmcv to use it."
    )


def _fill(targets: list[Tensor | None], values: Any) -> None:
    for target, value in zip(targets, values, strict=True):
        if target is not None:
            target.copy_(value)


def _grown(boxes: Tensor, offset: int) -> Tensor:
    """With an offset of 1, a box includes the pixel at its high corner."""
    return widened(boxes) + boxes.new_tensor([0, 0, offset, offset]) if offset else boxes


@_serves("nms")
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    return _ops.nms(_grown(boxes, offset), scores, as_compared(iou_threshold, torch.float32))


def _suppress_outright(boxes: Tensor, scores: Tensor, threshold: float, min_score: float) -> tuple[Tensor, Tensor]:
    """Soft-NMS whose factor is 0 from the threshold on. The first box always stays."""
    kept = _ops.nms(boxes, scores, at_or_above(threshold, torch.float32))
    if min_score > 0:
        kept = kept[: max(int((scores[kept] >= min_score).sum()), 1)]
        return kept, scores[kept]
    others = torch.ones_like(scores, dtype=torch.bool).index_fill_(0, kept, False).nonzero()[:, 0]
    return torch.cat([kept, others]), torch.cat([scores[kept], scores.new_zeros(len(others))])


@_serves("soft_nms")
def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    if method == 0:
        kept, lowered = _suppress_outright(_grown(boxes, offset), scores, iou_threshold, min_score)
    else:
        decay = "linear" if method == 1 else "gaussian"
        kept, lowered = _ops.soft_nms(_grown(boxes, offset), scores, iou_threshold, sigma, min_score, decay)
        if len(kept) == 0 and len(scores) > 0:  # in mmcv, the first box stays even below min_score
            kept = scores.argmax(0, keepdim=True)
            lowered = scores[kept]
    dets[len(kept) :] = 0  # mmcv returns a slice of this, whose whole storage torch.save() would write
    dets[: len(kept), :4], dets[: len(kept), 4] = boxes[kept], lowered
    return kept


@_serves("nms")
def nms_rotated(
    dets: Tensor, scores: Tensor, _order: Tensor, _ranked: Tensor, _labels: Tensor, threshold: float, _has_labels: bool
) -> Tensor:
    """mmcv's own takes labels, and lets all boxes compete nonetheless."""
    boxes = from_clockwise_radians(dets[:, :5])
    limit = at_or_above(threshold, torch.float32) if dets.is_cpu else as_compared(threshold, torch.float32)
    return _ops.nms(boxes, scores, limit, None, "cxcywhr")


@_serves("box_iou")
def box_iou_rotated(boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool) -> None:
    first, second = (from_clockwise_radians(boxes.detach()[:, :5]) for boxes in (boxes1, boxes2))
    ious.copy_(_ops.box_iou(first, second, "cxcywhr", "iof" if mode_flag else "iou", aligned).view(ious.shape))


@_serves("roi_align")
def roi_align_forward(input: Tensor, rois: Tensor, output: Tensor, *_argmax: Tensor, **options: Any) -> None:
    if options["pool_mode"] != 1:
        raise lack("roi_align with pool_mode='max'")
    sampling = options["sampling_ratio"], options["aligned"]
    output.copy_(_ops.roi_align(input, rois, options["spatial_scale"], *output.shape[2:], *sampling))


@_serves("roi_align")
def roi_align_backward(
    grad: Tensor, rois: Tensor, _rows: Tensor, _columns: Tensor, result: Tensor, **options: Any
) -> None:
    sizes, sampling = (*grad.shape[2:], *result.shape), (options["sampling_ratio"], options["aligned"])
    result.copy_(_ops.roi_align_backward(grad, rois, options["spatial_scale"], *sizes, *sampling))


def _turned(rois: Tensor, clockwise: bool) -> Tensor:
    return from_clockwise_radians(rois if clockwise else rois * rois.new_tensor([1, 1, 1, 1, 1, -1]))


@_serves("roi_align_rotated")
def roi_align_rotated_forward(input: Tensor, rois: Tensor, output: Tensor, **options: Any) -> None:
    boxes, sampling = _turned(rois, options["clockwise"]), (options["sampling_ratio"], options["aligned"])
    output.copy_(_ops.roi_align_rotated(input, boxes, options["spatial_scale"], *output.shape[2:], *sampling))


@_serves("roi_align_rotated")
def roi_align_rotated_backward(grad: Tensor, rois: Tensor, result: Tensor, **options: Any) -> None:
    boxes, sampling = _turned(rois, options["clockwise"]), (options["sampling_ratio"], options["aligned"])
    sizes = *grad.shape[2:], *result.shape
    result.copy_(_ops.roi_align_rotated_backward(grad, boxes, options["spatial_scale"], *sizes, *sampling))


@_serves("roi_pool")
def roi_pool_forward(input: Tensor, rois: Tensor, output: Tensor, argmax: Tensor, **options: Any) -> None:
    _fill([output, argmax], _ops._unrounded_roi_pool(input, rois, options["spatial_scale"], *output.shape[2:]))


@_serves("roi_pool")
def roi_pool_backward(grad: Tensor, rois: Tensor, argmax: Tensor, result: Tensor, **options: Any) -> None:
    result.copy_(_ops.roi_pool_backward(grad, rois, argmax, options["spatial_scale"], *grad.shape[2:], *result.shape))


def _window(options: dict[str, Any], is_modulated: bool) -> list[Any]:
    names = (
        "stride_h stride_w pad_h pad_w dilation_h dilation_w" if is_modulated else "dH dW padH padW dilationH dilationW"
    )
    return [*(options[name] for name in names.split()), options["group"], options["deformable_group"], is_modulated]


@_serves("deform_conv2d")
def deform_conv_forward(
    input: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *_buffers: Any, **options: Any
) -> None:
    output.copy_(_ops.deform_conv2d(input, weight, offset, None, None, *_window(options, False)))


def _start_of(planes: Tensor, channels: int, size: torch.Size) -> Tensor:
    """mmcv does not check the size of a modulated convolution's offset or mask, and reads each image's first numbers.

    DyHead and GLIP rely on that: they give a level the offsets of a finer one.
    """
    count = channels * size.numel()
    if (
        planes.shape[1:] == (channels, *size) or planes.shape[1:].numel() < count
    ):  # too few are the operator's to refuse
        return planes
    return planes.flatten(1)[:, :count].unflatten(1, (channels, *size))


def _padded_to(gradient: Tensor, shape: torch.Size) -> Tensor:
    """The transpose of _start_of()."""
    if gradient.shape == shape:
        return gradient
    return torch.nn.functional.pad(gradient.flatten(1), (0, shape[1:].numel() - gradient.shape[1:].numel())).view(shape)


def _as_read(offset: Tensor, mask: Tensor, weight: Tensor, output: Tensor, options: dict[str, Any]) -> list[Tensor]:
    taps = options["deformable_group"] * weight.shape[2:].numel()
    return [_start_of(offset, 2 * taps, output.shape[2:]), _start_of(mask, taps, output.shape[2:])]


def _zero_slopes_at_edge(slopes: Tensor, offset: Tensor, weight: Tensor, window: list[Any]) -> None:
    """mmcv gives a sample no slope from -1 down. foveal's is the right-hand one, which at exactly -1 is not zero.

    With a padding of 1 and fresh offsets of zero, all samples along the top and the left lie just there.
    """
    kernel, sizes = weight.shape[2:], offset.shape[2:]
    moves, is_off = offset.unflatten(1, (-1, *kernel, 2)), []
    for axis in range(2):
        stride, padding, dilation = window[axis:6:2]
        taps, places = (torch.arange(count, device=offset.device) for count in (kernel[axis], sizes[axis]))
        starts = (dilation * taps).view(-1, *[1] * (3 - axis)) + (stride * places - padding).view(-1, *[1] * (1 - axis))
        is_off.append(widened(moves[:, :, :, :, axis]) + starts <= -1)
    slopes.unflatten(1, (-1, *kernel, 2)).masked_fill_((is_off[0] | is_off[1]).unsqueeze(4), 0)


def _convolve_back(grad: Tensor, factors: list[Any], options: dict[str, Any], results: list[Tensor | None]) -> None:
    """Both lists go input, weight, offset and mask. The results go on with the bias."""
    wanted = [result is not None for result in results]
    window = _window(options, factors[3] is not None)
    gradients = _ops.deform_conv2d_backward(grad, *factors, *window, wanted)
    if wanted[2]:
        _zero_slopes_at_edge(gradients[2], factors[2], factors[1], window)
    for result, gradient in zip(results, gradients, strict=True):
        if result is not None:
            result.copy_(_padded_to(gradient, result.shape))


@_serves("deform_conv2d")
def deform_conv_backward_input(
    input: Tensor,
    offset: Tensor,
    grad: Tensor,
    for_input: Tensor,
    for_offset: Tensor,
    weight: Tensor,
    _buffer: Tensor,
    **options: Any,
) -> None:
    _convolve_back(grad, [input, weight, offset, None], options, [for_input, None, for_offset, None, None])


@_serves("deform_conv2d")
def deform_conv_backward_parameters(
    input: Tensor, offset: Tensor, grad: Tensor, for_weight: Tensor, *_buffers: Any, **options: Any
) -> None:
    # That gradient needs only the shape of the weight.
    _convolve_back(grad, [input, for_weight, offset, None], options, [None, for_weight, None, None, None])
    for_weight.mul_(options["scale"])


@_serves("deform_conv2d")
def modulated_deform_conv_forward(*tensors: Tensor, **options: Any) -> None:
    input, weight, bias, _, offset, mask, output, _ = tensors
    own_bias = bias if options["with_bias"] else None
    output.copy_(
        _ops.deform_conv2d(
            input, weight, *_as_read(offset, mask, weight, output, options), own_bias, *_window(options, True)
        )
    )


@_serves("deform_conv2d")
def modulated_deform_conv_backward(*tensors: Tensor, **options: Any) -> None:
    input, weight, _, _, offset, mask, _, for_input, for_weight, for_bias, for_offset, for_mask, grad = tensors
    results = [for_input, for_weight, for_offset, for_mask, for_bias if options["with_bias"] else None]
    _convolve_back(grad, [input, weight, *_as_read(offset, mask, weight, grad, options)], options, results)


@_serves("deform_attn")
def ms_deform_attn_forward(*tensors: Tensor, **_tuning: int) -> Tensor:
    return _ops.deform_attn(*tensors)


@_serves("deform_attn")
def ms_deform_attn_backward(*tensors: Tensor, **_tuning: int) -> None:
    _fill([*tensors[6:]], _ops.deform_attn_backward(tensors[5], *tensors[:5], [True] * 3))
    # Here too a sample has no slope from -1 down.
    places = widened(tensors[3]) * tensors[1].flip(1)[:, None].to(tensors[3].device) - 0.5
    tensors[7].masked_fill_((places <= -1).any(-1, keepdim=True), 0)


def _correlate(first: Tensor, second: Tensor, size: torch.Size, options: dict[str, int]) -> Tensor:
    """mmcv's is the cost volume of the padded maps, summed over a kernel at each stride."""
    if options["dilation_patchH"] != options["dilation_patchW"]:
        raise lack("Correlation with a dilation_patch that differs between the axes")
    padding = [options["padW"]] * 2 + [options["padH"]] * 2
    volume = _ops.correlation(first, second, options["patchH"] // 2, None, options["dilation_patchH"])
    volume = torch.nn.functional.pad(volume, padding) if any(padding) else volume
    for axis, name in ((3, "H"), (4, "W")):
        kernel, dilation = options[f"k{name}"], options[f"dilation{name}"]
        windows = volume.unfold(axis, (kernel - 1) * dilation + 1, options[f"d{name}"])[..., ::dilation]
        volume = windows.sum(-1) if kernel > 1 else windows[..., 0]
    return volume.view(size)


@_serves("correlation")
def correlation_forward(first: Tensor, second: Tensor, output: Tensor, **options: int) -> None:
    output.copy_(_correlate(first, second, output.shape, options))


@_serves("correlation")
def correlation_backward(
    grad: Tensor, first: Tensor, second: Tensor, for_first: Tensor, for_second: Tensor, **options: int
) -> None:
    with torch.enable_grad():
        maps = first.detach().requires_grad_(), second.detach().requires_grad_()
        volume = _correlate(*maps, grad.shape, options)
    _fill([for_first, for_second], torch.autograd.grad(volume, maps, grad))


def focal_loss(logits: Tensor, classes: Tensor, weights: Tensor, gamma: float, alpha: float) -> Tensor:
    """For each logit. A class beyond the last is the background."""
    is_target = classes[:, None] == torch.arange(logits.size(1), device=logits.device)
    toward_truth = torch.where(is_target, logits, -logits)
    loss = -torch.nn.functional.logsigmoid(toward_truth) * (gamma * torch.nn.functional.logsigmoid(-toward_truth)).exp()
    loss = torch.where(is_target, alpha * loss, (1 - alpha) * loss)
    return loss * weights[classes, None] if weights.numel() else loss


@_serves("sigmoid_focal_loss")
def sigmoid_focal_loss_forward(
    logits: Tensor, classes: Tensor, weights: Tensor, output: Tensor, **options: float
) -> None:
    """mmdetection calls this on a GPU. On a CPU it has its own, and mmcv has none."""
    if logits.is_cpu:
        raise lack("sigmoid_focal_loss_forward for CPU tensors")
    output.copy_(focal_loss(logits, classes, weights, **options))


@_serves("sigmoid_focal_loss")
def sigmoid_focal_loss_backward(
    logits: Tensor, classes: Tensor, weights: Tensor, slopes: Tensor, **options: float
) -> None:
    with torch.enable_grad():
        own = logits.detach().requires_grad_()
        total = focal_loss(own, classes, weights, **options).sum()
    _fill([slopes], torch.autograd.grad(total, own))
