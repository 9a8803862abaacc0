"""Small calls that reach every kernel which the adapters and stand-ins can reach, and their comparison with the CPU.

Planar features take a kernel's scalar variant, and channels-last ones its vector variant. A second derivative takes
the general variant. The numbers come from a private generator, so the program's own random numbers do not change.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

_ops = torch.ops.foveal
# Relative to a tensor's largest element. A wrong kernel is off by far more than any rounding.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
_TF32_TOLERANCE = 1e-2


class Case(NamedTuple):
    label: str
    call: Callable[..., Tensor]
    inputs: Sequence[Tensor]  # on the CPU
    is_differentiable: bool = True
    least_tolerance: float = 0


class _Draw:
    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype, self.wide = dtype, torch.promote_types(dtype, torch.float32)
        self.generator = torch.Generator().manual_seed(0)

    def uniform(self, *shape: int, low: float = -1, high: float = 1) -> Tensor:
        """In the type of coordinates."""
        return torch.empty(shape, dtype=self.wide, device="cpu").uniform_(low, high, generator=self.generator)

    def features(self, *shape: int) -> Tensor:
        return (self.uniform(*shape) if self.dtype.is_floating_point else self.uniform(*shape, low=0, high=127)).to(
            self.dtype
        )

    def layouts(self, *extent: int) -> Iterator[tuple[str, Tensor]]:
        yield "planar", self.features(2, 6, *extent)
        yield "channels last", self.features(2, *extent, 16).movedim(-1, 1)

    def boxes(self, count: int, side: float) -> Tensor:
        corners = self.uniform(count, 2, low=0, high=0.7 * side)
        return torch.cat([corners, corners + self.uniform(count, 2, low=0.1 * side, high=0.5 * side)], 1)

    def turned(self, count: int, side: float) -> Tensor:
        return torch.cat([self.boxes(count, side), self.uniform(count, 1, low=0, high=90)], 1)

    def corners(self, count: int, side: float) -> Tensor:
        return self.boxes(count, side)[:, [0, 1, 2, 1, 2, 3, 0, 3]] + self.uniform(count, 8)

    def in_images(self, boxes: Tensor) -> Tensor:
        return torch.cat([self.uniform(len(boxes), 1, low=0, high=1).round(), boxes], 1)


def _outcomes(case: Case, device: torch.device) -> list[Tensor]:
    """The result, and the gradients of first and second order."""
    inputs = [x.detach().to(device) for x in case.inputs]
    wanted = [x.requires_grad_() for x in inputs if x.is_floating_point() and case.is_differentiable]
    results = [case.call(*inputs)]
    if results[0].requires_grad:
        draw = _Draw(torch.float32)
        cotangent = draw.uniform(*results[0].shape).to(device).requires_grad_()
        # The caller may be the device's own autograd thread, which is waiting for this one.
        with torch.autograd.set_multithreading_enabled(False):
            derivatives = torch.autograd.grad((results[0] * cotangent).sum(), wanted, create_graph=True)
            penalty = torch.stack([(x * draw.uniform(*x.shape).to(device)).sum() for x in derivatives]).sum()
            curvatures = torch.autograd.grad(penalty, [cotangent, *wanted], allow_unused=True)
        results += [*derivatives, *(x for x in curvatures if x is not None)]
    return [x.detach().cpu() for x in results]


def on_cpu(case: Case) -> list[Tensor]:
    return _outcomes(case, torch.device("cpu"))


def is_close(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    if actual.shape != expected.shape:
        return False
    allowed = 1 if expected.dtype == torch.uint8 else 0
    return bool(
        (actual.double() - expected.double()).abs().max()
        <= (tolerance * expected.abs().max() if expected.is_floating_point() else allowed)
    )


def first_difference(case: Case, device: torch.device) -> str:
    """Names the first outcome that is not the CPU's, if there is one."""
    tolerance = max(TOLERANCES.get(case.inputs[0].dtype, 0), case.least_tolerance)
    for index, (expected, actual) in enumerate(zip(on_cpu(case), _outcomes(case, device), strict=True)):
        if not is_close(actual, expected, tolerance):
            return "a gradient" if index else "the result"
    return ""


def attention(dtype: torch.dtype) -> Iterator[Case]:
    draw = _Draw(dtype)
    shapes, starts = torch.tensor([[5, 4], [3, 2]], device="cpu"), torch.tensor([0, 20], device="cpu")

    def attend(value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
        return _ops.deform_attn(value, shapes, starts, locations, weights)

    def attend_unevenly(value: Tensor, locations: Tensor, weights: Tensor, *levels: Tensor) -> Tensor:
        return _ops.deform_attn(
            value, *levels, locations.flatten(3, 4), weights.flatten(3).to(dtype), None, [2, 4], True
        )

    for depth in (6, 32):
        inputs = (
            draw.features(2, 26, 2, depth),
            draw.uniform(2, 5, 2, 2, 3, 2, low=-0.1, high=1.1),
            draw.uniform(2, 5, 2, 2, 3),
        )
        yield Case(f"a depth of {depth}", attend, inputs)
    yield Case("discrete points", attend_unevenly, (*inputs, shapes, starts))


def suppression(dtype: torch.dtype) -> Iterator[Case]:
    draw = _Draw(dtype)
    boxes, scores = draw.boxes(70, 60).to(dtype), draw.uniform(70)
    turned = torch.cat([boxes, draw.uniform(70, 1, low=0, high=90).to(dtype)], 1)
    case = functools.partial(Case, is_differentiable=False)
    yield case("upright boxes", lambda *x: _ops.nms(*x, 0.4), (boxes, scores))
    yield case("classes", lambda *x: _ops.batched_nms(*x, 0.4), (boxes, scores, (3 * scores).long()))
    yield case("Fast NMS", lambda *x: _ops.nms(*x, 0.4, None, "xyxy", "iou", False), (boxes, (50 * scores).long()))
    yield case("ProbIoU", lambda *x: _ops.nms(*x, 0.6, None, "cxcywhr", "probiou", False), (turned, scores))
    yield case("rotated boxes", lambda *x: _ops.nms(*x, 0.4, None, "cxcywhr"), (turned, scores))
    yield case("four corners", lambda *x: _ops.nms(*x, 0.4, None, "xyxyxyxy"), (draw.corners(70, 60).to(dtype), scores))
    yield case("centres and sides", lambda *x: _ops.nms(*x, 0.4, None, "cxcywh"), (boxes, scores))
    # So many are sorted in another way, and compared in several rounds.
    yield case("many boxes", lambda *x: _ops.nms(*x, 0.4, 40), (boxes.repeat(150, 1), draw.uniform(10_500)))


def regions(dtype: torch.dtype) -> Iterator[Case]:
    draw = _Draw(dtype)

    def align(features: Tensor, rois: Tensor) -> Tensor:
        return _ops.roi_align(features, rois, 0.5, 3, 2, 0, True)

    def align_levels(fine: Tensor, coarse: Tensor, *lists: Tensor) -> Tensor:
        rois = _ops._constant_boxes(_ops._try_joining([own / 8 for own in lists], 4))
        return _ops.multi_scale_roi_align([fine, coarse], rois, [0.5, 0.25], 3, 2, 2, 6, 2, contiguous=True)

    rois = draw.in_images(draw.boxes(5, 20))
    lists = (8 * draw.boxes(7, 20)).long().split([3, 4])  # integers, which get no gradient
    for (layout, fine), (_, coarse) in zip(draw.layouts(10, 11), draw.layouts(5, 6), strict=True):
        yield Case(layout, align, (fine, rois))
        yield Case(f"{layout}, with levels", align_levels, (fine, coarse, *lists))


def rotated_regions(dtype: torch.dtype) -> Iterator[Case]:
    draw = _Draw(dtype)
    rois = draw.in_images(draw.turned(5, 20))
    for layout, features in draw.layouts(10, 11):
        yield Case(layout, lambda *x: _ops.roi_align_rotated(*x, 0.5, 3, 2, 2, True), (features, rois))


def pooling(dtype: torch.dtype) -> Iterator[Case]:
    draw = _Draw(dtype)

    def pool(features: Tensor, rois: Tensor) -> Tensor:
        maxima, argmax = _ops._unrounded_roi_pool(features, rois, 0.5, 3, 2)
        sums = _ops.roi_pool_backward(maxima, rois, argmax, 0.5, 3, 2, *features.shape)
        return torch.cat([maxima.flatten(), sums.flatten()])

    for layout, features in draw.layouts(10, 11):
        yield Case(layout, pool, (features, draw.in_images(draw.boxes(5, 20))), is_differentiable=False)


def _convolved(*factors: Tensor, groups: int) -> Tensor:
    return _ops.deform_conv2d(*factors, 1, 1, 0, 0, 1, 1, groups, 2, True)


def convolution(dtype: torch.dtype) -> Iterator[Case]:
    draw = _Draw(dtype)
    # One group takes other columns, and one filter for each group another product.
    for (layout, features), (groups, filters) in itertools.product(draw.layouts(5, 6), [(2, 4), (1, 4), (2, 2)]):
        weight, bias = draw.features(filters, features.size(1) // groups, 2, 2), draw.features(filters)
        inputs = features, weight, draw.features(2, 16, 4, 5), draw.features(2, 8, 4, 5), bias
        label = f"{layout}, {filters} filters in {groups} groups"
        yield Case(label, functools.partial(_convolved, groups=groups), inputs, True, _TF32_TOLERANCE)


def aggregation(dtype: torch.dtype) -> Iterator[Case]:
    draw = _Draw(dtype)
    for depth in (3, 16):
        inputs = draw.features(2, 5, 6, 2 * depth), draw.features(2, 5, 6, 2, 9, 2), draw.features(2, 5, 6, 2, 9)
        yield Case(f"a depth of {depth}", lambda *x: _ops.deform_aggregate(*x, [3, 3], *[[1, 1]] * 3, 1.5), inputs)


def soft_suppression(dtype: torch.dtype) -> Iterator[Case]:
    draw = _Draw(dtype)

    def lowered(boxes: Tensor, scores: Tensor, method: str) -> Tensor:
        kept, final = _ops.soft_nms(boxes, scores, 0.3, 0.5, 0.01, method)
        return torch.zeros_like(scores).index_copy_(0, kept, final)

    inputs = draw.boxes(70, 60).to(dtype), draw.uniform(70, low=0)
    for method in ("linear", "gaussian"):
        yield Case(method, functools.partial(lowered, method=method), inputs, is_differentiable=False)


def components(dtype: torch.dtype) -> Iterator[Case]:
    masks = (_Draw(torch.float32).uniform(2, 20, 70) > 0.2).to(dtype)
    yield Case("pictures", lambda x: torch.stack(_ops.connected_components(x)), [masks], is_differentiable=False)


def bicubic(dtype: torch.dtype) -> Iterator[Case]:
    draw = _Draw(dtype)
    for layout, features in (*draw.layouts(6, 7), ("a volume", draw.features(1, 2, 4, 4, 5))):
        grid = 1.1 * draw.uniform(len(features), *features.shape[2:], features.dim() - 2)
        yield Case(layout, lambda *x: _ops.grid_sample(*x, 2, 0, False), (features, grid))


def overlap(dtype: torch.dtype) -> Iterator[Case]:
    draw = _Draw(dtype)
    measures = ("xyxy", "iou"), ("cxcywh", "iou"), ("xyxy", "giou"), ("xyxy", "ciou")
    for (fmt, mode), counts in zip(measures, itertools.cycle([(3, 140), (40, 5)]), strict=False):
        lists = [draw.boxes(count, 30).to(dtype) for count in counts]
        yield Case(f"{mode} of {fmt}", functools.partial(_ops.box_iou, fmt=fmt, mode=mode), lists)
    as_a_loss = functools.partial(_ops.box_iou, mode="ciou", paired=True, epsilons=[1e-7, 1e-7])
    yield Case("ciou of pairs", as_a_loss, [draw.boxes(70, 30).to(dtype) for _ in range(2)])
    turned, corners = ([make(count, 30).to(dtype) for count in (3, 9)] for make in (draw.turned, draw.corners))
    cuboids = [torch.cat([own[:, :2], own[:, :1] / 8, own[:, 2:4], own[:, 3:]], 1) for own in turned]
    for fmt, lists in (("cxcywhr", turned), ("xyxyxyxy", corners), ("cxcyczwhdr", cuboids)):
        yield Case(f"iou of {fmt}", functools.partial(_ops.box_iou, fmt=fmt), lists, fmt != "xyxyxyxy")


def pasting(dtype: torch.dtype) -> Iterator[Case]:
    draw = _Draw(dtype)
    inputs = draw.features(3, 6, 6), draw.boxes(3, 16).long()
    for width in (16, 19):
        yield Case(f"a width of {width}", functools.partial(_ops.paste_masks, height=14, width=width), inputs)


def _pictures(draw: _Draw) -> Iterator[tuple[str, Tensor]]:
    yield from draw.layouts(9, 12)
    yield "a thin picture", draw.features(1, 3, 3, 7)  # which is not tiled


def _warped(features: Tensor, matrix: Tensor, mode: int) -> Tensor:
    return _ops.warp(features, matrix, features.shape[2:], mode, 0, [3.0])


def _faded(warped: Tensor, fade: Any, *arguments: Any) -> Tensor:
    fade(warped, *arguments, [float(level) for level in range(warped.size(1))])
    return warped


def warp(dtype: torch.dtype) -> Iterator[Case]:
    draw = _Draw(dtype)
    entries = [0.91, 0.23, -0.47, -0.19, 1.07, 0.61, 0.0031, -0.0043, 1]
    homography = torch.tensor(entries, dtype=draw.wide, device="cpu").view(3, 3)
    for layout, features in _pictures(draw):
        yield Case(
            f"{layout}, bilinear", functools.partial(_warped, mode=0), (features, homography), dtype.is_floating_point
        )
        if dtype.is_floating_point:
            yield Case(f"{layout}, bicubic", functools.partial(_warped, mode=2), (features, homography[:2]))
        yield Case(
            f"{layout}, faded", lambda x: _faded(x.clone(), _ops._fade_warp_, entries, *x.shape[2:]), [features], False
        )
    for layout, features in draw.layouts(3, 4, 5) if dtype.is_floating_point else ():
        matrix = torch.eye(3, 4, device="cpu") + 0.2 * draw.uniform(2, 3, 4)
        yield Case(f"a volume, {layout}", functools.partial(_warped, mode=0), (features, matrix))


def flow_warp(dtype: torch.dtype) -> Iterator[Case]:
    draw = _Draw(dtype)
    for layout, features in _pictures(draw):
        inputs = features, 2 * draw.uniform(len(features), 2, *features.shape[2:])
        yield Case(layout, lambda *x: _ops.flow_warp(*x, 0, 0, [3.0]), inputs, dtype.is_floating_point)
        yield Case(f"{layout}, faded", lambda x, flow: _faded(x.clone(), _ops._fade_flow_warp_, flow[0]), inputs, False)


def lookup(dtype: torch.dtype) -> Iterator[Case]:
    draw = _Draw(dtype)
    for (layout, first), (_, second) in zip(draw.layouts(5, 9), draw.layouts(24, 30), strict=True):
        centres = draw.uniform(2, 2, 5, 9, low=-1, high=30)
        centres[0] /= 4  # so that one image's windows overlap, and the other's are scattered
        yield Case(layout, lambda a, b, at: _ops.correlation(a, b, 1, at, 1), (first, second, centres))
        pair = first, draw.features(*first.shape)
        yield Case(f"{layout}, a cost volume", lambda a, b: _ops.correlation(a, b, 1, None, 1), pair)


PROBES: dict[str, Callable[[torch.dtype], Iterator[Case]]] = {
    "batched_nms": suppression,
    "box_iou": overlap,
    "connected_components": components,
    "correlation": lookup,
    "deform_aggregate": aggregation,
    "deform_attn": attention,
    "deform_conv2d": convolution,
    "flow_warp": flow_warp,
    "grid_sample": bicubic,
    "multi_scale_roi_align": regions,
    "nms": suppression,
    "paste_masks": pasting,
    "roi_align": regions,
    "roi_align_rotated": rotated_regions,
    "roi_pool": pooling,
    "soft_nms": soft_suppression,
    "warp": warp,
}
