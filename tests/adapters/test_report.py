"""report(), the choice of what to take over, and `python -m foveal run`."""

import subprocess
import sys

import pytest
import torch
from torch.nn.functional import grid_sample
from torch.testing._internal.two_tensor import TwoTensor
from torchvision import ops

import foveal

X, GRID, BOXES = torch.ones(1, 1, 4, 4), torch.zeros(1, 2, 2, 2), torch.tensor([[0.0, 0, 3, 3]])


def work():
    grid_sample(X, GRID, align_corners=False)
    ops.nms(BOXES, torch.ones(1), 0.5)
    ops.box_iou(BOXES, BOXES)


def calls(acceleration):
    return {name: tally.calls for name, tally in acceleration.report().operators.items()}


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


def test_it_says_what_was_left_and_why():
    with foveal.accelerate() as acceleration:
        ops.roi_align(X, [BOXES], 1, sampling_ratio=1025)
        grid_sample(TwoTensor(X, X), TwoTensor(GRID, GRID), align_corners=False)
        ops.box_iou(BOXES.to("meta"), BOXES.to("meta"))
    report = acceleration.report()
    ((reason, count),) = report.operators["roi_align"].left.items()
    assert ("sampling_ratio" in reason, count, report.operators["roi_align"].calls) == (True, 1, 0)
    assert "subclass" in next(iter(report.operators["grid_sample"].left))
    assert report.operators["box_iou"].left == {"not a plain CPU tensor": 1}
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


def test_a_function_with_other_parameters_is_left_alone(monkeypatch):
    monkeypatch.setattr(ops.boxes, "box_iou", lambda boxes1, boxes2, fmt="xyxy", eps=0: "theirs")
    with foveal.accelerate() as acceleration:
        assert ops.boxes.box_iou(BOXES, BOXES) == "theirs"
    assert "left alone in part: torchvision.ops.boxes.box_iou" in acceleration.report().adapters["torchvision"]


def test_run_command(tmp_path):
    (tmp_path / "sibling.py").write_text("import torch, torchvision\n")
    (tmp_path / "script.py").write_text("""
import sys
from sibling import torch, torchvision
torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)
torchvision.ops.box_iou(torch.ones(1, 4), torch.ones(1, 4))
print(__name__, *sys.argv[1:])
sys.exit(3)
""")

    def command(*words):
        return subprocess.run([sys.executable, "-m", "foveal", "run", *words], capture_output=True, text=True)

    done = command("--skip", "box_iou,kornia", tmp_path / "script.py", "--", "--only", "x")
    assert (done.returncode, done.stdout) == (3, "__main__ -- --only x\n")
    table = [line.split() for line in done.stderr.splitlines()]
    assert ["nms", "1"] in [row[:2] for row in table]
    assert ["kornia", "skipped"] in table
    assert "box_iou" not in done.stderr
    assert "there is no script" in command(tmp_path / "absent.py").stderr
