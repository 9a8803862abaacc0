import sys

import pytest
import torch
import torchvision
from operators import Recorder
from support import MB, assert_near, random_rois, run, scratch_bytes, value_and_gradients, with_layout
from torch.nn.functional import grid_sample
from torchscript import script
from torchvision import ops

import foveal


def uses_foveal(function):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function()
    return any(event.name.startswith("foveal::") for event in profile.events())


def calls():
    x, rois = with_layout(torch.randn(2, 8, 12, 12), "channels_last"), random_rois(9, 2, 5, 5).float()
    rois[:, 3:] += 1
    boxes, scores, pyramid = rois[:, 1:], torch.rand(9), ops.MultiScaleRoIAlign(["a", "b"], 2, 2, canonical_scale=32)
    many = random_rois(1200, 1, 50, 50)[:, 1:].float().abs(), torch.rand(1200), torch.arange(1200) % 5
    return {
        "roi_align": (lambda x: ops.roi_align(x, rois, 2), [x]),
        "roi_pool": (lambda x: ops.roi_pool(x, rois, 2), [x]),
        "ps_roi_align": (lambda x: ops.ps_roi_align(x, rois, 2), [x]),
        "ps_roi_pool": (lambda x: ops.ps_roi_pool(x, rois, 2), [x]),
        "deform_conv2d": (ops.deform_conv2d, [x, torch.randn(2, 8, 11, 11), torch.randn(4, 8, 2, 2)]),
        "nms": (lambda: ops.nms(boxes, scores, 0.3), []),
        "batched_nms": (lambda: ops.batched_nms(boxes + 5, scores, rois[:, 0].long(), 0.3), []),
        "batched_nms of many": (lambda: ops.batched_nms(*many, 0.3), []),
        "multi_scale": (lambda x: pyramid({"a": x, "b": x[:, :, ::2, ::2]}, [boxes * 8], [(96, 96)]), [x]),
        "grid_sample": (lambda *t: grid_sample(*t, align_corners=True), [x, torch.randn(2, 3, 4, 2)]),
        "volume": (lambda *t: grid_sample(*t, align_corners=True), [x[:, None], torch.randn(2, 2, 3, 4, 3)]),
    }


@pytest.mark.parametrize("name", list(calls()))
@pytest.mark.filterwarnings("error::UserWarning:foveal")
def test_same_results_types_and_strides(name):
    function, inputs = calls()[name]
    expected = value_and_gradients(function, inputs)
    with foveal.accelerate():
        actual = value_and_gradients(function, inputs)
        assert uses_foveal(lambda: function(*inputs))
        with torch.inference_mode():
            assert uses_foveal(lambda: function(*inputs))
            assert function(*inputs).stride() == expected[0].stride()
    assert not uses_foveal(lambda: value_and_gradients(function, inputs))
    assert_near(actual, expected)
    assert [(x.dtype, x.stride()) for x in actual] == [(x.dtype, x.stride()) for x in expected]


def test_nesting_and_box_gradients():
    x, rois = torch.randn(1, 1, 8, 8, requires_grad=True), torch.tensor([[0, 1.2, 1.3, 5, 6]], requires_grad=True)

    def reaches_boxes():
        return torch.autograd.grad(ops.roi_align(x, rois, 2).sum(), rois, allow_unused=True)[0] is not None

    table = torch._C._dispatch_dump("torchvision::roi_align"), ops.poolers._multiscale_roi_align
    outer = foveal.accelerate()
    try:
        assert not reaches_boxes()
        with foveal.accelerate(box_gradients=True):
            assert reaches_boxes()
        assert not reaches_boxes()
        assert uses_foveal(reaches_boxes)
    finally:
        outer.undo()
    outer.undo()
    assert (torch._C._dispatch_dump("torchvision::roi_align"), ops.poolers._multiscale_roi_align) == table


def test_scripted_before_and_meanwhile():
    x, boxes = {"a": torch.randn(1, 2, 8, 8), "b": torch.randn(1, 2, 4, 4)}, [torch.tensor([[1.0, 1, 20, 20]])]
    before = script(ops.RoIAlign(2, 1.0, 2))
    with foveal.accelerate():
        meanwhile, suppress = script(ops.MultiScaleRoIAlign(["a", "b"], 2, 2)), script(ops.batched_nms)
        assert uses_foveal(lambda: before(x["a"], boxes))
        assert uses_foveal(lambda: meanwhile(x, boxes, [(32, 32)]))
    assert not uses_foveal(lambda: meanwhile(x, boxes, [(32, 32)]))
    assert not uses_foveal(lambda: suppress(boxes[0], torch.ones(1), torch.zeros(1), 0.5))


@pytest.mark.parametrize("name", ["roi_align", "grid_sample", "multi_scale"])
def test_compile_before_during_and_after(name):
    function, inputs = calls()[name]
    expected = value_and_gradients(function, inputs)

    def compiled():
        torch._dynamo.reset()
        return value_and_gradients(torch.compile(function, backend="aot_eager"), inputs)

    assert_near(compiled(), expected)
    with foveal.accelerate():
        assert_near(compiled(), expected)
        assert uses_foveal(compiled)
    assert_near(compiled(), expected)


def test_forward_mode_and_func_reach_the_replaced_operators():
    function, (x,) = calls()["roi_align"]
    with foveal.accelerate():
        assert_near([torch.func.jvp(function, (x,), (x,))[1]], [function(x)])
        assert_near([torch.func.grad(lambda x: function(x).sum())(x).sum()], [function(torch.ones_like(x)).sum()])


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_quantized_and_meta_tensors_are_left_alone():
    x = torch.quantize_per_tensor(torch.rand(1, 2, 8, 8), 0.01, 0, torch.quint8)
    rois = torch.quantize_per_tensor(torch.tensor([[0.0, 1, 1, 5, 5]]), 1.0, 0, torch.quint8)
    expected = ops.roi_align(x, rois, 2)
    with foveal.accelerate():
        assert torch.equal(ops.roi_align(x, rois, 2), expected)
        with Recorder() as recorder:
            ops.roi_align(torch.ones(1, 2, 8, 8, device="meta"), torch.ones(1, 5, device="meta"), 2)
    assert not recorder.calls


@pytest.mark.parametrize("prelude", ["", "import sys; sys.modules['torchvision'] = None"])
def test_silent_with_and_without_torchvision(prelude):
    program = f"""{prelude}
import os, foveal, torch
os.dup2(1, 2)
foveal.accelerate()
x = torch.ones(1, 1, 2, 2, requires_grad=True)
print(torch.nn.functional.grid_sample(x, x, align_corners=True).grad_fn.name())
"""
    assert run(sys.executable, "-c", program) == "foveal::grid_sampleBackward\n"


@pytest.mark.parametrize("name", ["fasterrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn"])
def test_detectors_give_the_same_detections_and_losses(name):
    sizes = {"min_size": 96, "max_size": 96, "rpn_post_nms_top_n_test": 50, "box_detections_per_img": 8}
    model = torchvision.models.get_model(
        name, weights_backbone=None, num_classes=3, box_batch_size_per_image=16, **sizes
    ).double()
    images = [torch.rand(3, 96, 96).double()]
    masks = (torch.rand(2, 96, 96) > 0.5).byte()
    targets = [
        {
            "boxes": torch.tensor([[5.0, 8, 60, 70], [40, 30, 90, 80]]).double(),
            "labels": torch.tensor([1, 2]),
            "masks": masks,
        }
    ]

    @torch.no_grad()
    def outcomes():
        torch.manual_seed(0)
        detections = model.eval()(images)
        model.training = model.rpn.training = model.roi_heads.training = True  # and not the normalisation layers
        return detections, model(images, targets)

    expected = outcomes()
    with foveal.accelerate():
        torch.testing.assert_close(outcomes(), expected, rtol=1e-6, atol=1e-6)
    assert len(expected[0][0]["boxes"]) > 0


def test_backward_runs_when_only_the_boxes_require_a_gradient():
    x, rois = torch.randn(1, 4, 8, 8), torch.tensor([[0, 1.2, 1.3, 5, 6]], requires_grad=True)
    with foveal.accelerate():
        for pool in (ops.roi_align, ops.roi_pool, ops.ps_roi_align, ops.ps_roi_pool):
            pool(x, rois, 2).sum().backward()
        ops.MultiScaleRoIAlign(["a"], 2, 2)({"a": x}, [rois[:, 1:]], [(8, 8)]).sum().backward()
    assert rois.grad is None or not rois.grad.any()


def test_a_learned_texture_is_not_copied_for_inference():
    texture, grid = torch.randn(1, 4, 300, 300, requires_grad=True).expand(50, -1, -1, -1), torch.rand(50, 3, 3, 2)
    with foveal.accelerate(), torch.no_grad():
        assert scratch_bytes(lambda: grid_sample(texture, grid, align_corners=True)) < 8 * MB


def test_lenient_calls_keep_working():
    x, offset, weight = torch.randn(1, 2, 4, 4), torch.randn(1, 2, 4, 4), torch.randn(3, 2, 1, 1)
    bias, boxes = torch.randn(1, 3, 1, 1).half(), torch.tensor([[0.0, 0, 3, 3]])

    def results():
        return ops.deform_conv2d(x, offset, weight, bias), ops.MultiScaleRoIAlign(["a"], 2, 2)(
            {"a": x}, [boxes, boxes[:0]], [(4, 4)]
        )

    expected = results()
    with foveal.accelerate():
        assert_near(results(), expected)
