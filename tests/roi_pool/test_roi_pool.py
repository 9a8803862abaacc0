import itertools
from math import inf, nan

import pytest
import torch
import torchvision.ops

import foveal
from support import MB, assert_near, random_rois, refused, saved_shapes, value_and_gradients
from support.memory import scratch_bytes
from support.regions import random_call

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("seed", range(40))
def test_roi_pool_is_that_of_torchvision(seed):
    x, rois, size, scale = random_call(seed, channels_per_bin=False)
    rois[::4] = rois[::4, [0, 3, 2, 1, 4]]
    x = x.round()  # for ties
    x[x == 2], x[x == -1] = nan, -inf
    expected = torch.ops.torchvision.roi_pool(x, rois, scale, *size)
    torch.testing.assert_close(torch.ops.foveal.roi_pool(x, rois, scale, *size), expected, rtol=0, atol=0)
    assert torch.equal(foveal.roi_pool(x, rois, size, scale), expected[0])
    ours, theirs = (
        value_and_gradients(lambda *inputs, pool=library.roi_pool: pool(*inputs, size, scale), [x, rois], [0])
        for library in (foveal, torchvision.ops)
    )
    assert_near(ours[1:], theirs[1:])


def test_bin_edges_are_rounded_in_the_floating_type():
    x, rois = torch.arange(60.0).view(1, 1, 1, 60), torch.tensor([[0.0, 0, 0, 56, 0]])
    assert foveal.roi_pool(x, rois, (1, 7))[0, 0, 0, -1] == 57


@pytest.mark.parametrize("far", [1e6, 1e12, 3e38])
def test_roi_pool_of_a_box_far_larger_than_the_map(far):
    x = torch.randn(1, 1, 6, 6)
    assert foveal.roi_pool(x, torch.tensor([[0, -far, -far, far, far]]), 1) == x.max()


@pytest.mark.memory
def test_argmax_is_made_only_for_a_derivative():
    x, rois = torch.randn(1, 64, 20, 20), random_rois(2000, 1, 20, 20)
    assert scratch_bytes(lambda: foveal.roi_pool(x, rois, 7)) < 3 * MB  # an argmax would be 24
    assert saved_shapes(lambda: foveal.roi_pool(x.requires_grad_(), rois, 7)) == [(2000, 5), (2000, 64, 7, 7)]
    assert not torch.ops.foveal.roi_pool(x, rois, 1.0, 7, 7)[1].requires_grad


def test_argmax_beyond_32_bits():
    x = torch.arange(50_000.0).expand(1, 1, 50_000, 50_000)
    value, argmax = torch.ops.foveal.roi_pool(x, torch.tensor([[0.0, 10, 49_000, 20, 49_010]]), 1.0, 1, 1)
    assert (value.item(), argmax.item()) == (20, 49_000 * 50_000 + 20)


@pytest.mark.parametrize("pixel", [-2, 36])
@pytest.mark.cpu_only
def test_backward_refuses_a_stray_argmax(pixel):
    argmax, rois = torch.full((1, 1, 2, 2), pixel, dtype=torch.int32), torch.zeros(1, 5)
    with refused("roi_pool_backward", "argmax", "[-1, 36)", pixel):
        torch.ops.foveal.roi_pool_backward(torch.ones(1, 1, 2, 2), rois, argmax, 1.0, 2, 2, 1, 1, 6, 6)
    with refused("roi_pool_at", "argmax", "[-1, 36)", pixel):
        torch.ops.foveal.roi_pool_at(torch.ones(1, 1, 6, 6), rois, argmax)


@pytest.mark.cpu_only
def test_a_stray_argmax_is_refused():
    x, rois = torch.randn(2, 17, 4, 5), random_rois(9, 2, 4, 5).float()
    pooled, argmax = torch.ops.foveal.roi_pool(x, rois, 1.0, 2, 3)
    for stray, dtype in itertools.product([20, -2, 2**31 - 1, -(2**31)], [torch.int32, torch.int64]):
        spoilt = argmax.to(dtype, copy=True)
        spoilt[tuple(torch.randint(size, ()) for size in argmax.shape)] = stray
        with refused("roi_pool_backward", "argmax", stray):
            torch.ops.foveal.roi_pool_backward(pooled, rois, spoilt, 1.0, 2, 3, *x.shape)
