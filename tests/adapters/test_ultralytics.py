import importlib.util
import os
from unittest import mock

import pytest
import torch

import foveal
from support import MB
from support.adapters import assert_left, assert_served, move_samples, with_gradients
from support.memory import scratch_bytes

pytestmark = pytest.mark.skipif(importlib.util.find_spec("ultralytics") is None, reason="needs ultralytics")


@pytest.fixture(autouse=True)
def nms():
    """Its import sets the threads of all later processes, and replaces torch.save."""
    with mock.patch.dict(os.environ), mock.patch.object(torch, "save", torch.save):
        return importlib.import_module("ultralytics.utils.nms")


def scene(count):
    """(cx, cy, width, height, angle)"""
    return torch.rand(count, 5) * torch.tensor([200, 200, 40, 40, 3.1]) + torch.tensor([0, 0, 5, 5, -0.7])


def upright(count):
    boxes = scene(count)
    return torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:4]], 1)


@pytest.mark.parametrize("count", [40, 400])
@pytest.mark.parametrize("threshold", [0.1, 0.6])
def test_suppression(nms, count, threshold):
    boxes, turned, scores = upright(count), scene(count), torch.rand(count)
    assert_served("nms", lambda: nms.TorchNMS.nms(boxes, scores, threshold))
    assert_served("nms", lambda: nms.TorchNMS.fast_nms(boxes, scores, threshold))
    assert_served("nms", lambda: nms.TorchNMS().fast_nms(turned, scores, threshold, iou_func=nms.batch_probiou))


@pytest.mark.parametrize("count", [0, 1])
def test_next_to_no_boxes_stay_with_ultralytics(nms, count):
    for suppress in (nms.TorchNMS.nms, nms.TorchNMS.fast_nms):
        assert_left("nms", "too little work", lambda own=suppress: own(upright(count), torch.rand(count), 0.5))


def test_an_overlap_at_the_threshold_is_kept(nms):
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 6]])
    (kept,), _ = assert_served("nms", lambda: nms.TorchNMS.nms(boxes, torch.tensor([0.9, 0.8]), 0.6))
    assert kept.tolist() == [0, 1]


def test_what_is_left_to_ultralytics(nms):
    boxes, scores, fast = upright(50), torch.rand(50), nms.TorchNMS.fast_nms
    assert_left("nms", "use_triu", lambda: fast(boxes, scores.clone(), 0.3, use_triu=False))
    assert_left("nms", "iou_func", lambda: fast(boxes, scores, 0.3, iou_func=lambda a, b: nms.box_iou(a, b) / 2))
    assert_left("nms", "tiny", lambda: fast(scene(50) / 1000, scores, 0.3, iou_func=nms.batch_probiou))
    assert_left(
        "nms", "not finite", lambda: nms.TorchNMS.nms(boxes.index_fill(0, torch.tensor(3), torch.nan), scores, 0.3)
    )


def test_one_tiny_box_does_not_make_oriented_suppression_quadratic(nms):
    boxes, scores = scene(2000) * torch.tensor([5, 5, 1, 1, 1]), torch.rand(2000)
    boxes[7, 2:4], boxes[9, 2], boxes[11, 3] = 0.4, 0, torch.nan

    def suppress():
        return nms.TorchNMS.fast_nms(boxes, scores, 0.5, iou_func=nms.batch_probiou)

    assert_served("nms", suppress)
    with foveal.accelerate():
        assert scratch_bytes(suppress) < 8 * MB


def test_very_thin_boxes_get_ultralytics_own_overlap(nms):
    """Its float32 covariances cancel there, and decide what it keeps."""
    thin = torch.cat([torch.rand(60, 2) * 3, torch.tensor([500, 0.1, 0.7]).expand(60, 3)], 1)
    boxes, scores = torch.cat([thin, scene(500)]), torch.rand(560)
    assert_served("nms", lambda: nms.TorchNMS.fast_nms(boxes, scores, 0.45, iou_func=nms.batch_probiou))


def test_oriented_postprocessing(nms):
    boxes, scores = scene(600), torch.rand(600, 5) ** 4
    output = torch.cat([boxes[:, :4], scores, boxes[:, 4:]], 1).T[None]
    assert_served("nms", lambda: nms.non_max_suppression(output.clone(), 0.2, 0.4, nc=5, rotated=True, max_time_img=60))


def test_rt_detr_decoder_trains_alike():
    from ultralytics.nn.modules import RTDETRDecoder

    head = move_samples(RTDETRDecoder(nc=3, ch=(8, 8, 8), hd=32, nq=10, ndl=2, d_ffn=32, nd=0)).train()
    maps = [torch.randn(2, 8, side, side + 2) for side in (12, 6, 3)]
    assert_served("deform_attn", lambda: with_gradients(head, head(maps)[1]), 1e-3)
