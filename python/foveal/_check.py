"""Compares every operator and its first two derivatives on a device with the CPU."""

from collections.abc import Callable

import torch
from torch import Tensor

import foveal

Outcomes = dict[str, list[Tensor]]


def _calls() -> dict[str, tuple[Callable[..., Tensor], list[Tensor]]]:
    generator = torch.Generator().manual_seed(0)

    def rand(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float64)

    corners = rand(1500, 2) * 24 - 2
    boxes = torch.cat([corners, corners + 14 * rand(1500, 2)], dim=1)
    maps, rois = rand(2, 36, 20, 24), torch.cat([(rand(40, 1) * 2).floor(), boxes[:40]], dim=1)
    levels = torch.tensor([[6, 5], [3, 2]]), torch.tensor([0, 30])
    return {
        "roi_align": (lambda x, r: foveal.roi_align(x, r, 3, aligned=True), [maps, rois]),
        "roi_pool": (lambda x, r: foveal.roi_pool(x, r, 3), [maps, rois]),
        "ps_roi_align": (lambda x, r: foveal.ps_roi_align(x, r, 3), [maps, rois]),
        "ps_roi_pool": (lambda x, r: foveal.ps_roi_pool(x, r, 3), [maps, rois]),
        "MultiScaleRoIAlign": (
            lambda x, y, b: foveal.MultiScaleRoIAlign(["x", "y"], 3, 2, canonical_scale=100)(
                {"x": x, "y": y}, [b], [(20, 24)]
            ),
            [maps, rand(2, 36, 10, 12), boxes[:40]],
        ),
        "nms": (lambda b, s: foveal.nms(b, s, 0.5), [boxes, rand(1500)]),
        "batched_nms": (lambda b, s: foveal.batched_nms(b, s, (b[:, 0] * 99).long() % 3, 0.5), [boxes, rand(1500)]),
        "grid_sample": (
            lambda x, g: foveal.grid_sample(x, g, "bicubic", "reflection"),
            [maps, rand(2, 7, 9, 2) * 3 - 1.5],
        ),
        "grid_sample of a volume": (foveal.grid_sample, [rand(2, 3, 5, 6, 7), rand(2, 3, 4, 5, 3) * 3 - 1.5]),
        "deform_conv2d": (
            lambda x, o, w, b, m: foveal.deform_conv2d(x, o, w, b, mask=m),
            [maps, rand(2, 36, 18, 22) * 6 - 3, rand(6, 12, 3, 3) / 50, rand(6), rand(2, 18, 18, 22)],
        ),
        "deform_attn": (foveal.deform_attn, [rand(2, 36, 2, 8), *levels, rand(2, 9, 2, 2, 3, 2), rand(2, 9, 2, 2, 3)]),
    }


def outcomes(device: str) -> Outcomes:
    """For each operator in each memory format: its result, the gradients of a loss, and those of a penalty on them."""
    found = {}
    for name, (call, tensors) in _calls().items():
        for layout in (torch.contiguous_format, torch.channels_last):
            inputs = [
                x.to(device, memory_format=layout if x.dim() == 4 else torch.preserve_format, copy=True)
                for x in tensors
            ]
            trainable = [x.requires_grad_() for x in inputs if x.is_floating_point()]
            results = [call(*inputs)]
            if results[0].is_floating_point():
                slopes = torch.autograd.grad(results[0].sin().sum(), trainable, create_graph=True)
                results += [*slopes, *torch.autograd.grad([slope.square().sum() for slope in slopes], trainable)]
            found[f"{name}, {layout}"] = [result.detach().cpu() for result in results]
    return found


def disagreements(actual: Outcomes, expected: Outcomes) -> list[str]:
    def agree(a: Tensor, b: Tensor) -> bool:
        return a.shape == b.shape and bool((a - b).abs().max() <= 1e-9 * b.abs().max())

    return [name for name in expected if not all(map(agree, actual[name], expected[name]))]
