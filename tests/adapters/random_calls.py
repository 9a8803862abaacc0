"""Seeded random calls of everything that accelerate() replaces."""

import importlib
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from unittest import mock

import torch
from torch.nn.functional import grid_sample

from foveal import _plain
from foveal._accelerate.adapters.torchvision import raft as raft_adapter
from support import random_rois, with_layout

LAYOUTS = ["contiguous", "contiguous", "channels_last", "sliced"]


@dataclass
class Call:
    function: Callable
    tensors: list
    is_exact: bool = False
    has_gradients: bool = True
    has_tangents: bool = True  # in the original
    original: Callable | None = None  # if the library's own cannot run on a CPU
    are_labels: bool = False  # of which one in 10,000 may differ
    rounds_twice: bool = False  # the original, and upwards, which makes its bytes brighter on average
    levels: int = 0  # by which integers that are wider than a byte may differ


def floating(draw):
    return draw.choice([torch.float32, torch.float64])


def features(draw, *shape, dtype):
    return with_layout(torch.rand(shape, dtype=dtype), draw.choice(LAYOUTS))


def sides(draw, count=2, least=2, most=20):
    return [draw.randint(least, most) for _ in range(count)]


def upright(count, scene=30):
    corners = torch.rand(count, 2, dtype=torch.float64) * scene
    return torch.cat([corners, corners + 1 + torch.rand(count, 2) * scene / 3], 1)


def turned(count):
    return torch.rand(count, 5).double() * torch.tensor([60, 60, 20, 20, 3]) + torch.tensor([0, 0, 2, 2, -1])


def sampling(rank):
    def make(draw, _):
        dtype, images = floating(draw), draw.randint(1, 3)
        x = features(draw, images, draw.choice([1, 3, 20]), *sides(draw, rank, 1, 9), dtype=dtype)
        grid = torch.randn(images, *sides(draw, rank, 1, 9), rank, dtype=dtype)
        if draw.random() < 0.8:  # enough samples for foveal to serve the backward pass too
            grid = grid.repeat_interleave(1 + 17_000 * rank // (grid.numel() * x.size(1)), 1)
        modes = ["bilinear", "nearest", "bicubic"][: 5 - rank]
        options = draw.choice(modes), draw.choice(["zeros", "border", "reflection"]), draw.random() < 0.5
        if has_nan := draw.random() < 0.4:  # on which PyTorch's own backward pass can crash
            grid[torch.rand(grid.shape) < 0.1] = math.nan
        return Call(lambda *t: grid_sample(*t, *options), [x, grid], options[0] == "nearest", not has_nan)

    return make


def regions(name):
    def make(draw, _):
        import torchvision

        dtype, bins, size = floating(draw), sides(draw, 2, 1, 3), sides(draw, 2, 6)
        x = features(draw, 2, draw.randint(1, 3) * math.prod(bins), *size, dtype=dtype)
        rois = random_rois(draw.randint(1, 9), 2, *size, 0.5).to(dtype).abs()
        if name == "ps_roi_pool":  # whose backward pass is wrong at the last row and column
            rois[:, 1:] %= min(size) - 3
        rois[:, 3:] = rois[:, 3:].maximum(rois[:, 1:3] + 0.3)
        options = (draw.choice([0.5, 1.0]), draw.choice([-1, 2]), draw.random() < 0.5)
        options = options[: {"roi_align": 3, "ps_roi_align": 2}.get(name, 1)]
        return Call(lambda *t: getattr(torchvision.ops, name)(*t, bins, *options), [x, rois], has_tangents=False)

    return make


def convolution(draw, _):
    import torchvision

    dtype, kernel, size, groups = floating(draw), sides(draw, 2, 1, 3), sides(draw, 2, 4, 9), draw.choice([1, 2])
    out = [side + 3 - taps for side, taps in zip(size, kernel, strict=True)]
    shapes = (2, 4, *size), (2, 2 * groups * math.prod(kernel), *out), (6, 4 // groups, *kernel), (6,)
    tensors = [features(draw, *shape, dtype=dtype) - 0.5 for shape in (*shapes, (2, groups * math.prod(kernel), *out))]
    return Call(
        lambda *t: torchvision.ops.deform_conv2d(*t[:4], padding=1, mask=t[4] if len(t) > 4 else None),
        tensors[: draw.choice([4, 5])],
        has_tangents=False,
    )


def suppression(draw, function, *others):
    count, threshold = draw.choice([0, 1, 40, 400]), draw.choice([0.1, 0.5, 0.7])
    boxes, scores = upright(count).to(floating(draw)), torch.rand(count)
    tensors = [boxes, scores.to(boxes), *(torch.randint(3, (count,)) for _ in others)]
    return Call(lambda *t: function(*t, threshold), tensors, is_exact=True, has_gradients=False)


def native_suppression(draw, _):
    return suppression(draw, importlib.import_module("torchvision.ops").nms)


def with_tied_scores(draw, function):
    call = suppression(draw, function)
    call.tensors[1] = call.tensors[1].round(decimals=draw.choice([1, 6]))
    return call


def fast_suppression(draw, function):
    metrics, count = importlib.import_module("ultralytics.utils.metrics"), draw.choice([1, 40, 400])
    is_rotated, threshold = draw.random() < 0.5, draw.choice([0.125, 0.5])
    boxes = (turned(count) if is_rotated else upright(count)).to(floating(draw))
    if not is_rotated and draw.random() < 0.5:  # whole numbers, some of whose overlaps equal the threshold
        boxes = boxes.div(4).floor().mul(4) + torch.tensor([0, 0, 4, 4])
    elif draw.random() < 0.5:  # tiny ones, of which some lie on one another
        boxes[::7] = boxes[::7].round(decimals=-1).abs() / 4000 + torch.tensor([0, 0, 0.02, 0.02, 0][: 4 + is_rotated])
    overlap = metrics.batch_probiou if is_rotated else metrics.box_iou
    scores = torch.rand(count).round(decimals=draw.choice([1, 6]))
    return Call(lambda *t: function(*t, threshold, iou_func=overlap), [boxes, scores], True, False)


def pyramid(draw, _):
    import torchvision

    dtype, count = floating(draw), draw.randint(1, 3)
    levels = [features(draw, 2, 3, 32 >> level, 48 >> level, dtype=dtype) for level in range(count)]
    boxes = [upright(draw.randint(0, 6), 90).to(dtype) for _ in range(2)]
    options = ["0", "1", "2"], tuple(sides(draw, 2, 1, 4)), draw.choice([-1, 2])

    def read(first, second, *maps):
        pool = torchvision.ops.MultiScaleRoIAlign(*options, canonical_scale=16, canonical_level=3)
        return pool({str(i): x for i, x in enumerate(maps)}, [first, second], [(128, 192)] * 2)

    return Call(read, [*boxes, *levels], has_tangents=False)


def penalised_overlaps(draw, function):
    dtype = floating(draw)
    return Call(function, [upright(draw.choice([0, 1, 7, 40]), 90).to(dtype) for _ in range(2)])


def overlaps(draw, function):
    import torchvision

    formats = ["xyxy", "xywh", "cxcywh", "cxcywhr", "xywhr", "xyxyxyxy"]
    fmt = draw.choice(formats[: 6 if has_rotated_overlap(function) else 3])
    if len(fmt) in (4, 6):
        dtype = floating(draw)
        lists = [upright(count).to(dtype) for count in sides(draw, 2, 1, 40)]
        lists[0][0, 2] += math.inf if draw.random() < 0.15 else 0
        return Call(lambda *t: function(*t, fmt), lists, has_gradients=bool(lists[0].isfinite().all()))
    lists = [
        torchvision.ops.box_convert(turned(count) * torch.tensor([1, 1, 1, 1, 60]), "cxcywhr", fmt) for count in (9, 30)
    ]
    if fmt == "xyxyxyxy":
        lists[0] += torch.randn(9, 8)
    return Call(lambda *t: function(*t, fmt), lists, has_gradients=False)


def has_rotated_overlap(function):
    try:
        return function(torch.ones(1, 5), torch.ones(1, 5), "cxcywhr") is not None
    except ValueError:
        return False


def pasting(draw, function):
    count, padding = draw.randint(1, 6), draw.randint(1, 2)
    masks = features(draw, count, 1, *[draw.choice([7, 14])] * 2, dtype=floating(draw))
    return Call(lambda *t: function(*t, (35, 41), padding), [masks, upright(count).float()])


def lookup(draw, _):
    raft = importlib.import_module("torchvision.models.optical_flow.raft")
    dtype, size, options = floating(draw), sides(draw, 2, 8, 12), {"num_levels": draw.randint(1, 3), "radius": 2}
    channels = draw.choice([3, 20])

    def look_up(first, second, centres):
        block = raft.CorrBlock(**options)
        with mock.patch.object(raft_adapter, "_LEAST_PIXELS", 0):
            block.build_pyramid(first, second)
        return block.index_pyramid(centres)

    maps = torch.randn(2, 2, channels, *size, dtype=dtype)
    return Call(look_up, [*maps, torch.rand(2, 2, *size, dtype=dtype) * 14 - 2])


def picture(draw, is_v2):
    """And a fill and an interpolation for it."""
    mode, dtype = draw.choice(["nearest", "bilinear"]), draw.choice([torch.uint8, torch.float32, torch.float64])
    batch = draw.choice([(), (), (1,), (2,), (2, 2)][: 4 + is_v2])
    image = features(draw, *batch, 3, *sides(draw, 2, 9, 90 if mode == "nearest" else 30), dtype=torch.float64)
    fill = draw.choice([None, None, [7.0], [200.0, 0.0, 31.0]])
    return image.mul(255).to(dtype), mode, fill


def transform(arguments):
    """`arguments(draw, image, is_v2)` gives those after the image, but for the interpolation and the fill."""

    def make(draw, function):
        is_v2 = "v2" in function.__module__
        image, mode, fill = picture(draw, is_v2)
        given = arguments(draw, image, is_v2)
        interpolation = function.__globals__["InterpolationMode"](mode) if is_v2 else mode
        # With a fill, v2's own backward pass fails. Nearest mode is served only without derivatives.
        has_gradients = not (is_v2 and fill) and (mode == "bilinear" or draw.random() < 0.2)
        return Call(
            lambda x: function(x, **given, interpolation=interpolation, fill=fill),
            [image],
            mode == "nearest",
            has_gradients,
        )

    return make


def motion(draw, image, is_v2):
    """Round numbers put many points halfway between two pixels."""
    angle = draw.choice([0.0, 90.0, math.degrees(math.atan2(3, 4)), draw.uniform(-180, 180)])
    shift, scale = (
        [float(draw.randint(-5, 5)) for _ in range(2)],
        draw.choice([0.5, 0.9, 1.0, 1.1, 1.2, draw.uniform(0.5, 2)]),
    )
    shear = draw.choice([[0.0, 0.0], [draw.uniform(-20, 20), 5.0]])
    if is_v2:
        return {
            "angle": angle,
            "translate": shift,
            "scale": scale,
            "shear": shear,
            "center": draw.choice([None, [4, 7]]),
        }
    functional = importlib.import_module("torchvision.transforms.functional")
    return {"matrix": functional._get_inverse_affine_matrix([0.0, 0.0], angle, shift, scale, shear)}


def rotation(draw, image, is_v2):
    given = motion(draw, image, is_v2)
    return {name: given[name] for name in ("angle", "center", "matrix") if name in given} | {
        "expand": draw.random() < 0.5
    }


def perspective(draw, image, is_v2):
    numbers = [
        draw.choice([base, base * 0.9, base + draw.uniform(-0.2, 0.2)]) for base in (1.0, 0.0, 2.0, 0.0, 1.0, -1.5)
    ]
    numbers += [draw.choice([0.0, draw.uniform(-3e-3, 3e-3)]) for _ in range(2)]
    return (
        {"startpoints": None, "endpoints": None, "coefficients": numbers} if is_v2 else {"perspective_coeffs": numbers}
    )


def displacement(draw, image, is_v2):
    return {"displacement": torch.randn(1, *image.shape[-2:], 2) / 10}


def elastic_field(draw, function):
    """The number after the field shows that as many were drawn."""
    alpha, sigma = ([draw.uniform(*bounds) for _ in range(2)] for bounds in ((1, 90), (1, 6)))
    image, module = torch.empty(3, *sides(draw, 2, 50, 110)), importlib.import_module(function.__module__)

    def field(image):
        if "v2" in function.__module__:
            own = function(module.ElasticTransform(alpha, sigma), [image])["displacement"]
        else:
            own = function(alpha, sigma, list(image.shape[1:]))
        return own.mul_(100).add_(torch.rand(()))

    return Call(field, [image], has_gradients=False)


def kornia_options(draw):
    mode = draw.choice(["bilinear", "bilinear", "nearest", "bicubic"])
    return mode, draw.choice(["zeros", "border", "reflection"]), draw.random() < 0.5


def kornia_warp(rows, columns):
    def make(draw, function):
        dtype, rank, (mode, padding, corners) = floating(draw), columns - 1, kornia_options(draw)
        image, size = features(draw, 2, 3, *sides(draw, rank), dtype=dtype), tuple(sides(draw, rank))
        matrix = torch.eye(rows, columns).repeat(2, 1, 1)
        matrix[:, :rank] *= draw.choice([1, 0.9, 0.5])
        # On whole pixels, PyTorch's own forward mode and backward pass round to different sides.
        if has_tangents := draw.random() < 0.75:
            matrix += torch.randn(2, rows, columns) * torch.tensor([0.15] * rank + [2e-3])[:rows, None]
        tensors, flags = [image, matrix.to(dtype)], (mode == "nearest", True, has_tangents)
        if rank == 3:
            mode, corners = mode.replace("cubic", "linear"), draw.random() < 0.8
        elif draw.random() < 0.3:
            padding, fill = "fill", torch.rand(3, dtype=dtype)
            if draw.random() < 0.5:
                return Call(lambda *t: function(*t, size, mode, padding, corners, fill), tensors, *flags)
            tensors.append(fill)
        return Call(lambda *t: function(*t[:2], size, mode, padding, corners, *t[2:]), tensors, *flags)

    return make


def remapping(draw, function):
    dtype, options, is_normalized = floating(draw), kornia_options(draw), draw.random() < 0.5
    maps = torch.rand(2, draw.choice([1, 2]), *sides(draw, 2, 50, 90), dtype=dtype) * (1.2 if is_normalized else 20)
    if has_nan := draw.random() < 0.3:
        maps[0, 0, 0] = math.nan
    tensors = [features(draw, 2, 3, *sides(draw), dtype=dtype), *maps]
    return Call(lambda *t: function(*t, *options, is_normalized), tensors, options[0] == "nearest", not has_nan)


def attention(call):
    """`call(function, draw, levels, value, locations, weights)`"""

    def make(draw, function):
        dtype, levels = floating(draw), [tuple(sides(draw, 2, 1, 7)) for _ in range(draw.randint(1, 3))]
        samples, seed = (2, draw.randint(1, 9), 2, len(levels), draw.randint(2, 4)), draw.random()
        value = torch.randn(2, sum(map(math.prod, levels)), 2, draw.choice([3, 16]), dtype=dtype)
        tensors = [value, torch.rand(*samples, 2, dtype=dtype) * 1.4 - 0.2, torch.rand(samples, dtype=dtype)]
        return Call(lambda *t: call(function, random.Random(seed), levels, *t), tensors)

    return make


def attend_as_layer(function, draw, levels, value, *samples):
    return function(None, value, torch.tensor(levels), levels, None, *samples, 64)


def attend_with_counts(function, draw, levels, value, *samples):
    counts = [samples[1].size(4)] * len(levels)
    if len(counts) > 1:
        counts[0], counts[1] = counts[0] - 1, counts[1] + 1
    return function(value, levels, *(x.flatten(3, 4) for x in samples), counts, draw.choice(["default", "discrete"]))


def attend_in_ultralytics(function, draw, levels, value, *samples):
    try:
        return function(value, levels, *(x.flatten(3, 4) for x in samples))
    except ValueError:  # earlier releases keep the levels apart
        return function(value, levels, *samples)


def paired_overlaps(draw, function):
    def by_definition(*lists):
        in_degrees = [boxes * torch.tensor([1, 1, 1, 1, -180 / math.pi], dtype=torch.float64) for boxes in lists]
        return _plain.box_iou(*in_degrees, "cxcywhr", paired=True)

    first = turned(12).view(2, 6, 5)
    return Call(function, [first, first + torch.rand_like(first)], original=by_definition)


def paired_cuboid_overlaps(draw, function):
    def by_definition(*lists):
        in_degrees = [boxes * torch.tensor([1] * 6 + [-180 / math.pi], dtype=torch.float64) for boxes in lists]
        return _plain.box_iou(*in_degrees, "cxcyczwhdr", paired=True)

    first = torch.rand(2, 6, 7).double() * 3 + 2
    return Call(function, [first, first + torch.rand_like(first)], original=by_definition)


DRAWS = {
    "aten::grid_sampler_2d": sampling(2),
    "aten::grid_sampler_3d": sampling(3),
    "torchvision::nms": native_suppression,
    "torchvision::deform_conv2d": convolution,
    **{f"torchvision::{name}": regions(name) for name in ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool")},
    "batched_nms": lambda draw, function: suppression(draw, function, "classes"),
    "_multiscale_roi_align": pyramid,
    "box_iou": overlaps,
    **{f"{kind}_box_iou": penalised_overlaps for kind in ("generalized", "distance", "complete")},
    "paste_masks_in_image": pasting,
    "CorrBlock.build_pyramid": lookup,
    "CorrBlock.index_pyramid": lookup,
    **dict.fromkeys(["affine", "affine_image"], transform(motion)),
    **dict.fromkeys(["rotate", "rotate_image"], transform(rotation)),
    **dict.fromkeys(["perspective", "perspective_image"], transform(perspective)),
    **dict.fromkeys(["elastic_transform", "elastic_image"], transform(displacement)),
    **dict.fromkeys(["ElasticTransform.get_params", "ElasticTransform.make_params"], elastic_field),
    "warp_affine": kornia_warp(2, 3),
    "warp_perspective": kornia_warp(3, 3),
    "warp_affine3d": kornia_warp(3, 4),
    "remap": remapping,
    "TorchNMS.nms": with_tied_scores,
    "TorchNMS.fast_nms": fast_suppression,
    "MultiScaleDeformableAttention.forward": attention(attend_as_layer),
    "multi_scale_deformable_attention": attention(lambda function, _, levels, x, *t: function(x, levels, *t)),
    "multi_scale_deformable_attention_v2": attention(attend_with_counts),
    "ultralytics multi_scale_deformable_attn_pytorch": attention(attend_in_ultralytics),
    "multi_scale_deformable_attn_pytorch": attention(lambda f, _, levels, x, *t: f(x, torch.tensor(levels), *t)),
    "diff_iou_rotated_2d": paired_overlaps,
    "diff_iou_rotated_3d": paired_cuboid_overlaps,
}
