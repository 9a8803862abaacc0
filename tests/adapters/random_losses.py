"""Seeded random calls of the box losses and matchers that accelerate() replaces, and of MONAI's functions."""

from types import SimpleNamespace

import torch
from torchvision.ops import box_convert

from adapters.random_calls import Call, floating, penalised_overlaps, upright


def pairs(draw):
    """In pixels, or so small that an eps shows. Some have no height."""
    count, scale = draw.choice([1, 7, 90]), draw.choice([1, 2e-4])
    first, second = upright(count, 12) * scale, upright(count, 12) * scale
    if draw.random() < 0.3:
        first[::3, 3] = first[::3, 1]
    elif draw.random() < 0.3:  # on a lattice, where many are empty, or share their edges
        first, second = torch.randint(3, (2, count, 2, 2)).cumsum(2).flatten(2).double()
    return list(torch.stack([first, second]).to(floating(draw)))


def torchvision_loss(draw, function):
    reduction = draw.choice(["none", "mean", "sum"])
    lists = pairs(draw)
    if "complete" in function.__name__:  # whose own gradient is NaN without a height
        for boxes in lists:
            boxes[:, 3] += boxes.abs().max() / 4 + 1e-4
    eps = draw.choice([1e-7, 1e-7, 1e-3])
    return Call(lambda *t: function(*t, reduction, eps), lists)


def ultralytics_loss(draw, function):
    mode, xywh = draw.choice(["GIoU", "DIoU", "CIoU", None]), draw.random() < 0.5
    lists = [upright(12, 12).to(dtype) * scale for dtype, scale in [(floating(draw), draw.choice([1, 2e-4]))] * 2]
    if mode != "CIoU" and draw.random() < 0.3:  # on a lattice, where many are flat, but none only touch
        lists = list(torch.randint(2, (2, 12, 2, 2)).cumsum(2).flatten(2).double())
        lists[1] += torch.tensor([0, 0.25, 0, 0.25])
        lists[0][:, 2], lists[1][:, 2] = lists[0][:, 0], lists[1][:, 0]
    elif not xywh and draw.random() < 0.3:
        lists[0][:2] = 1e3  # a point, whose aspect only the eps defines
    lists = [box_convert(own, "xyxy", "cxcywh") if xywh else own for own in lists]
    if draw.random() < 0.3:
        lists = [lists[0].view(2, 6, 1, 4), lists[1].view(2, 1, 6, 4)]
    elif draw.random() < 0.3:
        lists[0] = lists[0][:1]
    options = {"xywh": xywh, "eps": draw.choice([1e-7, 1e-7, 1e-3])} | ({mode: True} if mode else {})
    return Call(lambda *t: function(*t, **options), lists, has_gradients=bool(lists[0].max() < 1e3))


def matcher(draw, function):
    """Many calls have queries or objects that are the same, so that costs tie."""
    dtype, groups = floating(draw), draw.choice([1, 3]) if "LwDetr" in function.__qualname__ else None
    counts, queries = [draw.choice([0, 3, 20, 40]) for _ in range(3)] + [30], draw.choice([36, 180])
    logits, boxes = torch.randn(4, queries, 9, dtype=dtype), torch.rand(4, queries, 4, dtype=dtype)
    targets = [{"class_labels": torch.randint(5, (n,)), "boxes": torch.rand(n, 4, dtype=dtype)} for n in counts]
    if draw.random() < 0.3:
        targets[0] = {"class_labels": torch.tensor([], dtype=torch.int64), "boxes": torch.tensor([], dtype=dtype)}
    if draw.random() < 0.3:
        logits[::2], boxes[::2] = logits[:1, :1], boxes[:1, :1]
    if draw.random() < 0.3:
        targets[-1] = {name: own[torch.randint(4, (30,))] for name, own in targets[-1].items()}
    weights = {"class_cost": 2, "bbox_cost": 5, "giou_cost": draw.choice([2, 2, 0])}
    settings = SimpleNamespace(**weights, use_focal_loss=draw.random() < 0.5, alpha=0.3, gamma=2.0)
    label_maps = [torch.eye(5, 9, dtype=dtype)] * 4

    def match(logits, boxes):
        outputs = {"logits": logits, "pred_boxes": boxes, "label_maps": label_maps}
        found = function(settings, outputs, targets, *([groups] if groups else []))
        return torch.cat([torch.cat([*pair, torch.tensor([-1])]) for pair in found])

    return Call(match, [logits, boxes], is_exact=True, has_gradients=False)


def monai_boxes(count, rank):
    corners = torch.rand(count, rank, dtype=torch.float64) * 20
    return torch.cat([corners, corners + 1 + torch.rand(count, rank) * 10], 1)


def as_in_monai(draw, function, *options):
    """With tensors, or with arrays."""
    if draw.random() < 0.7:
        return lambda *t: function(*t, *options), True
    return lambda *t: torch.from_numpy(function(*(x.numpy() for x in t), *options)), False


def monai_overlap(draw, function):
    rank, dtype, scale = draw.choice([2, 3]), floating(draw), draw.choice([1, 1e-3])
    counts = [9, 9] if "pair" in function.__name__ else [draw.choice([1, 9]), 40]
    call, has_gradients = as_in_monai(draw, function)
    lists = [scale * monai_boxes(count, rank).to(dtype) for count in counts]
    return Call(call, lists, has_gradients=has_gradients)


def monai_suppression(draw, function):
    count = draw.choice([1, 20, 60])
    boxes = monai_boxes(count, draw.choice([2, 3])).to(floating(draw))
    boxes = boxes.round() if draw.random() < 0.5 else boxes  # some of whose overlaps equal the threshold
    call, _ = as_in_monai(draw, function, draw.choice([0.1, 0.25]), draw.choice([-1, 5]))
    return Call(call, [boxes, torch.rand(count).round(decimals=draw.choice([1, 6]))], True, False)


DRAWS = {
    **{f"{kind}_box_iou_loss": torchvision_loss for kind in ("generalized", "distance", "complete")},
    "ultralytics box_iou": penalised_overlaps,
    "bbox_iou": ultralytics_loss,
    **{
        f"{name}HungarianMatcher.forward": matcher
        for name in ("", "DeformableDetr", "RTDetr", "LwDetr", "GroundingDino")
    },
    **{f"monai {name}": monai_overlap for name in ("box_iou", "box_giou", "box_pair_giou")},
    "non_max_suppression": monai_suppression,
}
