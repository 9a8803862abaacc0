"""Calls of the operators that detectron2's extension registers.

Run as a script beside a compiled detectron2, this records their inputs and results in detectron2_values.pt. Those are
from 0.6.
"""

import importlib
from pathlib import Path

import torch

RECORD = Path(__file__).with_name("detectron2_values.pt")


def draw_inputs():
    torch.manual_seed(0)
    boxes = torch.rand(40, 5) * torch.tensor([30, 24, 18, 18, 720]) + torch.tensor([0, 0, 1, 1, -360])
    rois = torch.cat([torch.randint(2, (6, 1)), boxes[:6]], 1)
    return {"boxes": boxes, "scores": torch.rand(40), "rois": rois, "features": torch.randn(2, 3, 9, 11)}


def results(x, ops):
    halves = torch.tensor([[5.0, 5, 8, 8, 0], [5, 3, 8, 4, 0]])
    found = {
        "box_iou_rotated": ops.box_iou_rotated(x["boxes"][:15], x["boxes"][15:]),
        "nms_rotated": ops.nms_rotated(x["boxes"], x["scores"], 0.2),
        "nms_rotated at the threshold": ops.nms_rotated(halves, x["scores"][:2], 0.5),
    }
    for ratio in (0, 2):
        bins = ops.roi_align_rotated_forward(x["features"], x["rois"], 0.4, 2, 3, ratio)
        found[f"forward {ratio}"] = bins
        found[f"backward {ratio}"] = ops.roi_align_rotated_backward(
            bins.sin(), x["rois"], 0.4, 2, 3, 2, 3, 9, 11, ratio
        )
    return {name: tensor.clone() for name, tensor in found.items()}


if __name__ == "__main__":
    extension, inputs = importlib.import_module("detectron2._C"), draw_inputs()
    operators = extension if hasattr(extension, "nms_rotated") else torch.ops.detectron2
    torch.save({"inputs": inputs, "results": results(inputs, operators)}, RECORD)
