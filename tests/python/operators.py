"""The entries of the test matrix. A new operator adds one here, and test_matrix.py does the rest."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from support import random_rois
from torch.utils._python_dispatch import TorchDispatchMode

import foveal


@dataclass(frozen=True)
class Entry:
    call: Callable  # takes tensors alone, and is valid TorchScript
    inputs: Callable  # from a scale (0 is tiny), random float64 inputs whose sizes all depend on it
    coordinates: tuple[int, ...] = (1,)  # the inputs that may be of another type than the features
    differentiable: bool = True
    device: str = "cpu"

    def on(self, device):
        return replace(self, device=device, inputs=lambda scale: tuple(x.to(device) for x in self.inputs(scale)))

    @property
    def name(self):
        return self.call.__name__

    def wrt(self, inputs):
        return [i for i, x in enumerate(inputs) if x.is_floating_point() and self.differentiable]


class Recorder(TorchDispatchMode):
    """Notes the calls of foveal's operators."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "foveal":
            self.calls.append((operator, args))
        return operator(*args, **(kwargs or {}))


class Wrapper(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def dynamic_sizes(traced, other):
    """For torch.export: the sizes in which two sets of inputs differ."""
    return tuple(
        [torch.export.Dim.DYNAMIC if m != n else None for m, n in zip(a.shape, b.shape, strict=True)]
        for a, b in zip(traced, other, strict=True)
    )


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def map_and_boxes(scale, channels=2):
    height, width = 4 + 3 * scale, 5 + 4 * scale
    features = randn(2 + scale % 2, channels * (1 + 2 * scale), height, width)
    return features, random_rois(3 + 5 * scale, 2, 2 * height, 2 * width)


def detections(scale):
    count = 12 + 50 * scale
    return random_rois(count, 1, 20, 20)[:, 1:].contiguous(), randn(count)


def roi_align(x, rois):
    return foveal.roi_align(x, rois, (2, 3), 0.5, 2, True)


def roi_align_adaptive(x, rois):
    return foveal.roi_align(x, rois, 2, 0.5)


def roi_pool(x, rois):
    return foveal.roi_pool(x, rois, (2, 3), 0.5)


def ps_roi_align(x, rois):
    return foveal.ps_roi_align(x, rois, (2, 1), 0.5, 2)


def ps_roi_pool(x, rois):
    return foveal.ps_roi_pool(x, rois, (1, 2), 0.5)


def multi_scale_roi_align(fine, coarse, rois):
    return torch.ops.foveal.multi_scale_roi_align([fine, coarse], rois, [0.5, 0.25], 2, 2, 2, 4, 2)


def pyramid_and_boxes(scale):
    fine, rois = map_and_boxes(scale, channels=1)
    return fine, randn(*fine.shape[:2], 2 + 2 * scale, 3 + 2 * scale), rois


def grid_sample(x, grid):
    return foveal.grid_sample(x, grid)


def grid_sample_bicubic(x, grid):
    return foveal.grid_sample(x, grid, "bicubic", "reflection", True)


def grid_sample_volume(x, grid):
    return foveal.grid_sample(x, grid, "bilinear", "border")


def grid_sample_nearest_volume(x, grid):
    return foveal.grid_sample(x, grid, "nearest")


def image_and_grid(scale):
    return map_and_boxes(scale)[0], 0.7 * randn(2 + scale % 2, 2 + 2 * scale, 3 + 3 * scale, 2)


def volume_and_grid(scale):
    return randn(2, 2 + scale, 2 + scale, 3 + scale, 3 + 2 * scale), 0.7 * randn(2, 2, 1 + 2 * scale, 2 + 3 * scale, 3)


def deform_conv2d(x, offset, weight, bias, mask):
    return foveal.deform_conv2d(x, offset, weight, bias, padding=(1, 0), mask=mask)


def convolution_inputs(scale):
    """Two groups and two offset groups. Only the batch and the map follow the scale, as in a model."""
    images, height, width, channels = 1 + scale % 3, 2 + 2 * scale, 3 + 3 * scale, 1 if scale == 0 else 9
    planes = [randn(images, count, height + 1, width - 1) for count in (16, 8)]
    weight = randn(2 * channels, channels, 2, 2) / 3
    return randn(images, 2 * channels, height, width), planes[0], weight, randn(2 * channels), planes[1]


def deform_attn(value, shapes, starts, locations, weights):
    return foveal.deform_attn(value, shapes, starts, locations, weights)


def attention_inputs(images, queries, heads, depth, levels, points):
    shapes = torch.tensor(levels)
    areas, samples = shapes.prod(1), (images, queries, heads, len(levels), points)
    value = randn(images, int(areas.sum()), heads, depth)
    return value, shapes, areas.cumsum(0) - areas, 0.5 + 0.3 * randn(*samples, 2), randn(*samples)


def nms(boxes, scores):
    return foveal.nms(boxes, scores, 0.2)


def batched_nms(boxes, scores, classes):
    return foveal.batched_nms(boxes, scores, classes, 0.1, max_output=30)


ENTRIES = [
    Entry(roi_align, map_and_boxes),
    Entry(roi_align_adaptive, map_and_boxes),
    Entry(roi_pool, map_and_boxes),
    Entry(ps_roi_align, map_and_boxes),
    Entry(ps_roi_pool, map_and_boxes),
    Entry(multi_scale_roi_align, pyramid_and_boxes, coordinates=(2,)),
    Entry(grid_sample, image_and_grid),
    Entry(grid_sample_bicubic, image_and_grid),
    Entry(grid_sample_volume, volume_and_grid),
    Entry(grid_sample_nearest_volume, volume_and_grid),
    Entry(deform_conv2d, convolution_inputs, coordinates=(1, 4)),
    Entry(
        deform_attn,
        lambda n: attention_inputs(1 + n % 3, 2 + 9 * n, 2, 2 + n, [(2 + n, 3), (1, 2)], 2),
        coordinates=(3,),
    ),
    Entry(nms, detections, differentiable=False),
    Entry(batched_nms, lambda scale: (*detections(scale), torch.arange(12 + 50 * scale) % 3), differentiable=False),
]
