"""Calls of mmcv.ops that its compiled CPU kernels can run.

Run as a script beside a compiled mmcv, this records their inputs and results in mmcv_values.pt. Those are from 2.2.0.
"""

import functools
from pathlib import Path

import torch

RECORD = Path(__file__).with_name("mmcv_values.pt")


def draw_inputs():
    torch.manual_seed(0)
    corners = torch.rand(60, 2) * 30
    boxes = torch.cat([corners, corners + torch.rand(60, 2) * 20], 1)
    turned = torch.rand(60, 5) * torch.tensor([30, 24, 18, 18, 6]) + torch.tensor([0, 0, 1, 1, -3])
    images = torch.randint(2, (6, 1)).float()
    return {
        "boxes": boxes,
        "turned": turned,
        "scores": torch.rand(60),
        "labels": torch.randint(3, (60,)),
        "features": torch.randn(2, 4, 9, 11),
        "rois": torch.cat([images, boxes[:6] - 4], 1),
        "turned rois": torch.cat([images, turned[:6]], 1),
        "weight": torch.randn(6, 2, 3, 2),
        "bias": torch.randn(6),
        "offset": torch.randn(2, 24, 5, 13) * 2,
        "mask": torch.rand(2, 12, 5, 13),
        "corners": corners.repeat(1, 4) + torch.tensor([0, 0, 8, 6, 5, 10, -3, 4]) * (0.5 + torch.rand(60, 1)),
        "filters": torch.randn(2, 3, 2, 3, 3),
        "turns": torch.rand(18, 4).argsort(0).int().view(2, 3, 3, 4) + 1,
        "pixel boxes": torch.rand(2, 9, 11, 5) * torch.tensor([26, 30, 9, 9, 6]) - torch.tensor([4, 4, 0, 0, 3]),
        "attention": torch.randn(2, 21, 3, 4),
    }


def trained(function, *inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    result = function(*inputs)
    cotangent = torch.arange(result.numel()).sin().view(result.shape)
    return [result.detach(), *torch.autograd.grad(result, inputs, cotangent)]


def results(x):
    from mmcv import ops

    boxes, turned, scores, features = x["boxes"], x["turned"], x["scores"], x["features"]
    at_threshold = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 5]]), scores[:2], 0.5
    found = {
        "batched_nms": ops.batched_nms(boxes, scores, x["labels"], {"type": "nms", "iou_threshold": 0.2}),
        "nms at the threshold": ops.nms(*at_threshold),
        "naive at the threshold": ops.soft_nms(*at_threshold, method="naive"),
        "nms_rotated with labels": ops.nms_rotated(turned, scores, 0.2, x["labels"]),
    }
    for offset in (0, 1):
        found[f"nms {offset}"] = ops.nms(boxes, scores, 0.3, offset, score_threshold=0.1)
        for method in ("naive", "linear", "gaussian"):
            found[f"soft_nms {method} {offset}"] = ops.soft_nms(boxes, scores, 0.2, 0.4, 0.15, method, offset)
    for clockwise in (False, True):
        found[f"nms_rotated {clockwise}"] = ops.nms_rotated(turned, scores, 0.2, clockwise=clockwise)
        for mode, aligned in (("iou", False), ("iof", True)):
            found[f"{mode} {clockwise}"] = [ops.box_iou_rotated(turned[:15], turned[15:30], mode, aligned, clockwise)]
    for aligned, ratio in ((False, 2), (True, 0)):
        pool = functools.partial(ops.RoIAlign((2, 3), 0.4, ratio, "avg", aligned), rois=x["rois"])
        found[f"roi_align {aligned}"] = trained(pool, features)
        for clockwise in (False, True):
            pool = functools.partial(ops.RoIAlignRotated((2, 3), 0.4, ratio, aligned, clockwise), rois=x["turned rois"])
            found[f"roi_align_rotated {aligned} {clockwise}"] = trained(pool, features)
    for mode, aligned in (("iou", False), ("iof", True)):
        found[f"bbox_overlaps {mode}"] = [ops.bbox_overlaps(boxes[:15], boxes[15:30], mode, aligned, int(aligned))]
        found[f"box_iou_quadri {mode}"] = [ops.box_iou_quadri(*x["corners"].chunk(2), mode, aligned)]
    found["nms_quadri"] = ops.nms_quadri(x["corners"], scores, 0.2, x["labels"])
    found["nms_match"] = ops.nms_match(torch.cat([boxes, scores[:, None]], 1), 0.2)
    found["active_rotated_filter"] = trained(lambda w: ops.active_rotated_filter(w, x["turns"]), x["filters"])
    for points in (1, 5):
        align = functools.partial(
            ops.rotated_feature_align, best_rbboxes=x["pixel boxes"], spatial_scale=0.5, points=points
        )
        found[f"rotated_feature_align {points}"] = trained(align, features)
    for kind in ("collect", "distribute"):
        found[f"psa_mask {kind}"] = trained(ops.PSAMask(kind, (3, 7)), x["attention"])
    window = (2, 1), (1, 2), (1, 2), 2, 2
    found["deform_conv2d"] = trained(lambda *t: ops.deform_conv2d(*t, *window), features, x["offset"], x["weight"])
    factors = features, x["offset"], x["mask"], x["weight"]
    found["modulated"] = trained(lambda *t: ops.modulated_deform_conv2d(*t, *window), *factors, x["bias"])
    found["modulated, no bias"] = trained(lambda *t: ops.modulated_deform_conv2d(*t, None, *window), *factors)
    return {name: [tensor.clone() for tensor in tensors] for name, tensors in found.items()}


if __name__ == "__main__":
    inputs = draw_inputs()
    torch.save({"inputs": inputs, "results": results(inputs)}, RECORD)
