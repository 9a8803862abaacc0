from math import inf, nan

import pytest
import torch

import foveal
from foveal import _plain
from support import MB, refused, watching
from support.boxes import MEASURES, crowds
from support.memory import scratch_bytes

pytestmark = pytest.mark.kernels


def by_table(overlaps, scores, threshold, greedy):
    """From all overlaps, with the better box's in the rows."""
    suppresses, is_dropped, kept = overlaps.double() > threshold, torch.zeros(len(scores), dtype=torch.bool), []
    for box in scores.argsort(descending=True, stable=True).tolist():
        if not is_dropped[box]:
            kept.append(box)
        if kept[-1] == box or not greedy:
            is_dropped |= suppresses[box]
    return kept


@pytest.mark.parametrize(("fmt", "mode"), [*MEASURES, ("xyxy", "diou"), ("xyzxyz", "diou")])
@pytest.mark.parametrize("greedy", [True, False])
def test_it_follows_box_iou(fmt, mode, greedy):
    boxes, scores, classes = crowds(fmt, 260, 90).float(), torch.randint(50, (260,)), torch.arange(260) % 2
    boxes[::13] = boxes[::13].round()
    boxes[[20, 40], 0], boxes[60] = nan, 0
    overlaps = foveal.box_iou(boxes, boxes, fmt, mode)
    for threshold in (-0.5, 0, 0.02, 0.3, 0.7):
        kept = foveal.nms(boxes, scores, threshold, fmt=fmt, mode=mode, greedy=greedy)
        assert kept.tolist() == by_table(overlaps, scores, threshold, greedy)
    in_class = by_table(overlaps.where(classes[:, None] == classes, 0), scores, 0.3, greedy)
    assert foveal.batched_nms(boxes, scores, classes, 0.3, 70, fmt, mode, greedy).tolist() == in_class[:70]


@pytest.mark.parametrize("greedy", [True, False])
def test_rotated_boxes_in_several_rounds(greedy):
    boxes, scores = crowds("cxcywhr", 1100, 60), torch.rand(1100)
    expected = _plain.nms(boxes, scores, 0.2, "cxcywhr", greedy=greedy)
    assert torch.equal(foveal.nms(boxes, scores, 0.2, fmt="cxcywhr", greedy=greedy), expected)


def test_a_converted_format_meets_the_threshold_as_corners_do():
    boxes, scores = torch.tensor([[0.0, 0, 10, 1], [0, 0, 3, 1]]), torch.tensor([0.9, 0.8])
    assert foveal.nms(boxes, scores, 0.3, fmt="xywh").tolist() == [0]


def test_an_infinite_rotated_box_survives():
    boxes = torch.tensor([[5, 5, inf, 4, 0], [5, 5, 4, 4, 0], [5, 5, 4, 4, inf]])
    assert foveal.nms(boxes, torch.ones(3), 0, fmt="cxcywhr").tolist() == [0, 1, 2]


@pytest.mark.memory
@pytest.mark.parametrize(
    ("fmt", "mode", "greedy"), [("cxcywhr", "iou", True), ("cxcywhr", "probiou", False), ("xyzxyz", "iof", True)]
)
def test_work_and_memory_are_linear(fmt, mode, greedy):
    def comparisons(count):
        boxes, scores = (
            crowds(fmt, count, 10 * count ** (1 / 3 if fmt == "xyzxyz" else 1 / 2)).float(),
            torch.rand(count),
        )
        with watching({"strips": False}) as counts:
            assert scratch_bytes(lambda: foveal.nms(boxes, scores, 0.5, None, fmt, mode, greedy)) < 300 * count + 4 * MB
        return counts["comparisons of boxes"]

    assert comparisons(100_000) < 15 * comparisons(10_000)


def test_bad_arguments():
    boxes, scores = torch.ones(3, 4), torch.ones(3)
    with refused("nms", "boxes", "5 columns", "cxcywhr", "[3, 4]"):
        foveal.nms(boxes, scores, 0.5, fmt="cxcywhr")
    with refused("batched_nms", "mode", "'siou'"):
        foveal.batched_nms(boxes, scores, scores, 0.5, mode="siou")
