"""Calls that accelerate() leaves to the original, because foveal's fixed costs would exceed its gain."""

import itertools

import pytest
import torch
from torch.nn.functional import grid_sample
from torchvision import ops

import foveal
from support import uses_foveal


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_a_small_grid_sample_with_a_gradient_stays_with_pytorch_if_nothing_is_lost(mode):
    x, grid = torch.rand(2, 2, 5, 5).double().requires_grad_(), torch.rand(2, 2, 3, 2).double().requires_grad_()

    def sample(x, grid):
        return grid_sample(x, grid, mode, align_corners=False)

    with foveal.accelerate() as acceleration:
        sample(x, grid)
    tally = acceleration.report().operators["grid_sample"]
    is_left = torch.__version__ >= "2.12"  # which has a second derivative
    assert (tally.calls, tally.left) == ((0, {"a call with too little work to gain": 1}) if is_left else (1, {}))
    with foveal.accelerate():
        assert torch.autograd.gradgradcheck(sample, (x, grid), check_fwd_over_rev=True, fast_mode=True)
        assert not sample(x, (1e30 + grid).transpose(1, 2)).any()
        for inputs in [(x.detach(), grid.detach()), (x, grid * torch.nan), (x, grid.float()), (x.half(), grid.half())]:
            assert uses_foveal(lambda inputs=inputs: sample(*inputs))


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_a_few_points_of_each_of_many_images_stay_with_pytorch(context):
    x, grid = torch.rand(41, 1, 6, 6), torch.rand(41, 3, 3, 2)

    def sample(x, grid):
        return grid_sample(x, grid, align_corners=False)

    with context(), foveal.accelerate() as acceleration:
        assert not uses_foveal(lambda: sample(x, grid))
        assert acceleration.report().operators["grid_sample"].left == {"a call with too little work to gain": 1}
        assert uses_foveal(lambda: sample(x, grid.repeat(1, 3, 3, 1)))
        for dtype, far in itertools.product([torch.float32, torch.float64], [1024, -1e30, torch.inf, torch.nan]):
            for place in (0, 100, -1):
                spoilt = grid.to(dtype, copy=True)
                spoilt.view(-1)[place] = far
                assert uses_foveal(lambda dtype=dtype, spoilt=spoilt: sample(x.to(dtype), spoilt))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_scattered_nearest_points_of_large_planes_stay_with_pytorch_if_it_uses_all_threads(dtype):
    x, grid = torch.rand(1, 16, 120, 120, dtype=dtype), torch.rand(1, 20, 20, 2, dtype=dtype) * 2 - 1

    def is_taken(x, grid, mode="nearest"):
        return uses_foveal(lambda: grid_sample(x, grid, mode, align_corners=False))

    torch.set_num_threads(1)
    with foveal.accelerate():
        assert not is_taken(x, grid)
        assert not is_taken(x, grid.transpose(1, 2))
        assert is_taken(x, grid, "bilinear")
        assert is_taken(x.clone().requires_grad_(), grid.repeat(1, 10, 10, 1))
        assert is_taken(x, grid.repeat(1, 10, 10, 1).requires_grad_()) == (torch.__version__ < "2.12")
        assert is_taken(x, grid / 100)
        assert is_taken(x, grid * 1e30)
        assert is_taken(x[:, :, :20], grid)
        assert is_taken(x.view(1, 1, 480, 480), grid)
        assert is_taken(x.contiguous(memory_format=torch.channels_last), grid)
        with pytest.raises(RuntimeError, match="last dimension"):
            grid_sample(x, grid[..., :1], "nearest", align_corners=False)
        torch.set_num_threads(2)
        assert is_taken(x, grid)


def test_few_nearest_points_of_many_interleaved_channels_stay_with_pytorch():
    x, grid = torch.rand(1, 64, 9, 9).contiguous(memory_format=torch.channels_last), torch.rand(1, 20, 20, 2)

    def is_taken(x, grid, mode="nearest"):
        return uses_foveal(lambda: grid_sample(x, grid, mode, align_corners=False))

    with foveal.accelerate():
        assert not is_taken(x, grid)
        assert is_taken(x, grid, "bilinear")
        assert is_taken(x, grid.repeat(1, 3, 3, 1))
        assert is_taken(x, grid * 1e30)
        assert is_taken(x.contiguous(), grid)


def test_stray_points_of_a_small_volume_stay_with_pytorch():
    x, grid = torch.rand(1, 64, 5, 5, 5, requires_grad=True), torch.rand(1, 5, 5, 5, 3)
    with foveal.accelerate():
        assert uses_foveal(lambda: grid_sample(x, 9 * grid, align_corners=False)) == (torch.__version__ < "2.12")
        assert uses_foveal(lambda: grid_sample(x, grid, align_corners=False))
        assert uses_foveal(lambda: grid_sample(x, 1e30 * grid, align_corners=False))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_large_weights_on_many_tiny_maps_stay_with_torchvision_in_inference(dtype):
    x, offset, weight = (torch.rand(size, dtype=dtype) for size in [(4, 2048, 2, 2), (4, 2, 2, 2), (1024, 2048, 1, 1)])
    with foveal.accelerate():
        assert not uses_foveal(lambda: ops.deform_conv2d(x, offset, weight))
        assert uses_foveal(lambda: ops.deform_conv2d(x[:1], offset[:1], weight))
        assert uses_foveal(lambda: ops.deform_conv2d(x, offset * torch.nan, weight))
        assert uses_foveal(lambda: ops.deform_conv2d(x.requires_grad_(), offset, weight))
