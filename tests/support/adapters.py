"""Comparing another library's results without and with accelerate()."""

import contextlib
import os
import tempfile
import warnings
from unittest import mock

import pytest
import torch
import torchvision
from torch.utils._pytree import tree_leaves

import foveal
from foveal import _backend
from support import assert_near

needs_box_iou = pytest.mark.skipif(torchvision.__version__ < "0.24", reason="this torchvision's box_iou is not served")


def keep_libraries_offline():
    """Before they are imported: no downloads, no telemetry, and no settings in the user's home."""
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", USE_HUB_KERNELS="0")
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=tempfile.gettempdir())


def import_monai(module):
    """MONAI 1.6 asks for a decorator that torch 2.16 no longer has."""
    with mock.patch.dict(vars(torch.jit), interface=vars(torch.jit).get("interface", lambda cls: cls)):
        return pytest.importorskip(module)


def faults_in(report):
    failed = [state for state in report.adapters.values() if "failed" in state]
    return failed + [reason for tally in report.operators.values() for reason in tally.faults]


def both_ways(function, **options):
    """The tensors in the plain and in the accelerated result, and the report."""
    torch.manual_seed(1)
    expected = tree_leaves(function())
    with foveal.accelerate(**options) as acceleration:
        torch.manual_seed(1)
        actual = tree_leaves(function())
    assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected]
    return actual, expected, acceleration.report()


def assert_served(operator, function, tolerance=None):
    actual, expected, report = both_ways(function)
    assert report.operators[operator].calls > 0, report
    assert not report.operators[operator].left, report
    assert_near(actual, expected, tolerance)
    return actual, expected


def assert_left(operator, reason, function, tolerance=None):
    actual, expected, report = both_ways(function)
    assert any(reason in words for words in report.operators[operator].left), report
    assert_near(actual, expected, tolerance)


def with_gradients(model, result):
    """The result, and all the parameters' gradients in one tensor."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    cotangent = torch.randn(result.shape, generator=torch.Generator().manual_seed(2)).to(result)
    gradients = torch.autograd.grad(result, parameters, cotangent, materialize_grads=True)
    return result.detach(), torch.cat([gradient.flatten() for gradient in gradients])


def move_samples(model):
    """Fresh DETRs sample on whole pixels, where a slope has two sides."""
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "sampling_offsets" in name or "attention_weights" in name or "conv_offset" in name:
                parameter.add_(0.05 * torch.randn_like(parameter))
    return model


@contextlib.contextmanager
def in_plain_pytorch():
    """As if no device had kernels."""
    with mock.patch.object(_backend, "device_types", set()), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "foveal runs in plain PyTorch")
        yield
