"""What a program sees of accelerate() beyond the values of ordinary calls."""

import functools
import signal
from unittest import mock

import pytest
import torch
from torch.distributed.elastic.multiprocessing.api import _terminate_process_handler
from torch.nn.functional import grid_sample
from torch.overrides import TorchFunctionMode
from torchvision import ops
from torchvision.models.detection.roi_heads import paste_masks_in_image
from torchvision.models.optical_flow.raft import CorrBlock
from torchvision.transforms import functional, v2

import foveal
from foveal._accelerate.adapters.torchvision import transforms
from support.adapters import assert_left, both_ways


def built(side=16):
    block = CorrBlock(num_levels=1, radius=1)
    block.build_pyramid(*torch.randn(2, 1, 4, side, side))
    return block


@pytest.mark.parametrize(
    ("mode", "sides"), [("nearest", (1, 1)), ("nearest", (4, 1)), ("nearest", (1, 3, 3)), ("bilinear", (3, 1, 3))]
)
def test_a_nan_along_an_axis_of_one_pixel_is_padding(mode, sides):
    def results():
        x, grid = torch.rand(1, 2, *sides), torch.rand(1, *[3] * len(sides), len(sides))
        for axis in range(len(sides)):
            grid[0, axis, 0, ..., axis] = torch.nan
        sampled = grid_sample(x.requires_grad_(), grid.requires_grad_(), mode, align_corners=True)
        return sampled, *torch.autograd.grad(sampled.sum(), (x, grid))

    actual, expected, report = both_ways(results)
    assert report.operators["grid_sample"].backward_calls == 1
    assert not expected[0][0, :, 0, 0].any()
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("is_masked", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_nan_along_one_axis_has_pytorchs_gradient(dtype, is_masked):
    def gradient():
        grid = torch.rand(2, 5, 7, 2, dtype=dtype)
        grid[0, 1, 2, 0] = grid[1, 3, 3, 1] = grid[1, 4, 4] = torch.nan
        sampled = grid_sample(torch.rand(2, 3, 6, 6, dtype=dtype), grid.requires_grad_(), align_corners=False)
        return torch.autograd.grad(sampled.nan_to_num().sum() if is_masked else sampled.square().sum(), grid)

    actual, expected, report = both_ways(gradient)
    assert report.operators["grid_sample"].backward_calls == 1
    assert expected[0].isnan().sum() == (4 if is_masked else 6)
    torch.testing.assert_close(actual, expected, equal_nan=True)


class Handler:
    def __call__(self, number, frame):
        del number, frame
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        raise RuntimeError("preempted")


@pytest.mark.parametrize("handler", [Handler(), _terminate_process_handler], ids=["the program's", "torch's"])
def test_a_signal_handlers_error_reaches_the_program(monkeypatch, handler):
    interrupt = functools.partial(signal.raise_signal, signal.SIGUSR1)
    monkeypatch.setattr(transforms, "require_no_autocast", mock.Mock(side_effect=iter(interrupt, 0)))
    earlier = signal.signal(signal.SIGUSR1, handler)
    try:
        with foveal.accelerate(), pytest.raises(Exception, match=r"preempted|got signal"):
            v2.functional.rotate(torch.ones(1, 9, 9), 17.0)
    finally:
        signal.signal(signal.SIGUSR1, earlier)


@pytest.mark.faulty
def test_a_mode_that_refuses_foveals_operator_gets_the_originals():
    class Strict(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            assert "foveal.box_iou" not in str(function)
            return function(*arguments, **(keywords or {}))

    with foveal.accelerate(), Strict():
        assert ops.box_iou(torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([[0.0, 0, 2, 1]])) == 0.5


@pytest.mark.parametrize(
    "call",
    [lambda: functional.rotate(torch.rand(2, 3, 9, 9), 17.0), lambda: built().index_pyramid(torch.rand(1, 2, 16, 16))],
    ids=["rotate", "raft"],
)
def test_a_result_of_no_grad_can_join_a_graph_in_place(call):
    def gradient():
        with torch.no_grad():
            result = call()
        factor = torch.ones((), requires_grad=True)
        return torch.autograd.grad(result.mul_(factor).mean(), factor)

    torch.testing.assert_close(*both_ways(gradient)[:2])


@pytest.mark.parametrize("join", [torch.stack, torch.cat, lambda volumes: torch.cat(tensors=volumes, dim=1)])
def test_torchs_functions_see_rafts_volumes(join):
    torch.testing.assert_close(*both_ways(lambda: join(built().corr_pyramid))[:2])


def test_a_flow_that_starts_on_whole_pixels_has_the_originals_slopes():
    def displaced():
        displacement = torch.zeros(1, 50, 70, 2, requires_grad=True)
        return torch.autograd.grad(v2.functional.elastic(torch.rand(3, 50, 70), displacement).sum(), displacement)

    def looked_up():
        centres = torch.randint(16, (1, 2, 16, 16)).float().requires_grad_()
        return torch.autograd.grad(built().index_pyramid(centres).sum(), centres)

    assert_left("flow_warp", "whole pixels", displaced)
    assert_left("correlation", "whole pixels", looked_up)


def test_no_masks_have_no_graph():
    with foveal.accelerate():
        pasted = paste_masks_in_image(torch.rand(0, 1, 7, 7, requires_grad=True), torch.rand(0, 4), (9, 9))
    assert not pasted.requires_grad


def test_a_compiler_setting_that_is_saved_and_restored_comes_back():
    config = torch.compiler.config
    with config.patch(cache_key_tag="mine"):
        with foveal.accelerate():
            config.cache_key_tag = saved = config.cache_key_tag
            assert config.cache_key_tag == saved != "mine"
        assert config.cache_key_tag == "mine"
