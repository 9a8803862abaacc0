"""Runs the adapters on fake CUDA tensors. Those refuse a tensor on the wrong device, and any wait for a value."""

import pytest
import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torchvision import ops
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional

import foveal
from foveal._accelerate import gpu as _gpu
from foveal._accelerate import patches

transform = pytest.importorskip("kornia.geometry.transform")
modeling_mask2former = pytest.importorskip("transformers.models.mask2former.modeling_mask2former")
pytestmark = pytest.mark.skipif(torch.version.cuda is None, reason="this torch is for the CPU only")
BILINEAR = InterpolationMode.BILINEAR


def empty(*shape, dtype=None):
    return torch.empty(shape, dtype=dtype, device="cuda")


def attention():
    value, samples = empty(2, 26, 4, 8, dtype=torch.float16), (2, 5, 4, 2, 3)
    torch.set_autocast_enabled("cuda", True)  # torch.autocast would turn itself off
    try:
        return modeling_mask2former.multi_scale_deformable_attention(
            value, [(5, 4), (3, 2)], empty(*samples, 2), empty(*samples)
        )
    finally:
        torch.set_autocast_enabled("cuda", False)


CALLS = [
    ("deform_attn", attention),
    ("box_iou", lambda: ops.box_iou(empty(3, 4), empty(5, 4))),
    ("warp", lambda: functional.rotate(empty(3, 9, 8, dtype=torch.uint8), 20, BILINEAR, fill=[7])),
    ("warp", lambda: functional.perspective(empty(2, 3, 9, 8), None, None, BILINEAR, [1], [1, 0, 0, 0, 1, 0, 0.01, 0])),
    ("flow_warp", lambda: functional.elastic(empty(3, 9, 8), torch.empty(1, 9, 8, 2), BILINEAR, fill=[1])),
    ("warp", lambda: transform.warp_affine(empty(2, 3, 9, 8), empty(2, 2, 3), (5, 6))),
    ("warp", lambda: transform.warp_perspective(empty(2, 3, 9, 8), empty(2, 3, 3), (5, 6))),
]


@pytest.mark.parametrize(("operator", "call"), CALLS)
def test_an_adapter_stays_on_the_device_and_keeps_the_originals_type(operator, call, monkeypatch):
    monkeypatch.setattr(_gpu, "refusal", lambda operator, *_: "" if operator != "grid_sample" else _gpu.NO_GAIN)
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)  # whose sampler has no fake kernel
    with FakeTensorMode():
        expected = call()
    with foveal.accelerate() as acceleration:
        for function in patches.functions.values():
            monkeypatch.setattr(function, "types", (FakeTensor,))
        with FakeTensorMode():
            actual = call()
    tally = acceleration.report().operators[operator]
    assert (tally.calls, tally.left) == (1, {})
    assert (actual.device, actual.dtype, actual.shape) == (expected.device, expected.dtype, expected.shape)
