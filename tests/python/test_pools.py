"""roi_pool and the position-sensitive pair."""

import random
from math import inf, nan

import pytest
import torch
import torchvision.ops
from support import MB, assert_near, random_rois, refused, saved_shapes, scratch_bytes, value_and_gradients, with_layout

import foveal

pytestmark = pytest.mark.kernels


def random_call(seed, channels_per_bin):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    size, scale = (draw.randint(1, 7), draw.randint(1, 7 if channels_per_bin else 20)), draw.choice([1.0, 0.25, 0.3])
    channels = draw.choice([1, 3, 16, 21, 64]) * (size[0] * size[1] if channels_per_bin else 1)
    shape = (draw.randint(1, 3), channels, draw.randint(1, 40), draw.randint(1, 70))
    rois = random_rois(draw.choice([1, 5, 120]), shape[0], shape[2] / scale, shape[3] / scale, draw.choice([0.1, 1.5]))
    if seed % 3 == 0:
        rois = (rois * 2).round() / 2
    x = torch.randn(shape, dtype=draw.choice([torch.float32, torch.float64]))
    return with_layout(x, draw.choice(["contiguous", "channels_last"])), rois.to(x.dtype), size, scale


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


def test_bin_edges_are_rounded_in_the_floating_type():
    x, rois = torch.arange(60.0).view(1, 1, 1, 60), torch.tensor([[0.0, 0, 0, 56, 0]])
    assert foveal.roi_pool(x, rois, (1, 7))[0, 0, 0, -1] == 57


@pytest.mark.parametrize("far", [1e6, 1e12, 3e38])
def test_roi_pool_of_a_box_far_larger_than_the_map(far):
    x = torch.randn(1, 1, 6, 6)
    assert foveal.roi_pool(x, torch.tensor([[0, -far, -far, far, far]]), 1) == x.max()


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
def test_backward_refuses_a_stray_argmax(pixel):
    argmax, rois = torch.full((1, 1, 2, 2), pixel, dtype=torch.int32), torch.zeros(1, 5)
    with refused("roi_pool_backward", "argmax", "[-1, 36)", pixel):
        torch.ops.foveal.roi_pool_backward(torch.ones(1, 1, 2, 2), rois, argmax, 1.0, 2, 2, 1, 1, 6, 6)
    with refused("roi_pool_at", "argmax", "[-1, 36)", pixel):
        torch.ops.foveal.roi_pool_at(torch.ones(1, 1, 6, 6), rois, argmax)
