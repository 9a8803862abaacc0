"""What only a real GPU can show: streams, several devices, CUDA graphs, and whole training steps."""

import pytest
import torch
from torchvision import models, ops

import foveal
from foveal._accelerate import gpu as _gpu
from support import assert_near, random_rois, value_and_gradients
from support.adapters import both_ways, faults_in, move_samples
from support.gpu import needs_gpu

pytestmark = needs_gpu


def pooling(device):
    x, rois = torch.rand(2, 8, 20, 20, device=device), random_rois(9, 2, 20, 20, dtype=torch.float32).to(device)
    return x, lambda: value_and_gradients(lambda x: ops.roi_align(x, rois, 3), [x])


def test_a_routed_call_follows_the_current_stream():
    x, step = pooling("cuda")
    with foveal.accelerate():
        step()
        with torch.cuda.stream(side := torch.cuda.Stream()):
            side.wait_stream(torch.cuda.default_stream())
            torch.cuda._sleep(200_000_000)  # a kernel on another stream would run before the change
            x.add_(1)
            actual = step()
    side.synchronize()
    assert_near(actual, step())


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_each_device_has_its_own_check():
    actual, expected, report = both_ways(pooling("cuda:1")[1])
    assert_near(actual, expected)
    assert (report.operators["roi_align"].calls, torch.cuda.current_device()) == (1, 0)
    assert ("roi_align", torch.device("cuda:1"), torch.float32, False) in _gpu._checked


def test_a_routed_call_can_be_captured():
    x, step = pooling("cuda")
    with foveal.accelerate() as acceleration:
        step()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            captured = step()
    x.normal_()
    graph.replay()
    assert_near(captured, step())
    assert acceleration.report().operators["roi_align"].calls == 2


def test_a_routed_call_does_not_wait_for_the_device():
    x, rois = torch.rand(2, 8, 20, 20, device="cuda", requires_grad=True), random_rois(9, 2, 20, 20).float().cuda()
    pool = ops.MultiScaleRoIAlign(["fine", "coarse"], 3, 2)

    def step():
        levels = pool({"fine": x, "coarse": x[..., ::2, ::2]}, [rois[:4, 1:], rois[4:, 1:]], [(20, 20)] * 2)
        (levels.sum() + ops.roi_align(x, rois, 3).sum() + ops.box_iou(rois[:, 1:], rois[:, 1:]).sum()).backward()

    with foveal.accelerate() as acceleration:
        step()
        torch.cuda.set_sync_debug_mode("error")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert [tally.calls for tally in acceleration.report().operators.values()] == [2, 2, 2]


def mask_rcnn_losses():
    model = models.detection.maskrcnn_resnet50_fpn(weights_backbone=None, min_size=256, max_size=256).cuda()
    masks = torch.ones(1, 256, 256, dtype=torch.uint8, device="cuda")
    target = {"boxes": torch.tensor([[20.0, 30, 150, 200]]).cuda(), "labels": torch.tensor([1]).cuda(), "masks": masks}
    return model, model([torch.rand(3, 256, 256, device="cuda")], [target])["loss_mask"]


def deformable_detr_losses():
    from transformers import DeformableDetrConfig, DeformableDetrForObjectDetection, ResNetConfig

    config = DeformableDetrConfig(
        backbone_config=ResNetConfig(out_indices=[2, 3, 4]), encoder_layers=2, decoder_layers=2
    )
    model = move_samples(DeformableDetrForObjectDetection(config)).cuda()
    target = {"class_labels": torch.tensor([1]).cuda(), "boxes": torch.tensor([[0.5, 0.5, 0.3, 0.2]]).cuda()}
    return model, model(torch.rand(1, 3, 256, 256, device="cuda"), labels=[target]).loss


@pytest.mark.parametrize(
    ("losses", "operator"), [(mask_rcnn_losses, "multi_scale_roi_align"), (deformable_detr_losses, "deform_attn")]
)
def test_training_under_autocast_has_the_same_loss(losses, operator):
    def step():
        with torch.autocast("cuda", torch.bfloat16):
            model, loss = losses()
        loss.backward()
        assert all(parameter.grad.isfinite().all() for parameter in model.parameters() if parameter.grad is not None)
        return loss.detach()

    actual, expected, report = both_ways(step)
    assert_near(actual, expected, 5e-2)
    assert (report.operators[operator].backward_calls > 0, faults_in(report)) == (True, [])
