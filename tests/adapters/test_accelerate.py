import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.utils.checkpoint
import torchvision
from torch.nn.functional import grid_sample
from torch.testing._internal.two_tensor import TwoTensor
from torchvision import ops

import foveal
from support import MB, assert_near, random_rois, refused, run, uses_foveal, value_and_gradients, with_layout
from support.descriptions import Recorder, Wrapper
from support.memory import scratch_bytes
from support.torchscript import script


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
        "grid_sample": (lambda *t: grid_sample(*t, align_corners=True), [x, torch.randn(2, 23, 24, 2)]),
        "volume": (lambda *t: grid_sample(*t, align_corners=True), [x[:, None], torch.randn(2, 6, 7, 8, 3)]),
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

    def state():
        return ops.batched_nms.__code__, dict(vars(ops.batched_nms)), torch.compiler.config.cache_key_tag

    before = state()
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
    assert state() == before
    assert not uses_foveal(reaches_boxes)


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
import os, sys, foveal, torch
os.dup2(1, 2)
foveal.accelerate()
assert sys.modules.get("torchvision") is None
x = torch.ones(1, 100, 100, 2, requires_grad=True)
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


def test_distributed_training_with_learned_boxes(tmp_path):
    program = f"""
import foveal, torch, torchvision
torch.distributed.init_process_group("gloo", init_method="file://{tmp_path}/store", rank=0, world_size=1)
class Head(torch.nn.Conv2d):
    def forward(self, x):
        x, pyramid = super().forward(x), torchvision.ops.MultiScaleRoIAlign(["a", "b"], 2, 2)
        crops = pyramid(dict(a=x, b=x[:, :, ::2, ::2]), [self.second * 1], [(8, 8)])
        return crops.sum() + torchvision.ops.roi_pool(x, [self.first * 1], 2).sum()
head = Head(3, 4, 1)
head.first, head.second = map(torch.nn.Parameter, torch.tensor([[[1.0, 1, 6, 6]]] * 2))
foveal.accelerate()
model = torch.nn.parallel.DistributedDataParallel(head)
for _ in range(3):
    model(torch.rand(1, 3, 8, 8)).backward()
print(*(tally.backward_calls for tally in foveal.report().operators.values()))
"""
    assert run(sys.executable, "-c", program, GLOO_SOCKET_IFNAME="lo") == "3 3\n"


@pytest.mark.parametrize("compiles", [False, True])
def test_what_was_finite_stays_finite(compiles):
    def results(x, grid, boxes):
        masked = grid_sample(x, grid, "bilinear", "border", True), grid_sample(x, grid, "nearest", "zeros", False)
        pooled = ops.MultiScaleRoIAlign(["a", "b"], 2, 2)({"a": x, "b": x[:, :, ::2, ::2]}, [boxes], [(8, 8)])
        return *masked, pooled, ops.roi_pool(x, [boxes], 2)

    inputs = torch.rand(1, 2, 8, 8), torch.randn(1, 3, 3, 2), torch.tensor([[1.0, 1, 5, 5], [torch.nan] * 4])
    inputs[1][0, 1] = torch.nan
    expected = results(*inputs)
    torch._dynamo.reset()
    with foveal.accelerate():
        actual = torch.compile(results, backend="aot_eager", disable=not compiles)(*inputs)
        gradients = value_and_gradients(lambda x, grid: grid_sample(x, grid, "bilinear", "border", True), inputs[:2])
    assert_near(actual, expected)
    assert all(x.isfinite().all() for x in (*actual, *gradients))


def test_activation_checkpointing_may_stop_inside_an_adapter():
    boxes = random_rois(5, 1, 9, 9)[:, 1:].requires_grad_()
    expected = torch.autograd.grad(ops.box_iou(boxes, boxes + 1).sum(), boxes)
    with foveal.accelerate():
        overlaps = torch.utils.checkpoint.checkpoint(lambda x: ops.box_iou(x, x + 1), boxes, use_reentrant=False)
        assert_near(torch.autograd.grad(overlaps.sum(), boxes), expected)


@pytest.mark.parametrize("layout", ["expanded", "channels_last"])
def test_inputs_are_not_copied(layout):
    x = torch.randn(1 if layout == "expanded" else 8, 16, 300, 300).contiguous(memory_format=torch.channels_last)
    x, rois = x.requires_grad_().expand(8, -1, -1, -1), torch.tensor([[0.0, 1, 1, 9, 9]])
    pyramid = ops.MultiScaleRoIAlign(["a", "b"], 2, 2)
    with foveal.accelerate():
        for call in (
            lambda: grid_sample(x, torch.rand(8, 3, 3, 2), align_corners=True),
            *[
                lambda pool=pool: pool(x, rois, 2)
                for pool in (ops.roi_align, ops.roi_pool, ops.ps_roi_align, ops.ps_roi_pool)
            ],
            lambda: pyramid({"a": x, "b": x[:, :, ::2, ::2]}, [rois[:, 1:]], [(300, 300)]),
            lambda: ops.deform_conv2d(x, torch.randn(8, 2, 3, 3), torch.randn(2, 16, 1, 1), stride=100),
        ):
            assert scratch_bytes(call) < 8 * MB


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


def test_what_foveal_refuses_goes_to_the_original():
    x, rois = torch.randn(1, 1, 4, 4, requires_grad=True), torch.tensor([[0.0, 0, 0, 3, 3]])

    def results():
        dense = torch.compile(lambda: ops.roi_align(x, rois, 1, sampling_ratio=1025), backend="aot_eager")
        return ops.roi_align(x, rois, 1, sampling_ratio=1025), ops.roi_pool(x, rois, 0), dense()

    with foveal.accelerate():
        actual = results()
        assert len(ops.batched_nms(torch.empty(0), None, None, None)) == 0
        with refused("mask.shape[1] is not valid"):
            ops.deform_conv2d(x, torch.zeros(1, 2, 4, 4), torch.ones(1, 1, 1, 1), mask=torch.ones(1, 3, 4, 4))
        with refused("batch index"):  # on which torchvision would read beyond the batch
            ops.roi_align(x, rois + 1, 1)
    torch._dynamo.reset()
    assert_near(actual, results())


@pytest.mark.parametrize("compiles", [False, True])
def test_a_subclass_sees_only_the_original_operators(compiles):
    x, grid = (TwoTensor(t, t + 0.1).requires_grad_() for t in (torch.randn(1, 2, 4, 4), torch.randn(1, 3, 3, 2)))
    torch._dynamo.reset()
    sample = torch.compile(lambda *t: grid_sample(*t, align_corners=True), backend="aot_eager", disable=not compiles)
    expected = grid_sample(x, grid, align_corners=True)
    with foveal.accelerate():
        actual = sample(x, grid)
    assert "foveal" not in actual.grad_fn.name()
    assert_near([actual.a, actual.b], [expected.a, expected.b])


def test_distributed_tensors_keep_working(tmp_path):
    program = f"""
import foveal, torch
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
torch.distributed.init_process_group("gloo", init_method="file://{tmp_path}/store", rank=0, world_size=1)
inputs = [distribute_tensor(torch.rand(2, 2, 2, 2), init_device_mesh("cpu", (1,)), [Shard(0)]) for _ in range(2)]
def outcome():
    try:
        return torch.nn.functional.grid_sample(*inputs, align_corners=True).full_tensor().mul(1e3).round().tolist()
    except NotImplementedError as error:  # older versions of torch have no rule for it
        return str(error)
expected = outcome()
foveal.accelerate()
print(outcome() == expected)
"""
    assert run(sys.executable, "-c", program, GLOO_SOCKET_IFNAME="lo") == "True\n"


def test_starting_and_undoing_while_other_threads_call():
    work, end = calls(), time.monotonic() + 3
    expected = {name: function(*inputs) for name, (function, inputs) in work.items()}

    def call_all():
        while time.monotonic() < end:
            for name, (function, inputs) in work.items():
                assert_near([function(*inputs)], [expected[name]])

    with ThreadPoolExecutor(2) as pool:
        running = [pool.submit(call_all) for _ in range(2)]
        while time.monotonic() < end:
            with foveal.accelerate():
                time.sleep(1e-4)
    assert [future.result() for future in running] == [None, None]


def test_the_compilers_disk_cache_keeps_the_routings_apart(tmp_path):
    program = """
import threading, torch, torchvision, foveal
def outcome():
    torch._dynamo.reset()
    x, boxes = torch.rand(1, 1, 8, 8, requires_grad=True), torch.tensor([[0, 1.2, 1.3, 5, 6]], requires_grad=True)
    compiled = torch.compile(lambda x, b: torchvision.ops.roi_align(x, b, 2))
    compiled(x, boxes).sum().backward()
    with torch.profiler.profile() as profile:
        compiled(x, boxes).sum().backward()
    print("foveal::roi_align_backward" in {event.name for event in profile.events()}, boxes.grad is not None)
outcome()
for box_gradients in (False, True):
    with foveal.accelerate(box_gradients=box_gradients):
        (thread := threading.Thread(target=outcome)).start()
        thread.join()
outcome()
"""
    output = run(sys.executable, "-c", program, TORCHINDUCTOR_CACHE_DIR=str(tmp_path))
    assert output.splitlines() == ["False False", "True False", "True True", "False False"]


def test_torchvision_may_be_imported_afterwards():
    program = """
import foveal, torch
foveal.accelerate()
from torchvision.ops import roi_align
print(roi_align(torch.ones(1, 1, 4, 4, requires_grad=True), torch.zeros(1, 5), 2).grad_fn.name())
"""
    assert run(sys.executable, "-c", program) == "foveal::roi_alignBackward\n"


def test_an_exported_graph_holds_foveal_only_where_torchvision_cannot_export():
    def model(x, rois):
        kept = ops.batched_nms(rois[:, 1:], rois[:, 1], rois[:, 0], 0.5)
        return ops.roi_align(x, rois, 2), grid_sample(x, x[:, :2].permute(0, 2, 3, 1), align_corners=True), kept

    x, sizes = torch.randn(2, 2, 8, 8), ((None, {0: torch.export.Dim("count")}),)
    with foveal.accelerate():
        program = torch.export.export(Wrapper(model), (x, random_rois(9, 2, 8, 8).float()), dynamic_shapes=sizes)
        graph, rois = program.run_decompositions({}).graph, random_rois(1500, 2, 8, 8).float()
        assert_near(program.module()(x, rois), model(x, rois))
    assert [str(node.target) for node in graph.nodes if "foveal" in str(node.target)] == ["foveal.batched_nms.default"]


def test_an_exported_graph_holds_the_pyramid():
    pool = ops.MultiScaleRoIAlign(["0", "1"], 3, 2)

    def head(fine, coarse, boxes):
        return pool({"0": fine, "1": coarse}, [boxes[ops.nms(boxes, boxes[:, 0], 0.5)]], [(128, 128)])

    inputs = torch.rand(1, 2, 32, 32), torch.rand(1, 2, 16, 16), random_rois(9, 1, 99, 99)[:, 1:].float()
    expected = head(*inputs)
    with foveal.accelerate():
        program = torch.export.export(Wrapper(head), inputs)
    assert "foveal.multi_scale_roi_align" in str(program.graph)
    assert_near([program.module()(*inputs)], [expected])


def test_nothing_is_printed_at_exit():
    program = """
import os, foveal, torch, torchvision
os.dup2(1, 2)
foveal.accelerate()
boxes = torch.ones(1, 4)
suppress = lambda: torchvision.ops.batched_nms(boxes, boxes[:, 0], boxes[:, 0], 0.5)
torch.compile(suppress, backend="eager", fullgraph=True)()
"""
    assert run(sys.executable, "-W", "ignore", "-c", program) == ""
