"""accelerate() replaces only the functions that it knows."""

import ast
import functools
import inspect
import shutil
import sys
from pathlib import Path

import pytest
import torch
import torchvision
from torchvision import ops
from torchvision.models.optical_flow import raft
from torchvision.transforms import v2

import foveal
from foveal._accelerate.known.source import Closure, Library, canonical
from support import run
from support.adapters import assert_left, needs_box_iou

BOXES = torch.tensor([[0.0, 0, 3, 3]])
SOURCE = """
from torch.nn import functional as F
from library.helpers import scale

def work(x: "Tensor", *, mode=f"{1:>3} of {'2'}") -> int:
    'Does it.'
    y: float = scale(x)  # first
    return F.relu(y)[..., 1:]
"""


def digest(text=SOURCE, helper="FACTOR = 2\ndef scale(x): return FACTOR * x\ndef unused(): pass"):
    files = {"library": ("", True), "library.main": (text, False), "library.helpers": (helper, False)}
    return Closure(Library("library", files.get), [("library.main", "work")]).digest()


def test_a_digest_is_of_what_has_an_effect():
    assert digest() == "056d32455ecb5be1"  # in every version of Python
    for old, new in [("Does it.", "Other."), ("# first", ""), (": float", ""), ('x: "Tensor"', "x"), (" -> int", "")]:
        assert digest(SOURCE.replace(old, new)) == digest()
    for old, new in [("1:]", "2:]"), ("relu", "elu"), ("import functional", "import other"), ("*, ", "")]:
        assert digest(SOURCE.replace(old, new)) != digest()
    assert digest(helper="FACTOR = 2\ndef scale(x): return FACTOR * x") == digest()
    assert digest(helper="FACTOR = 3\ndef scale(x): return FACTOR * x") != digest()
    assert len({canonical(ast.parse(text)) for text in ("f(1)", "f(1.0)", "f('1')", "f(True)", "f(None)", "f()")}) == 6


def state_of_torchvision():
    with foveal.accelerate() as acceleration:
        ops.boxes.box_iou(BOXES, BOXES)
    assert "box_iou" not in acceleration.report().operators
    return acceleration.report().adapters["torchvision"]


@pytest.mark.parametrize("wraps", [False, True])
@needs_box_iou
def test_a_users_own_function_is_left_alone(monkeypatch, wraps):
    def own(boxes1, boxes2, fmt="xyxy"):
        return "theirs"

    code = own.__code__
    monkeypatch.setattr(ops.boxes, "box_iou", functools.wraps(ops.box_iou)(own) if wraps else own)
    with foveal.accelerate():
        assert own.__code__ is code
    reasons = ["box_iou has been replaced"]
    reasons += [f"{kind}_box_iou calls box_iou, which has been replaced" for kind in ("complete", "distance")]
    left = "; ".join(f"torchvision.ops.boxes.{reason}" for reason in reasons)
    assert state_of_torchvision() == f"active, but left alone in part: {left}"


@needs_box_iou
def test_a_function_that_was_edited_in_memory_is_left_alone(monkeypatch):
    text = "\n" * (ops.box_iou.__code__.co_firstlineno - 1) + inspect.getsource(ops.box_iou)
    scope = {}
    exec(compile(text.replace("inter / union", "inter * union"), ops.boxes.__file__, "exec"), vars(ops.boxes), scope)
    monkeypatch.setattr(ops.box_iou, "__code__", scope["box_iou"].__code__)
    assert "box_iou has been replaced" in state_of_torchvision()


@pytest.mark.parametrize(("owner", "name"), [(ops.boxes, "box_area"), (ops.boxes, "_upcast"), (torch, "max")])
@needs_box_iou
def test_a_replaced_helper_is_noticed_before_and_after(monkeypatch, owner, name):
    original = getattr(owner, name)
    doubled = functools.wraps(original)(lambda *arguments, **keywords: original(*arguments, **keywords) / 2)
    with foveal.accelerate() as acceleration:
        monkeypatch.setattr(owner, name, doubled)
        overlap = ops.box_iou(BOXES + 1, BOXES)
    assert overlap == ops.box_iou(BOXES + 1, BOXES)
    assert acceleration.report().operators["box_iou"].left == {f"{name} has been replaced or overridden": 1}
    assert f"{name}, which has been replaced" in state_of_torchvision()


def test_a_replaced_helper_of_a_transform_or_a_class(monkeypatch):
    monkeypatch.setattr(v2.functional._geometry, "grid_sample", lambda x, *_, **__: x)
    monkeypatch.setattr(ops.poolers.LevelMapper, "__call__", lambda self, boxes: 0)
    with foveal.accelerate() as acceleration:
        state = acceleration.report().adapters["torchvision"]
    assert "rotate_image calls grid_sample, which" in state
    assert "_multiscale_roi_align calls LevelMapper, which" in state


@pytest.mark.parametrize("in_subclass", [False, True])
def test_an_override_is_left_alone(in_subclass):
    def volume(*arguments):
        return 2 * raft.CorrBlock._compute_corr_volume(None, *arguments[-2:])

    block = type("Own", (raft.CorrBlock,), {"_compute_corr_volume": volume})() if in_subclass else raft.CorrBlock()
    if not in_subclass:
        block._compute_corr_volume = volume
    maps, centres = torch.rand(2, 1, 2, 48, 48), torch.rand(1, 2, 48, 48) * 48
    assert_left("correlation", "overridden", lambda: block.build_pyramid(*maps) or block.index_pyramid(centres))


@needs_box_iou
def test_code_that_is_swapped_in_meanwhile_survives_undo(monkeypatch):
    def own(boxes1, boxes2, fmt):
        return "theirs"

    monkeypatch.setattr(ops.box_iou, "__code__", ops.box_iou.__code__)
    with foveal.accelerate():
        ops.box_iou.__code__ = own.__code__
    assert ops.box_iou(BOXES, BOXES) == "theirs"


@needs_box_iou
def test_an_edited_library_is_left_alone_but_not_for_a_comment(tmp_path):
    copy = shutil.copytree(Path(torchvision.__file__).parent, tmp_path / "torchvision")
    for libraries in Path(torchvision.__file__).parents[1].glob("torchvision.libs"):
        (tmp_path / libraries.name).symlink_to(libraries)
    boxes = copy / "ops/boxes.py"
    boxes.write_text("# Edited.\n" + boxes.read_text().replace("max_coordinate = boxes.max()", "max_coordinate = -1"))
    program = """
import foveal, torch, torchvision
foveal.accelerate()
boxes = torch.tensor([[0.0, 0, 9, 9]] * 2)
torchvision.ops.box_iou(boxes, boxes)
print(len(torchvision.ops.batched_nms(boxes, torch.ones(2), torch.arange(2), 0.5)), *foveal.report().operators)
print(foveal.report().adapters["torchvision"])
"""
    assert run(sys.executable, "-c", program, cwd=tmp_path).splitlines() == [
        "1 box_iou nms",
        "active, but left alone in part: torchvision.ops.boxes.batched_nms is edited, or of an untested version",
    ]


@needs_box_iou
def test_a_helpers_changed_default_is_noticed_before_and_after(monkeypatch):
    boxes, inner = torch.tensor([[2.0, 2, 3, 3]]), ops.boxes.box_area
    with foveal.accelerate() as acceleration:
        monkeypatch.setattr(inner, "__defaults__", ("xywh",))
        ops.box_iou(boxes, boxes)
    assert acceleration.report().operators["box_iou"].left == {"box_area has been replaced or overridden": 1}
    assert "box_area, which has been replaced" in state_of_torchvision()


@needs_box_iou
def test_the_report_tells_of_a_function_that_was_replaced_meanwhile(monkeypatch):
    with foveal.accelerate() as acceleration:
        assert acceleration.report().adapters["torchvision"] == "active"
        monkeypatch.setattr(ops.boxes, "box_iou", lambda *_: "theirs")
    assert "box_iou has been replaced" in acceleration.report().adapters["torchvision"]


def test_a_replaced_sampler_of_torchs_is_not_bypassed(monkeypatch):
    monkeypatch.setattr(torch, "grid_sampler", lambda x, *_: 0 * x)
    with foveal.accelerate():
        assert not v2.functional.rotate(torch.ones(1, 9, 9), 17.0).any()


def test_a_programs_own_kernel_and_derivative_are_left_alone():
    program = """
import foveal, torch
from torchvision import ops
foveal.accelerate().undo()
library = torch.library.Library("torchvision", "IMPL")
library.impl("nms", lambda boxes, *_: torch.arange(len(boxes)), "CPU")
x, boxes = torch.ones(1, 1, 4, 4, requires_grad=True), torch.tensor([[0.0, 0, 3, 3]] * 5)
torch.library.register_autograd("torchvision::roi_align", lambda *_: (torch.full_like(x, 7), *[None] * 6))
def work():
    (gradient,) = torch.autograd.grad(ops.roi_align(x, [boxes], 2).sum(), x)
    kept = ops.nms(boxes, torch.ones(5), 0.5), ops.batched_nms(boxes, torch.ones(5), torch.zeros(5).long(), 0.5)
    print(int(gradient.mean()), *map(len, kept))
work()
foveal.accelerate()
work()
print(foveal.report().adapters["torchvision"].count("of the program's own"))
"""
    assert run(sys.executable, "-c", program).splitlines() == ["7 5 5", "7 5 5", "2"]
