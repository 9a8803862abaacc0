"""For each public operator, a random call over all its documented arguments: (function, tensors)."""

import math

import torch

import foveal
from foveal._plain.overlaps import WIDTHS
from support import random_rois
from support.descriptions import randn
from support.sampling import flow_like, near_identity

MODES = "bilinear", "nearest", "bicubic", "label", "spline"
PADDINGS = "zeros", "border", "reflection", "circular", "mirror"


def spoiled(draw, coordinates, values=(math.nan, math.inf)):
    if coordinates.numel() and draw.random() < 0.2:
        coordinates[(0,) * (coordinates.dim() - 1) + (-1,)] = draw.choice(values)
    return coordinates


def features(draw, rank=2, channels=None):
    x = randn(
        draw.choice([1, 2, 2]), draw.choice([1, 4]) if channels is None else channels, *draw.choices([3, 6, 9], k=rank)
    )
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if draw.random() < 0.3 else x


def pictures(draw, mode, rank):
    types = (
        [torch.float64] * 4 + [torch.uint8, torch.int16] + [torch.int64, torch.bool] * (mode in ("nearest", "label"))
    )
    x, dtype = features(draw, rank), draw.choice(types)
    x = x.round() if mode == "label" else x
    return x if dtype.is_floating_point else (60 * x).clamp(0, 255).to(dtype)


def fill_for(draw, x):
    return draw.choice([0, 2.0, [float(n) for n in range(x.size(1))]])


def grid_sample(draw):
    rank, options = draw.choice([2, 3]), (draw.choice(MODES), draw.choice(PADDINGS), draw.choice([None, True]))
    x = pictures(draw, options[0], rank)[: draw.choice([1, 2])]
    return lambda *t: foveal.grid_sample(*t, *options), [
        x,
        spoiled(draw, randn(2, *[draw.choice([0, 3, 3, 3])] * rank, rank)),
    ]


def flow_warp(draw):
    mode, padding = draw.choice(MODES), draw.choice(PADDINGS)
    x = pictures(draw, mode, draw.choice([2, 3]))
    options = mode, padding, fill_for(draw, x)
    return lambda *t: foveal.flow_warp(*t, *options), [x, spoiled(draw, flow_like(x.double()))]


def warp(draw):
    rank, mode = draw.choice([2, 3]), draw.choice(MODES)
    x = pictures(draw, mode, rank)
    matrix = near_identity(len(x), rank, draw.choice([2, 3]) if rank == 2 else 3)
    antialias = mode.startswith("bi") and draw.random() < 0.3
    options = draw.choice([4, (2, 5, 3)[:rank]]), mode, draw.choice(PADDINGS), fill_for(draw, x), antialias
    return lambda *t: foveal.warp(*t, *options), [x, matrix[draw.choice([0, slice(None)])]]


def resize(draw):
    rank, mode = draw.choice([2, 3]), draw.choice([*MODES, "area", "nearest-exact"])
    x, corners = pictures(draw, mode, rank), mode in ("bilinear", "bicubic", "spline") and draw.random() < 0.3
    size = [draw.choice([1, 2, 4]) * n if mode == "label" else draw.randint(1, 12) for n in x.shape[2:]]
    fused = draw.choice([{}, {}, {"threshold": 0.3}, {"argmax": True}]) if x.is_floating_point() else {}
    options = size, mode, corners, mode.startswith("bi") and draw.random() < 0.3
    return lambda x: foveal.resize(x, *options, **fused), [x]


def splat(draw):
    x = features(draw, draw.choice([2, 3]))
    return foveal.splat, [x, flow_like(x), *[torch.rand_like(x[:, :1]) + 0.5][: draw.randint(0, 1)]]


def correlation(draw):
    x, radius, dilation = features(draw), draw.choice([1, (0, 2)]), draw.choice([1, 2])
    if draw.random() < 0.5:
        return lambda *t: foveal.correlation(*t, radius, dilation=dilation), [x, torch.randn_like(x)]
    tensors = [x, randn(*x.shape[:2], 5, 4), spoiled(draw, flow_like(x, 3))]
    return lambda a, b, at: foveal.correlation(a, b, radius, at, dilation), tensors


def regions(name):
    def make(draw):
        bins, scale = draw.choice([2, (1, 3)]), draw.choice([1.0, 0.5])
        x = features(draw, channels=12 if name.startswith("ps") else None)
        rois = random_rois(draw.choice([0, 5, 5, 5]), len(x), *x.shape[2:])
        rois = torch.cat([rois, 90 * randn(len(rois), 1)], 1) if "rotated" in name else rois
        options = [bins, scale, draw.choice([-1, 2]), draw.random() < 0.5][
            : 2 if "pool" in name else 3 if "ps" in name else 4
        ]
        if draw.random() < 0.3:
            return lambda x, boxes: getattr(foveal, name)(x, [boxes], *options), [x, rois[:, 1:]]
        return lambda *t: getattr(foveal, name)(*t, *options), [x, spoiled(draw, rois)]

    return make


def roi_align_of_volumes(draw):
    low, options = (
        5 * torch.rand(4, 3).double(),
        (draw.choice([2, (1, 2, 3)]), 0.7, draw.choice([-1, 2]), draw.random() < 0.5),
    )
    return lambda x, boxes: foveal.roi_align(x, [boxes], *options), [
        features(draw, 3),
        torch.cat([low, 2 * low + 1], 1),
    ]


def pyramid(draw):
    options = {"canonical_scale": draw.choice([8, 20]), "canonical_level": draw.choice([1, 2])}
    ratio, boxes = draw.choice([-1, 2]), random_rois(9, 1, 32, 32)[:, 1:]

    def call(fine, coarse, boxes):
        pool = foveal.MultiScaleRoIAlign(["a", "b"], (2, 3), ratio, **options)
        return pool({"a": fine, "b": coarse}, [boxes[:4], boxes[4:]], [(32, 32)] * 2)

    return call, [randn(2, 3, 16, 16), randn(2, 3, 8, 8), boxes]


def boxes_in(fmt, *shape):
    boxes = torch.rand(*shape, WIDTHS[fmt], dtype=torch.float64) * 9 + 1
    if fmt in ("xyxy", "xyzxyz"):
        boxes[..., WIDTHS[fmt] // 2 :] += boxes[..., : WIDTHS[fmt] // 2]
    if fmt.endswith("r"):
        boxes[..., -1] *= 30
    return boxes


def mode_for(draw, fmt, upright=("giou", "diou", "ciou")):
    others = {4: upright, 5: ["probiou"], 6: upright[:2], 7: [], 8: ["probiou"]}[WIDTHS[fmt]]
    return draw.choice(["iou", "iof", *others])


def box_iou(draw):
    fmt, paired, batch = draw.choice(list(WIDTHS)), draw.random() < 0.4, draw.choice([(), (2,)])
    options = fmt, mode_for(draw, fmt), paired, draw.choice([0, 1e-3])
    return lambda *t: foveal.box_iou(*t, *options), [
        spoiled(draw, boxes_in(fmt, *batch, 4)),
        boxes_in(fmt, 4 if paired else 3),
    ]


def nms(draw):
    fmt, count = draw.choice(list(WIDTHS)), draw.choice([0, 12, 12, 12])
    options = draw.choice([0.1, 0.4]), draw.choice([None, 3]), fmt, mode_for(draw, fmt, ["diou"]), draw.random() < 0.6
    tensors = [boxes_in(fmt, count), spoiled(draw, torch.randint(6, (count,)).double())]
    if draw.random() < 0.5:
        return lambda *t: foveal.nms(*t, *options), tensors
    return lambda *t: foveal.batched_nms(*t, *options), [*tensors, torch.randint(3, (count,))]


def soft_nms(draw):
    fmt, labels = draw.choice(list(WIDTHS)), draw.choice([None, torch.randint(2, (9,))])
    options = (
        0.2,
        0.4,
        draw.choice([1e-3, 0.3]),
        draw.choice(["linear", "gaussian"]),
        draw.choice([None, 3]),
        fmt,
        labels,
    )
    return lambda *t: torch.stack(foveal.soft_nms(*t, *options)).detach(), [boxes_in(fmt, 9), torch.rand(9).double()]


def multiclass_nms(draw):
    fmt, most = draw.choice(list(WIDTHS)), draw.choice([2, 30])
    tensors = [boxes_in(fmt, 2, 7), torch.rand(2, 7, 3)]
    return lambda *t: torch.column_stack(foveal.multiclass_nms(*t, 0.4, 0.2, most, fmt)), tensors


def linear_assignment(draw):
    cost, limit = randn(2, draw.randint(0, 7), draw.randint(1, 7)), draw.choice([None, None, 0.0])
    cost[torch.rand(cost.shape) < draw.choice([0, 0.4])] = draw.choice([math.inf, math.nan])
    counts = draw.choice([None, torch.randint(cost.size(2) + 1, (2,))])
    return lambda cost: foveal.linear_assignment(cost, counts, limit), [spoiled(draw, cost, [-math.inf])]


def connected_components(draw):
    masks, options = features(draw, draw.choice([2, 3]))[:, 0].round(), (draw.random() < 0.5, draw.random() < 0.5)
    return lambda masks: torch.stack(foveal.connected_components(masks, *options)), [masks]


def paste_masks(draw):
    options = draw.choice([14, (9, 20)]), draw.choice([None, 0.5])
    return lambda *t: foveal.paste_masks(*t, *options), [torch.rand(3, 4, 5).double(), boxes_in("xyxy", 3)]


def convolution(draw):
    rank, groups, offset_groups = draw.choice([2, 3]), draw.choice([1, 2]), draw.choice([1, 2])
    x, kernel, padding = features(draw, rank, 4), draw.choices([1, 2], k=rank), draw.choice([0, 1, "same", "valid"])
    options = 1 if padding == "same" else draw.choice([1, 2]), padding, draw.choice([1, 2])
    weight = randn(2, 4 // groups, *kernel)
    size = (
        x.shape[2:]
        if padding == "same"
        else getattr(torch, f"conv{rank}d")(x, weight, None, *options, groups).shape[2:]
    )
    mask = randn(len(x), offset_groups * math.prod(kernel), *size)
    offset = draw.choice([0, 1, 1]) * randn(len(x), rank * mask.size(1), *size)  # a fresh layer samples on the pixels
    function = getattr(foveal, f"deform_conv{rank}d")
    if draw.random() < 0.5:
        return lambda *t: function(*t, None, *options), [x, offset, weight]
    return lambda *t: function(*t[:4], *options, t[4]), [x, offset, weight, randn(2), mask]


def deform_attn(draw):
    levels, counts = (torch.tensor([[3, 4], [2, 2]]), torch.tensor([0, 12])), draw.choice([None, [1, 3]])
    weights, mode = randn(2, 3, 2, *([4] if counts else [2, 2])), draw.choice(["bilinear", "discrete"])
    tensors = [randn(2, 16, 2, 3), 0.5 + 0.4 * randn(*weights.shape, 2), weights]
    return lambda value, *t: foveal.deform_attn(value, *levels, *t, counts, mode), tensors


def deform_aggregate(draw):
    kernel, options = draw.choice([(3, 3), (1, 2)]), draw.choices([1, 2], k=3)
    size = torch.conv2d(randn(1, 1, 6, 7), randn(1, 1, *kernel), None, *options).shape[2:]
    mask, scale = randn(2, *size, 2, math.prod(kernel)), draw.choice([1.0, 0.7])
    return lambda *t: foveal.deform_aggregate(*t, kernel, *options, scale), [
        randn(2, 6, 7, 4),
        randn(*mask.shape, 2),
        mask,
    ]


CALLS = {
    **{name: regions(name) for name in ("roi_align", "roi_align_rotated", "roi_pool", "ps_roi_align", "ps_roi_pool")},
    **{
        own.__name__: own
        for own in (grid_sample, flow_warp, warp, resize, splat, correlation, roi_align_of_volumes, pyramid)
    },
    **{own.__name__: own for own in (box_iou, nms, soft_nms, multiclass_nms, linear_assignment, connected_components)},
    **{own.__name__: own for own in (paste_masks, convolution, deform_attn, deform_aggregate)},
}
