"""Routes the CPU work of unmodified code to foveal."""

import contextlib
import functools
import importlib.util
import math
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from foveal._arguments import join_boxes
from foveal._library import require

_lock = threading.Lock()
_active: list["Acceleration"] = []  # the last one decides about boxes
_routes = contextlib.ExitStack()


def _is_plain_cpu(tensor: Any) -> bool:
    return isinstance(tensor, Tensor) and tensor.is_cpu and not tensor.is_quantized and tensor.layout == torch.strided


def _boxes(rois: Tensor) -> Tensor:
    return rois if any(acceleration.box_gradients for acceleration in _active[-1:]) else rois.detach()


class _NoGradient(torch.autograd.Function):
    """Ties a result to constant boxes, as torchvision does, so that backward() runs and gives them nothing."""

    generate_vmap_rule = True

    @staticmethod
    def forward(result: Tensor, rois: Tensor) -> Tensor:
        return result.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, None]:
        return None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return tangents[0].clone()


def _tied(result: Tensor, rois: Tensor) -> Tensor:
    is_cut_off = torch.is_grad_enabled() and rois.requires_grad and not result.requires_grad
    return _NoGradient.apply(result, rois) if is_cut_off else result


def _region_kernel(name: str) -> Callable[..., Any]:
    def kernel(input: Tensor, rois: Tensor, *options: Any) -> Any:
        # torchvision's results and gradients are contiguous, whatever the input's format.
        results = getattr(torch.ops.foveal, name)(input.contiguous(), _boxes(rois), *options)
        return (
            (_tied(results[0], rois), results[1].contiguous()) if isinstance(results, tuple) else _tied(results, rois)
        )

    return kernel


def _deform_conv2d(input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *options: Any) -> Tensor:
    # torchvision merely adds the bias, so it takes one of any type and of any shape with that many elements.
    dtype = torch.promote_types(input.dtype, bias.dtype)
    bias = bias.flatten().to(input.dtype)
    return torch.ops.foveal.deform_conv2d(input.contiguous(), weight, offset, mask, bias, *options).to(dtype)


def _grid_sample(input: Tensor, *others: Any) -> Tensor:
    # PyTorch does not copy the input, so neither does this, unless a gradient of that size follows anyway.
    needs_gradient = input.requires_grad and torch.is_grad_enabled()
    return torch.ops.foveal.grid_sample(input.contiguous() if needs_gradient else input, *others).contiguous()


def _route_operator(operator: Any, kernel: Callable[..., Any]) -> None:
    def above_autograd(keys: Any, *arguments: Any) -> Any:
        if _is_plain_cpu(arguments[0]):
            return kernel(*arguments)
        return operator.redispatch(keys & torch._C._after_autograd_keyset, *arguments)

    # torch.compile remembers which kernel a key leads to. And it crashes once the Autograd alias has been overridden
    # and restored, so only the CPU's own keys are used.
    _routes.callback(operator._dispatch_cache.clear)
    library = torch.library.Library(operator.namespace, "IMPL")
    _routes.callback(library._destroy)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="(?s).*Overriding a previously registered kernel")
        library.impl(operator, kernel, "CPU", allow_override=True)
        library.impl(operator, above_autograd, "AutogradCPU", with_keyset=True, allow_override=True)
    operator._dispatch_cache.clear()


def _route_function(module: Any, name: str, replacement: Callable[..., Tensor | None]) -> None:
    """For plain Python. The replacement returns None to leave a call to the original."""
    original = getattr(module, name)

    @functools.wraps(original)
    def routed(*arguments: Any, **keywords: Any) -> Tensor:
        result = None if keywords or torch.jit.is_tracing() else replacement(*arguments)
        return original(*arguments, **keywords) if result is None else result

    # What is scripted or traced meanwhile must outlive the routing. It still reaches foveal through the operators.
    routed.__prepare_scriptable__ = lambda: getattr(original, "__original_fn", original)  # type: ignore[attr-defined]
    routed.__dict__.pop("__script_if_tracing_wrapper", None)
    setattr(module, name, routed)
    _routes.callback(setattr, module, name, original)


def _batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor | None:
    if not _is_plain_cpu(boxes):
        return None
    return torch.ops.foveal.batched_nms(boxes, scores, idxs.cpu(), iou_threshold)


def _multi_scale(
    levels: list[Tensor],
    boxes: list[Tensor],
    size: list[int],
    sampling_ratio: int,
    scales: list[float] | None,
    mapper: Any,
) -> Tensor | None:
    from torchvision.ops.poolers import LevelMapper

    if not scales or type(mapper) is not LevelMapper or not _is_plain_cpu(levels[0]) or len(boxes) > levels[0].size(0):
        return None
    octaves = int(-math.log2(scales[0])), int(-math.log2(scales[-1]))
    is_usual = (mapper.k_min, mapper.k_max) == octaves and mapper.eps == 1e-6 and len(scales) == len(levels)
    if not is_usual or not isinstance(mapper.s0, int) or not isinstance(mapper.lvl0, int):
        return None
    rois = join_boxes("MultiScaleRoIAlign", boxes, levels[0])
    maps = [level.contiguous() for level in levels]
    options = (scales, *size, sampling_ratio, mapper.s0, mapper.lvl0)
    return _tied(torch.ops.foveal.multi_scale_roi_align(maps, _boxes(rois), *options), rois)


def _route_everything() -> None:
    for operator in (torch.ops.aten.grid_sampler_2d, torch.ops.aten.grid_sampler_3d):
        _route_operator(operator.default, _grid_sample)
    if importlib.util.find_spec("torchvision") is None:
        return
    from torchvision.ops import boxes, poolers

    kernels = {name: _region_kernel(name) for name in ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool")}
    kernels["nms"], kernels["deform_conv2d"] = torch.ops.foveal.nms, _deform_conv2d
    for name, kernel in kernels.items():
        _route_operator(getattr(torch.ops.torchvision, name).default, kernel)
    # The helpers, and not the public functions, which callers may have imported by name already.
    _route_function(boxes, "_batched_nms_vanilla", _batched_nms)
    _route_function(boxes, "_batched_nms_coordinate_trick", _batched_nms)
    _route_function(poolers, "_multiscale_roi_align", _multi_scale)


class Acceleration:
    """One call of :func:`accelerate`. It holds until :meth:`undo`, or the end of its ``with`` block."""

    def __init__(self, box_gradients: bool) -> None:
        require()
        self.box_gradients = box_gradients
        with _lock:
            if not _active:
                try:
                    _route_everything()
                except BaseException:
                    _routes.close()
                    raise
            _active.append(self)

    def undo(self) -> None:
        """Takes this call back. With the last one, all operators are as they were."""
        with _lock:
            if self in _active:
                _active.remove(self)
            if not _active:
                _routes.close()

    def __enter__(self) -> "Acceleration":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def accelerate(*, box_gradients: bool = False) -> Acceleration:
    """Makes torchvision's operators and PyTorch's ``grid_sample`` run on foveal for CPU tensors, in the whole process.

    It takes effect at once, also for models that exist already and for scripted ones. Results keep their types and
    strides. Call it plainly, or use it in a ``with`` statement; calls nest.

    Args:
        box_gradients: Let gradients reach the boxes. By default they stay constants, as in torchvision.
    """
    return Acceleration(box_gradients)
