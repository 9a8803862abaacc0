"""The kinds of work that are timed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from inputs import PHOTO, boxes, distinct_scores, flow
from torch import Tensor

Inputs = tuple[Tensor, ...]


@dataclass(frozen=True)
class OnnxNode:
    """The same work as one ONNX node, for the inference engines."""

    op: str
    feeds: Callable[..., Sequence[Tensor]]
    attributes: dict[str, Any] = field(default_factory=dict)
    constants: tuple[int, ...] = ()  # feeds that an engine may pre-pack


@dataclass(frozen=True)
class Workload:
    name: str
    inputs: Callable[[], Inputs]
    call: Callable[..., Tensor]  # (library, *inputs)
    wrt: tuple[int, ...] = ()  # inputs to differentiate; none times the forward pass alone
    onnx: OnnxNode | None = None
    floor: "Workload | None" = None  # work that no implementation could beat, if that is not a copy
    is_sparse: bool = False  # reads only a little of its first input, which then does not count towards the floor
    threads: int | None = None
    features: tuple[int, ...] = (0,)  # the inputs that share a type and a format, as coordinates need not
    is_narrow: bool = False  # they have 16 bits

    def trained(self, *wrt: int) -> "Workload":
        return replace(
            self, name=f"{self.name}+backward", wrt=wrt, onnx=None, floor=self.floor and self.floor.trained(0, 2)
        )

    def sparse(self) -> "Workload":
        return replace(self, is_sparse=True)

    def on_one_thread(self) -> "Workload":
        return replace(self, name=f"{self.name}-one-thread", threads=1)

    def converted(self, suffix: str, convert: Callable[[int, Tensor], Tensor]) -> "Workload":
        def inputs() -> Inputs:
            return tuple(convert(i, x) if x.is_floating_point() else x for i, x in enumerate(self.inputs()))

        return replace(self, name=f"{self.name}-{suffix}", inputs=inputs, onnx=None)

    def in_type(self, dtype: torch.dtype) -> "Workload":
        """Coordinates are never narrowed."""
        is_narrow = dtype.itemsize == 2
        suffix = str(dtype).removeprefix("torch.")
        converted = self.converted(suffix, lambda i, x: x.to(dtype) if i in self.features or not is_narrow else x)
        return replace(converted, is_narrow=is_narrow)

    def channels_last(self) -> "Workload":
        def convert(index: int, x: Tensor) -> Tensor:
            return x.movedim(1, -1).contiguous().movedim(-1, 1) if index in self.features else x

        return self.converted("channels-last", convert)

    def for_pytorch(self) -> "Workload":
        """Its CPU kernels refuse 16-bit features or sum in 16 bits, so they get float32, as under autocast."""

        def widened(library: Any, *inputs: Tensor) -> Tensor:
            wide = [x.float() if i in self.features else x for i, x in enumerate(inputs)]
            return self.call(library, *wide).to(inputs[0].dtype)

        return replace(self, call=widened) if self.is_narrow else self


def region(
    name: str,
    shape: tuple[int, int, int, int],
    count: int,
    sides: tuple[float, float],
    size: tuple[int, int],
    stride: int,
    *options: Any,
) -> Workload:
    """`name` starts with the operator's. `sides` is the range of the boxes' sizes in the image."""
    operator = name.split("/")[0]

    def inputs() -> Inputs:
        margin = 2 if operator == "ps_roi_pool" else 0  # torchvision's gradient is wrong on the last row and column
        image = ((shape[2] - margin) * stride, (shape[3] - margin) * stride)
        index = torch.randint(shape[0], (count, 1)).sort(0).values.float()
        return torch.randn(shape), torch.cat([index, boxes(count, *sides, image)], 1)

    onnx = None
    if operator == "roi_align":
        attributes = {
            "output_height": size[0],
            "output_width": size[1],
            "spatial_scale": 1 / stride,
            "sampling_ratio": max(options[0], 0),
            "coordinate_transformation_mode": "half_pixel" if options[1] else "output_half_pixel",
        }
        onnx = OnnxNode("RoiAlign", lambda x, r: (x, r[:, 1:], r[:, 0].long()), attributes)
    if operator == "roi_pool":
        onnx = OnnxNode("MaxRoiPool", lambda x, r: (x, r), {"pooled_shape": size, "spatial_scale": 1 / stride})
    return Workload(name, inputs, lambda lib, x, r: getattr(lib, operator)(x, r, size, 1 / stride, *options), onnx=onnx)


def pyramid(name: str, count: int, size: int, channels: int = 256, image: tuple[int, int] = PHOTO) -> Workload:
    def inputs() -> Inputs:
        levels = [torch.randn(1, channels, image[0] // stride, image[1] // stride) for stride in (4, 8, 16, 32)]
        return (*levels, boxes(count, 24, 600, image))

    def call(lib: Any, *tensors: Tensor) -> Tensor:
        pool = lib.MultiScaleRoIAlign(list("0123"), size, 2)
        return pool(dict(zip("0123", tensors[:4], strict=True)), [tensors[4]], [image])

    return Workload(f"multi_scale_roi_align/{name}", inputs, call, features=(0, 1, 2, 3))


def suppression(name: str, make_boxes: Callable[[], Tensor], threshold: float) -> Workload:
    def inputs() -> Inputs:
        made = make_boxes()
        return made, distinct_scores(len(made))

    def feeds(dets: Tensor, scores: Tensor) -> Inputs:
        return dets[None], scores[None, None], torch.tensor([len(dets)]), torch.tensor([threshold])

    onnx = OnnxNode("NonMaxSuppression", feeds, constants=(2, 3))
    return Workload(f"nms/{name}", inputs, lambda lib, b, s: lib.nms(b, s, threshold), onnx=onnx)


def suppression_by_class(name: str, make_boxes: Callable[[], Tensor], classes: int) -> Workload:
    def inputs() -> Inputs:
        made = make_boxes()
        return made, distinct_scores(len(made)), torch.randint(classes, (len(made),))

    return Workload(f"batched_nms/{name}", inputs, lambda lib, b, s, c: lib.batched_nms(b, s, c, 0.5))


def warp(
    name: str, shape: tuple[int, ...], mode: str = "bilinear", padding: str = "zeros", points: tuple[int, ...] = ()
) -> Workload:
    """Along a smooth flow, or at a grid of random `points`."""

    def inputs() -> Inputs:
        features = torch.randn(shape)
        return features, torch.rand(shape[0], *points, len(points)) * 2 - 1 if points else flow(shape[0], shape[2:], 6)

    attributes = {"mode": mode.removeprefix("bi"), "padding_mode": padding, "align_corners": 1}
    return Workload(
        f"grid_sample/{name}",
        inputs,
        lambda lib, x, grid: lib.grid_sample(x, grid, mode, padding, True),
        onnx=OnnxNode("GridSample", lambda *tensors: tensors, attributes),
    )


def sparse_probe(name: str, size: tuple[int, int]) -> Workload:
    """A few points read from one constant picture, which the whole batch shares."""

    def inputs() -> Inputs:
        picture = torch.rand(1, 2, *size, dtype=torch.float64).expand(100, -1, -1, -1)
        return picture, torch.rand(100, 13, 13, 2, dtype=torch.float64) * 2 - 1

    def call(lib: Any, picture: Tensor, grid: Tensor) -> Tensor:
        return lib.grid_sample(picture, grid, "bilinear", "border", True)

    return Workload(f"grid_sample/{name}", inputs, call, is_sparse=True).trained(1)


def eikonal(name: str, channels: int, side: int, points: int) -> Workload:
    """A penalty on the slope of a tri-plane field: its gradient is a second derivative."""

    def inputs() -> Inputs:
        return torch.randn(3, channels, side, side), torch.rand(3, 1, points, 2) * 1.96 - 0.98

    def call(lib: Any, planes: Tensor, grid: Tensor) -> Tensor:
        grid = grid.detach().requires_grad_()
        values = lib.grid_sample(planes, grid, "bilinear", "border", True)
        return torch.autograd.grad(values.square().sum(), grid, create_graph=True)[0]

    return Workload(f"grid_sample/{name}", inputs, call, wrt=(0,))


def deformable(
    name: str, shape: tuple[int, int, int, int], filters: int, groups: int = 1, offset_groups: int = 1
) -> Workload:
    images, channels, height, width = shape

    def inputs() -> Inputs:
        weight = torch.randn(filters, channels // groups, 3, 3) / math.sqrt(9 * channels / groups)
        offset = 2 * torch.randn(images, 18 * offset_groups, height, width)
        return torch.randn(shape), offset, weight, torch.rand(images, 9 * offset_groups, height, width)

    attributes = {"kernel_shape": [3, 3], "pads": [1] * 4, "group": groups, "offset_group": offset_groups}
    return Workload(
        f"deform_conv2d/{name}",
        inputs,
        lambda lib, x, offset, weight, mask: lib.deform_conv2d(x, offset, weight, padding=(1, 1), mask=mask),
        onnx=OnnxNode("DeformConv", lambda x, o, w, m: (x, w, o, torch.zeros(filters), m), attributes, (1, 3)),
        floor=Workload("conv2d", inputs, lambda _, x, o, weight, m: torch.conv2d(x, weight, padding=1, groups=groups)),
        features=(0, 2),
    )


def attention(name: str, queries: int, levels: list[tuple[int, int]], heads: int = 8, depth: int = 32) -> Workload:
    def inputs() -> Inputs:
        shapes, samples = torch.tensor(levels), (1, queries, heads, len(levels), 4)
        areas = shapes.prod(1)
        locations = torch.rand(1, queries, 1, 1, 1, 2) + 3 * torch.randn(*samples, 2) / shapes.flip(1)[:, None]
        weights = torch.randn(samples).flatten(3).softmax(-1).view(samples)
        return torch.randn(1, int(areas.sum()), heads, depth), shapes, areas.cumsum(0) - areas, locations, weights

    return Workload(f"deform_attn/{name}", inputs, lambda lib, *tensors: lib.deform_attn(*tensors))
