from math import nan

import cv2
import pytest
import torch

import foveal
from foveal import _plain
from support import assert_near, refused, value_and_gradients, with_layout
from support.sampling import each_mode, each_padding, each_rank, flow_like, photo

pytestmark = pytest.mark.kernels


@each_rank
@each_mode
@each_padding
def test_same_as_the_definition(rank, mode, padding):
    for channels, layout in [(2, "contiguous"), (19, "channels_last"), (3, "sliced")]:
        x = torch.randn(2, channels, *(4, 9, 37)[-rank:]).double()
        inputs, options = [x, flow_like(x[..., 3:], 4)], (mode, padding, torch.randn(channels).tolist())
        assert_near(
            value_and_gradients(
                lambda *x, o=options: foveal.flow_warp(*x, *o), [with_layout(x, layout) for x in inputs]
            ),
            value_and_gradients(lambda *x, o=options: _plain.flow_warp(*x, *o), inputs),
            1e-9,
        )


def test_within_one_level_of_opencv():
    pixels, flow = photo(50, 70, 3), 5 * torch.randn(1, 2, 50, 70)
    x, y = (flow[0] + _plain.own_places((50, 70), flow)).numpy()
    expected = torch.from_numpy(cv2.remap(pixels.numpy(), x, y, cv2.INTER_LINEAR))
    assert (foveal.flow_warp(pixels.permute(2, 0, 1)[None], flow)[0].permute(1, 2, 0).int() - expected).abs().max() <= 1


@each_mode
@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
def test_a_nan_flow_spoils_only_its_own_pixel(mode, dtype):
    x = photo(1, 3, 5, 30).to(dtype)
    flow = flow_like(x)
    expected = foveal.flow_warp(x, flow, mode, fill=9)
    flow[0, 1, 2, 7], expected[0, :, 2, 7] = nan, nan if dtype == torch.float32 else 0
    torch.testing.assert_close(foveal.flow_warp(x, flow, mode, fill=9), expected, equal_nan=True)


def test_labels_are_copied_exactly():
    labels = 2**53 + torch.arange(6).view(1, 1, 2, 3)
    flow = torch.tensor([1.2, 0]).view(1, 2, 1, 1).expand(1, 2, 2, 3)
    expected = torch.cat([labels[..., 1:], torch.full((1, 1, 2, 1), -100)], 3)
    assert torch.equal(foveal.flow_warp(labels, flow, "nearest", fill=-100), expected)


def test_bad_arguments():
    x = torch.ones(2, 3, 4, 4)
    with refused("flow_warp", "flow", "(N, 2, H, W)", "[2, 4, 4, 2]"):
        foveal.flow_warp(x, torch.ones(2, 4, 4, 2))
    with refused("flow_warp", "flow", "(N, 3, D, H, W)"):
        foveal.flow_warp(x[:, :, None], torch.ones(2, 2, 4, 4))
