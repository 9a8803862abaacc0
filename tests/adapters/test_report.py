"""report(), and the choice of what to take over."""

import os
import signal
import sys
import threading
import time
from unittest import mock

import pytest
import torch
from PIL import Image
from torch.nn.functional import grid_sample
from torch.testing._internal.two_tensor import TwoTensor
from torchvision import ops
from torchvision.transforms import v2

import foveal
from foveal._accelerate.patches import functions
from support import run
from support.adapters import needs_box_iou

X, GRID, BOXES = torch.ones(1, 1, 4, 4), torch.zeros(1, 130, 130, 2), torch.tensor([[0.0, 0, 3, 3]])


def work():
    grid_sample(X, GRID, align_corners=False)
    ops.nms(BOXES, torch.ones(1), 0.5)
    ops.box_iou(BOXES, BOXES)


def calls(acceleration):
    return {name: tally.calls for name, tally in acceleration.report().operators.items()}


@needs_box_iou
def test_each_call_counts_once_and_only_while_it_holds():
    with foveal.accelerate() as outer:
        work()
        with foveal.accelerate() as inner, torch.inference_mode():
            work()
        grid_sample(X.clone().requires_grad_(), GRID, align_corners=False).sum().backward()
    with foveal.accelerate():
        work()
    assert calls(outer) == {"grid_sample": 3, "nms": 2, "box_iou": 2}
    assert calls(inner) == {"grid_sample": 1, "nms": 1, "box_iou": 1}
    assert all(
        0 < inner.report().operators[name].seconds < tally.seconds for name, tally in outer.report().operators.items()
    )


@needs_box_iou
def test_it_says_what_was_left_and_why():
    with foveal.accelerate() as acceleration:
        ops.roi_align(X, [BOXES], 1, sampling_ratio=1025)
        grid_sample(TwoTensor(X, X), TwoTensor(GRID, GRID), align_corners=False)
        ops.box_iou(BOXES.to("meta"), BOXES.to("meta"))
    report = acceleration.report()
    ((reason, count),) = report.operators["roi_align"].left.items()
    assert ("sampling_ratio" in reason, count, report.operators["roi_align"].calls) == (True, 1, 0)
    assert "subclass" in next(iter(report.operators["grid_sample"].left))
    assert report.operators["box_iou"].left == {"not a plain CPU or CUDA tensor": 1}
    assert reason in str(report)


@pytest.mark.parametrize(
    ("options", "served"),
    [
        ({"only": "nms"}, {"nms"}),
        ({"only": ["torch", "box_iou"]}, {"grid_sample", "box_iou"}),
        ({"only": []}, set()),
        ({"skip": "torchvision"}, {"grid_sample"}),
        ({"only": "torchvision", "skip": ("nms",)}, {"box_iou"}),
    ],
)
@needs_box_iou
def test_the_innermost_call_chooses(options, served):
    with foveal.accelerate() as outer:
        with foveal.accelerate(**options) as inner:
            work()
        work()
    assert set(calls(inner)) == served
    assert calls(outer) == {name: 1 + (name in served) for name in ("grid_sample", "nms", "box_iou")}
    assert inner.report().adapters["torch"] == ("active" if "grid_sample" in served else "skipped")


@pytest.mark.parametrize("options", [{"only": "roi_allign"}, {"skip": ["nms", None]}, {"skip": 3}])
def test_an_unknown_name_changes_nothing(options):
    code = ops.box_iou.__code__
    with pytest.raises(ValueError, match=r"must name libraries \(.*torchvision.*roi_align.*but holds"):
        foveal.accelerate(**options)
    assert ops.box_iou.__code__ is code


@needs_box_iou
def test_backward_passes_are_counted_apart():
    x, boxes = X.clone().requires_grad_(), BOXES.clone().requires_grad_()
    with foveal.accelerate():
        (grid_sample(x, GRID, align_corners=False).sum() + ops.box_iou(boxes, BOXES).sum()).backward()
        foveal.grid_sample(x, GRID).sum().backward()  # by name, which is not accelerate()'s work
    tallies = foveal.report().operators
    assert {name: (own.calls, own.backward_calls) for name, own in tallies.items()} == {
        "grid_sample": (1, 1),
        "box_iou": (1, 1),
    }
    assert tallies["box_iou"].backward_seconds > 0


def in_child(function):
    """The exit status of a forked child that calls the function."""
    if (child := os.fork()) == 0:
        signal.alarm(20)
        try:
            function()
        except BaseException:
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_are_counted_even_if_they_are_killed():
    def on_its_own():
        with foveal.accelerate() as own:
            work()
        assert (calls(own)["nms"], own.report().workers) == (1, 0)

    with foveal.accelerate() as acceleration:
        assert in_child(lambda: (work(), os.kill(os.getpid(), signal.SIGKILL))) == -signal.SIGKILL
        assert in_child(on_its_own) == 0
    assert (calls(acceleration)["nms"], acceleration.report().workers) == (2, 2)
    assert "and 2 workers" in str(acceleration.report())


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_worker_that_only_turns_pil_images_is_counted():
    with foveal.accelerate() as acceleration:
        assert in_child(int) == in_child(lambda: v2.RandomAffine(15)(Image.new("RGB", (9, 9)))) == 0
    report = acceleration.report()
    assert (report.workers, report.operators["warp"].left) == (2, {"a PIL image; make it a tensor first": 1})


FORKING = """
import os, signal, torch, torchvision
torch.set_num_threads(2)
def pool():
    import foveal
    with foveal.accelerate():
        torch.ops.foveal._watch([], [])
        torchvision.ops.roi_align(torch.rand(1, 8, 40, 40), torch.tensor([[0.0, 0, 0, 39, 39]] * 50), 7)
        assert "turns of further threads" in torch.ops.foveal._stop_watching()[0]
def compute():
    torch.ones(500, 500).exp().sum()
def fork():
    if os.fork():
        os._exit(os.waitstatus_to_exitcode(os.wait()[1]) != 0)
    signal.alarm(30)
"""


@pytest.mark.parametrize("steps", ["pool fork compute pool compute fork pool", "compute fork pool fork pool"])
def test_a_forked_child_has_its_threads(steps):
    """In the second, the child inherits OpenMP's pool from a parent that had not imported foveal."""
    program = FORKING + "".join(f"{step}()\n" for step in steps.split()) + "print('done')"
    assert run(sys.executable, "-c", program) == "done\n"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_inherits_no_held_lock():
    done = threading.Event()

    def keep_busy():
        while not done.is_set():
            with foveal.accelerate() as acceleration:
                acceleration.report()

    (thread := threading.Thread(target=keep_busy)).start()
    try:
        statuses = [in_child(lambda: (foveal.accelerate(), work())) for _ in range(5) if not time.sleep(0.01)]
    finally:
        done.set()
        thread.join()
    assert statuses == [0] * 5


@pytest.mark.faulty
@pytest.mark.parametrize(
    "error", [KeyError("k"), RuntimeError("box_iou: must"), TypeError("t"), OSError("o")], ids=repr
)
@needs_box_iou
def test_an_adapters_own_error_is_no_refusal(error):
    with mock.patch.object(functions["torchvision.ops.boxes.box_iou"], "serve", side_effect=error), foveal.accelerate():
        assert ops.box_iou(BOXES, BOXES) == 1
    tally = foveal.report().operators["box_iou"]
    assert (tally.left, tally.faults) == ({}, {f"{type(error).__name__}: {error}": 1})
    assert "Faults in foveal" in str(foveal.report())


def test_a_call_that_the_original_rejects_too_is_no_fault():
    with foveal.accelerate(), pytest.raises(AttributeError):
        ops.box_iou([[0, 0, 1, 1]], BOXES)
    assert not foveal.report().operators


def test_endless_reasons_crowd_out_nothing():
    program = """
import foveal, torch
foveal.accelerate()
for size in range(2000):
    torch.ops.foveal._count("left", "nms", str(size), 0.0)
torch.ops.foveal._count("served", "nms", "", 0.0)
tally = foveal.report().operators["nms"]
print(tally.calls, sum(tally.left.values()), "other reasons" in tally.left)
"""
    assert run(sys.executable, "-c", program) == "1 2000 True\n"


@pytest.mark.parametrize(
    "modules",
    [
        "torch.onnx._internal.torchscript_exporter.registration torch.onnx._internal.registration "
        "torch._subclasses.functional_tensor",
        "torch._subclasses torch.fx._symbolic_trace torch.utils._pytree torch.compiler.config "
        "torch.onnx.symbolic_helper foveal._accelerate.adapters.kornia",
    ],
    ids=["some", "others"],
)
def test_a_moved_private_module_costs_one_feature(modules):
    program = f"""
import sys, torch, torchvision, torch.onnx
sys.modules.update(dict.fromkeys("{modules}".split()))
import foveal
foveal.accelerate()
torchvision.ops.batched_nms(torch.ones(1, 4), torch.ones(1), torch.ones(1), 0.5)
foveal.nms(torch.ones(1, 4), torch.ones(1), 0.5)
print(foveal.report().operators["batched_nms"].calls, "failed" in str(foveal.report()), len(foveal._features.lost) > 0)
"""
    assert run(sys.executable, "-c", program) == "1 True True\n"
