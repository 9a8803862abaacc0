"""What accelerate() does on a GPU: the table of routes, and the check that comes before them."""

import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
from torchvision import ops
from torchvision.models.detection import roi_heads
from torchvision.models.optical_flow.raft import CorrBlock
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as transforms

import foveal
from deform_attn.calls import attention_inputs
from foveal import _plain
from foveal._accelerate import gpu as _gpu
from foveal._accelerate.adapters._attention import attend
from foveal._accelerate.stand_ins._shared import attention
from foveal._check import device as device_check
from foveal._check import probes
from foveal._plain import SAMPLES
from foveal._rules import policies
from support import assert_near, random_rois, value_and_gradients, watching
from support.adapters import assert_left, assert_served, both_ways, faults_in
from support.gpu import on_real_cpu

pytestmark = pytest.mark.kernels
BILINEAR = InterpolationMode.BILINEAR


def in_new_thread(function, *arguments):
    """A thread remembers the verdicts on native operators, and each test has its own."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def calls_on(device):
    def rand(*shape):
        return torch.rand(shape, generator=generator).to(device)

    generator = torch.Generator().manual_seed(3)
    x, rois = rand(2, 8, 12, 14), random_rois(9, 2, 12, 14, dtype=torch.float32).to(device)
    boxes, scores, grid = rois[:, 1:], rand(9), 2 * rand(2, 5, 6, 2) - 1
    offset, picture, masks = rand(2, 18, 10, 12), (255 * rand(3, 40, 37)).byte(), rand(9, 1, 7, 7)
    weights, displacement = {groups: rand(4, 8 // groups, 3, 3) for groups in (1, 2)}, 0.2 * rand(1, 12, 14, 2)
    pool = ops.MultiScaleRoIAlign(["fine", "coarse"], 3, 2, canonical_scale=6, canonical_level=0)

    def trained(function):
        return lambda: value_and_gradients(function, [x])

    def sample(mode):
        return trained(lambda x: F.grid_sample(x, grid, mode, align_corners=False))

    routed = {
        "nms": lambda: ops.nms(boxes, scores, 0.2),
        "batched_nms": lambda: ops.batched_nms(boxes.abs(), scores, rois[:, 0].long(), 0.2),
        "roi_align": trained(lambda x: ops.roi_align(x, rois, 3)),
        "multi_scale_roi_align": trained(
            lambda x: pool({"fine": x, "coarse": x[..., ::2, ::2]}, [boxes[:4], boxes[4:]], [(12, 14)] * 2)
        ),
        "deform_conv2d": trained(lambda x: ops.deform_conv2d(x, offset, weights[2])),
        "grid_sample": sample("bicubic"),
        "box_iou": lambda: ops.box_iou(boxes, torch.cat([boxes, boxes.new_tensor([[0, 0, torch.inf, 5]])])),
        "paste_masks": lambda: roi_heads.paste_masks_in_image(masks, boxes.clamp(0, 11), (12, 14)),
        "warp": lambda: transforms.rotate(picture, 33, BILINEAR, fill=[9, 99, 199]),
        "flow_warp": lambda: transforms.elastic(x, displacement, BILINEAR, fill=list(range(8))),
    }
    left = {
        "roi_pool": trained(lambda x: ops.roi_pool(x, rois, 3)),
        "ps_roi_align": trained(lambda x: ops.ps_roi_align(x, rois, 2)),
        "deform_conv2d": trained(lambda x: ops.deform_conv2d(x, offset, weights[1])),
        "grid_sample": sample("bilinear"),
    }
    return routed, left


ROUTED, LEFT = map(list, calls_on("cpu"))


@pytest.fixture
def _any_order():
    """Some of the originals have no deterministic backward pass on a GPU."""
    torch.use_deterministic_algorithms(False)


@pytest.mark.usefixtures("_any_order")
@pytest.mark.parametrize("operator", ROUTED)
def test_a_listed_call_is_served(gpu, operator):
    in_new_thread(
        assert_served, operator, calls_on(gpu)[0][operator], 1 / 240 if operator == "warp" else 1e-4
    )  # one level
    assert operator in {key[0] for key in _gpu._checked}


@pytest.mark.usefixtures("_any_order")
@pytest.mark.parametrize("operator", LEFT)
def test_any_other_call_stays_with_the_original(gpu, operator):
    in_new_thread(assert_left, operator, _gpu.NO_GAIN, calls_on(gpu)[1][operator])
    assert not _gpu._checked


def test_every_row_of_the_table_is_tested():
    assert set(policies) == {*ROUTED, "deform_attn", "correlation"}


@pytest.mark.parametrize(
    ("operator", "kernel", "words"),
    [
        ("roi_align", "GatherBins<foveal::cuda::Lean<float, false", "the result for torch.float32 (planar)"),
        ("roi_align", "ScatterPixels<foveal::cuda::Lean<float, true", "a gradient for torch.float32 (channels last)"),
        ("grid_sample", "GatherPoints<foveal::cuda::General<float>, foveal::cuda::GridSource, 2", "a gradient"),
        ("warp", "SamplePicture", "the result for torch.uint8"),
        ("nms", "ResolveRound", "the result"),
    ],
)
@pytest.mark.usefixtures("simulated", "_any_order")
def test_a_wrong_kernel_never_serves(operator, kernel, words, monkeypatch):
    monkeypatch.setenv("FOVEAL_WRONG_KERNEL", kernel)
    actual, expected, report = in_new_thread(both_ways, calls_on("cpu")[0][operator])
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    (reason,) = report.operators[operator].left
    assert reason.startswith(f"cpu, whose check failed: {words}")
    assert (report.operators[operator].calls, faults_in(report)) == (0, [])


@pytest.mark.usefixtures("simulated")
def test_each_type_has_its_own_check(monkeypatch):
    monkeypatch.setenv("FOVEAL_WRONG_KERNEL", "Attend<foveal::cuda::Lean<c10::BFloat16, true")
    refusals = {dtype: _gpu.refusal("deform_attn", torch.device("cpu"), dtype) for dtype in probes.TOLERANCES}
    assert [dtype for dtype, refusal in refusals.items() if refusal] == [torch.bfloat16]


@pytest.mark.usefixtures("simulated")
def test_a_missing_kernel_leaves_the_work_to_the_original(monkeypatch):
    monkeypatch.setenv("FOVEAL_MISSING_KERNEL", "foveal")
    in_new_thread(assert_left, "roi_align", "was not compiled for", calls_on("cpu")[0]["roi_align"])


@pytest.mark.usefixtures("simulated")
@pytest.mark.parametrize("operator", ROUTED)
def test_the_check_runs_every_kernel_that_then_serves(operator):
    def kernels_of(function):
        with watching({"counters": True}) as counts:
            function()
        return {name for name in counts if name.startswith("threads of ")}

    dtype = torch.uint8 if operator == "warp" else torch.float32
    cases = list(_gpu.PROBES[operator](dtype))
    checked = kernels_of(lambda: [probes._outcomes(case, torch.device("cpu")) for case in cases])
    _gpu._checked[operator, torch.device("cpu"), dtype, torch.are_deterministic_algorithms_enabled()] = ""
    with foveal.accelerate():
        served = in_new_thread(kernels_of, calls_on("cpu")[0][operator])
    assert set() < served <= checked


def test_the_check_leaves_no_trace(gpu):
    """Not in the random numbers, the report, or checkpointing's count of saved tensors."""
    x, rois = torch.rand(1, 4, 8, 8, device=gpu, requires_grad=True), torch.tensor([[0.0, 1, 1, 6, 6]], device=gpu)
    state = torch.get_rng_state()

    def step():
        checkpoint(lambda x: pool({"0": x}, [rois[:, 1:]], [(8, 8)]).sin(), x, use_reentrant=False).sum().backward()

    pool = ops.MultiScaleRoIAlign(["0"], 2, 2)
    with foveal.accelerate() as acceleration:
        step()
    assert torch.equal(torch.get_rng_state(), state)
    ((name, tally),) = acceleration.report().operators.items()
    assert (name, tally.calls, tally.backward_calls, tally.left) == ("multi_scale_roi_align", 2, 1, {})


@pytest.mark.usefixtures("simulated")
def test_the_check_waits_for_the_end_of_a_capture(monkeypatch):
    call = calls_on("cpu")[0]["roi_align"]

    def during_and_after():
        with monkeypatch.context() as capture:
            capture.setattr(_gpu, "is_capturing", lambda device: True)
            assert_left("roi_align", _gpu.CAPTURING, call)
        assert_served("roi_align", call)
        monkeypatch.setattr(_gpu, "is_capturing", lambda device: True)
        assert_served("roi_align", call)

    in_new_thread(during_and_after)


@pytest.mark.usefixtures("simulated")
def test_a_check_that_cannot_start_costs_no_call(monkeypatch):
    monkeypatch.setattr(_gpu, "is_capturing", mock.Mock(side_effect=ZeroDivisionError))
    in_new_thread(assert_left, "roi_align", "did not start: ZeroDivisionError", calls_on("cpu")[0]["roi_align"])


@pytest.mark.usefixtures("simulated")
def test_a_lack_of_memory_costs_one_call(monkeypatch):
    call = calls_on("cpu")[0]["roi_align"]

    def full_and_free():
        with mock.patch.object(_gpu, "first_difference", side_effect=torch.OutOfMemoryError):
            assert_left("roi_align", _gpu.NO_MEMORY, call)
        assert_served("roi_align", call)

    in_new_thread(full_and_free)


@pytest.mark.usefixtures("simulated")
def test_nobody_waits_long_for_a_check(monkeypatch):
    may_end, question = threading.Event(), ("nms", torch.device("cpu"), torch.float32)
    monkeypatch.setattr(_gpu, "LONGEST_WAIT", 0.01)
    monkeypatch.setattr(_gpu, "check", lambda *_: may_end.wait() and "")
    assert [_gpu.refusal(*question) for _ in range(2)] == [_gpu.UNFINISHED] * 2
    may_end.set()
    _gpu._running[_gpu._key(*question)].join()
    assert _gpu.refusal(*question) == ""


def test_the_check_runs_under_compiled_autograd(gpu):
    value, shapes, _, *samples = (x.to(gpu) for x in attention_inputs(1, 3, 2, 4, [(4, 3)], 2))
    compiled = torch.compile(attention.ms_deform_attn_forward, backend="eager", fullgraph=True)
    torch._dynamo.reset()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        compiled(value, shapes, shapes.new_zeros(1), *samples)
    assert list(_gpu._checked.values()) == [""]


@pytest.mark.parametrize("operator", sorted(_gpu.PROBES.keys() - policies.keys()))
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_the_kernels_that_only_stand_ins_use_pass_their_check(gpu, operator, dtype):
    assert _gpu.problem(operator, torch.device(gpu), dtype) == ""


@pytest.mark.usefixtures("simulated")
@pytest.mark.parametrize("cause", ["check failed", "no CUDA back end"])
def test_a_stand_in_turns_to_plain_pytorch(monkeypatch, cause):
    inputs = attention_inputs(2, 5, 2, 8, [(4, 3), (2, 2)], 3)
    monkeypatch.setenv("FOVEAL_WRONG_KERNEL", "Attend")
    monkeypatch.setattr(_gpu, "why_no_gpu", lambda: cause if "CUDA" in cause else None)
    with foveal.accelerate() as acceleration:
        assert_near([attention.ms_deform_attn_forward(*inputs)], [_plain.deform_attn(*inputs)])
    (reason,) = acceleration.report().operators["deform_attn"].left
    assert reason.startswith("computed in plain PyTorch")
    assert cause in reason


def test_a_device_without_kernels_is_not_checked(monkeypatch):
    monkeypatch.setattr(_gpu, "_checked", {})
    assert "mps, for which foveal has no kernels" in _gpu.problem("nms", torch.device("mps"), torch.float32)


def test_a_convolution_takes_no_product_that_torch_may_lack(gpu, request):
    """An outer product, as for one filter in each group, or one of float16 to float32 under fp16 accumulation."""
    torch.backends.cuda.matmul.allow_fp16_accumulation = True
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "allow_fp16_accumulation", False))
    inputs = [torch.rand(shape).half() for shape in ((1, 4, 5, 6), (1, 8, 4, 5), (4, 1, 2, 2))]
    with torch.profiler.profile(record_shapes=True) as profile:
        actual = value_and_gradients(foveal.deform_conv2d, [x.to(gpu) for x in inputs])
    products = [event for event in profile.events() if event.name == "aten::bmm"]
    assert products
    assert all(event.input_shapes[0][2] > 1 and event.input_dtypes[0] == "float" for event in products)
    assert_near(actual, value_and_gradients(ops.deform_conv2d, [x.float() for x in inputs]), 3e-3)


def test_nms_rounds_its_threshold_as_torchvisions_cuda_kernel_does(gpu):
    """The overlap is 0.3 in float32, which is above 0.3 in float64."""
    boxes = torch.tensor([[0.0, 0, 10, 1], [0, 0, 3, 1]], device=gpu)
    arguments = boxes, boxes[:, 2], boxes[:, 0].long(), 0.3
    with foveal.accelerate():
        assert in_new_thread(ops.nms, boxes, boxes[:, 2], 0.3).tolist() == [0, 1]
        assert ops.batched_nms(*arguments).tolist() == [0, 1]
        assert torch.compile(ops.batched_nms, backend="eager", fullgraph=True)(*arguments).tolist() == [0, 1]


def test_a_box_that_is_not_finite_gives_zeros(gpu):
    rois = torch.tensor([[0, 1, 1, 5, 5], [0, 1, torch.nan, 5, 5], [0, 1, 1, torch.inf, 5]], device=gpu)
    with foveal.accelerate():
        pooled = in_new_thread(ops.roi_align, torch.ones(1, 2, 8, 8, device=gpu), rois, 2)
    assert pooled.flatten(1).mean(1).tolist() == [1, 0, 0]


def test_attention_keeps_its_value_in_16_bits_under_autocast(gpu):
    value, shapes, starts, locations, weights = attention_inputs(2, 5, 2, 8, [(4, 3), (2, 2)], 3)
    locations[0, 0, 0, 0, 0, 0] = torch.nan  # which PyTorch's CUDA kernel takes to lie off the map
    inputs = value.to(gpu, torch.bfloat16), locations.to(gpu, torch.float32), weights.to(gpu, torch.float32)
    with torch.autocast(gpu, torch.bfloat16):
        actual = value_and_gradients(lambda x, *others: attend(x, shapes.tolist(), *others), inputs)
    plain = [x.cpu().float().nan_to_num(-9) for x in inputs]
    expected = value_and_gradients(lambda x, *others: _plain.deform_attn(x, shapes, starts, *others), plain)
    assert [x.dtype for x in actual] == [torch.float32, torch.bfloat16, torch.float32, torch.float32]
    assert_near(actual, expected, 8e-3)


@pytest.mark.parametrize("memory", [1 << 40, 1 << 16])
@pytest.mark.usefixtures("_any_order")
def test_raft_is_routed_where_its_volume_would_not_fit(gpu, memory, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=memory))
    first, second, centres = torch.rand(1, 8, 9, 12, device=gpu), *torch.rand(2, 1, 8, 9, 12, device=gpu)

    def look_up():
        block = CorrBlock(num_levels=2, radius=2)
        block.build_pyramid(first, second)
        return block.index_pyramid(9 * centres[:, :2])

    assert_served("correlation", look_up) if memory < 1 << 20 else assert_left("correlation", _gpu.NO_GAIN, look_up)


@pytest.mark.usefixtures("simulated", "_any_order")
def test_the_report_of_gpu_check(monkeypatch, tmp_path):
    """With one wrong kernel, and a script in place of the sanitizer."""
    samples = [sample for sample in SAMPLES if sample.name in ("paste_masks", "splat")]
    monkeypatch.setattr("foveal._check.operators.SAMPLES", samples)
    monkeypatch.setattr(device_check, "SAMPLES", samples[:1])
    monkeypatch.setattr(_gpu, "PROBES", {name: _gpu.PROBES[name] for name in ("box_iou", "flow_warp")})
    monkeypatch.setattr(device_check, "on_cpu", on_real_cpu(device_check.on_cpu))
    monkeypatch.setenv("FOVEAL_WRONG_KERNEL", "GatherPoints<foveal::cuda::Lean<c10::Half, false")
    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text(
        f"#!{sys.executable}\nimport sys\nsys.exit('--tool=racecheck' in sys.argv and 'a hazard' or 0)"
    )
    sanitizer.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    run = device_check.GpuCheck("cpu", report := io.StringIO(), seconds=1000)
    run.compare_with_cpu()
    run.time_operators(scale=1)
    run.sanitize()
    assert not run.conclude()
    text = report.getvalue()
    assert "| every operator, torch.float32 | passed |" in text
    assert "| every operator, torch.float16 | **FAILED**: splat, torch.float16" in text
    assert (
        "| what accelerate() routes | **FAILED**: flow_warp: cpu, whose check failed: the result for torch.float16"
        in text
    )
    assert "| what accelerate() routes, with deterministic algorithms | passed |" in text
    assert "| paste_masks | float32 | PyTorch | " in text
    assert "- memcheck: passed\n- racecheck: **FAILED**\n\n```\na hazard\n```" in text
    assert "**Checks that failed: 3.**" in text
