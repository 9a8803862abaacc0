import pytest
import torch
import torchvision.ops

import foveal
from support import assert_near, refused, value_and_gradients
from support.regions import random_call

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("seed", range(30))
def test_ps_roi_align_is_that_of_torchvision(seed):
    x, rois, size, scale = random_call(seed, channels_per_bin=True)
    rois[:, 3:] += 0.5  # torchvision has no value for an empty box
    ratio = seed % 4 - 1
    ours, theirs = (
        value_and_gradients(
            lambda *inputs, pool=library.ps_roi_align: pool(*inputs, size, scale, ratio), [x, rois], [0]
        )
        for library in (foveal, torchvision.ops)
    )
    assert_near(ours, theirs)


@pytest.mark.parametrize("seed", range(30))
def test_ps_roi_pool_has_torchvisions_values_and_their_transpose(seed):
    x, rois, size, scale = random_call(seed, channels_per_bin=True)
    assert_near(
        torch.ops.foveal.ps_roi_pool(x, rois, scale, *size), torch.ops.torchvision.ps_roi_pool(x, rois, scale, *size)
    )
    result = foveal.ps_roi_pool(x.requires_grad_(), rois, size, scale)
    (gradient,) = torch.autograd.grad(result, x, result.detach())
    assert_near([(gradient * x).sum()], [result.square().sum()], 1e-4)


def test_ps_roi_pool_gradient_at_the_last_row():
    x = torch.ones(1, 1, 3, 3, requires_grad=True)
    foveal.ps_roi_pool(x, [torch.tensor([[0, 0, 3, 3]])], 1).backward()
    assert x.grad.flatten().tolist() == [0.25, 0.25, 0, 0.25, 0.25, 0, 0, 0, 0]


def test_ps_roi_align_of_an_empty_box():
    assert not foveal.ps_roi_align(torch.ones(1, 4, 6, 6), [torch.tensor([[2, 2, 2, 2], [4, 1, 1, 4]])], 2).any()


@pytest.mark.parametrize("name", ["ps_roi_align", "ps_roi_pool"])
def test_channels_must_divide(name):
    with refused(name, "channels", "2 x 3", 8):
        getattr(foveal, name)(torch.ones(1, 8, 6, 6), torch.zeros(1, 5), (2, 3))
