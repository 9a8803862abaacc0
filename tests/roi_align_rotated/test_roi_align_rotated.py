from math import inf, nan

import pytest
import torch
import torchvision.ops
from torch.autograd import gradgradcheck

import foveal
from foveal import _plain
from support import assert_near, refused, value_and_gradients, with_layout
from support.boxes import random_boxes
from support.draws import LAYOUTS, seeded

pytestmark = pytest.mark.kernels


def rotated_rois(count, images, scene, largest):
    return torch.cat(
        [torch.randint(images, (count, 1)), random_boxes("cxcywhr", count, scene=scene, largest=largest)], 1
    )


def test_same_as_the_definition():
    for draw in seeded(24):
        x = torch.randn(
            draw.randint(1, 2), draw.choice([1, 3, 9, 32]), draw.randint(1, 30), draw.randint(1, 40)
        ).double()
        rois = rotated_rois(draw.choice([1, 6]), len(x), 2 * min(x.shape[2:]), draw.choice([3, 30, 120]))
        options = (draw.randint(1, 4), draw.choice([1, 3, 20])), 0.5, draw.choice([-1, 1, 2]), draw.random() < 0.5
        calls = [lambda x, r, f=f, o=options: f(x, r, *o) for f in (foveal.roi_align_rotated, _plain.roi_align_rotated)]
        actual = value_and_gradients(calls[0], [with_layout(x, draw.choice(LAYOUTS)), rois])
        torch.testing.assert_close(actual, value_and_gradients(calls[1], [x, rois]), rtol=0, atol=1e-9)


@pytest.mark.cpu_only
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_a_map_that_is_cut_into_bands(layout):
    x, rois = with_layout(torch.randn(1, 32, 150, 200).double(), layout), rotated_rois(40, 1, 170, 150)
    calls = [lambda x, r, f=f: f(x, r, (5, 20), 1.0, 2) for f in (foveal.roi_align_rotated, _plain.roi_align_rotated)]
    assert_near(*[value_and_gradients(call, [x, rois]) for call in calls], 1e-9)


@pytest.mark.parametrize("quarters", range(4))
def test_quarter_turns_are_roi_align(quarters):
    x, rois = torch.randn(2, 3, 20, 20), rotated_rois(9, 2, 20, 15).float()
    upright = torch.cat([rois[:, :1], torchvision.ops.box_convert(rois[:, 1:5], "cxcywh", "xyxy")], 1)
    rois[:, 3:5], rois[:, 5] = rois[:, 3:5].roll(quarters, 1), 90 * quarters
    expected = torchvision.ops.roi_align(x, upright, 3, aligned=True).rot90(-quarters, (2, 3))
    assert_near([foveal.RoIAlignRotated(3)(x, rois)], [expected])


@pytest.mark.repeatable
def test_second_derivatives_with_adaptive_sampling_and_widened_boxes():
    x = torch.randn(1, 2, 6, 6).double().requires_grad_()
    rois = torch.tensor([[0, 2.3, 2.9, 0.4, 5.3, 33], [0, 4.6, 1.1, 4.7, 3.1, -100]]).double().requires_grad_()
    assert gradgradcheck(lambda x, r: foveal.roi_align_rotated(x, r, 2, aligned=False), (x, rois), fast_mode=True)


def test_a_vast_box_takes_time_bounded_by_the_map():
    rois = torch.tensor([[0, 5, 5, 1e6, 1e6, 0], [0, 5, 5, 1e6, 1e6, 30], [0, 5, 5, 1e30, 3e38, 10]])
    on_map = foveal.roi_align_rotated(torch.ones(1, 1, 10, 10), rois + torch.tensor([0, 0.25, 0.25, 0, 0, 0]), 1) * 1e12
    assert_near([on_map.flatten()], [torch.tensor([121.0, 121, 0])], 0.03)


def test_boxes_that_are_empty_or_not_finite():
    x, rois = torch.randn(1, 20, 9, 9), torch.tensor([[0.0, 4, 4, 3, 3, 20]]).repeat(8, 1)
    rois[range(1, 6), range(1, 6)] = torch.tensor([nan, inf, nan, -inf, inf])
    rois[6, 3], rois[7, 4] = 0, -3
    result, for_x, for_rois = value_and_gradients(lambda x, r: foveal.roi_align_rotated(x, r, 2), [x, rois])
    assert result[1:6].isnan().all()
    assert for_rois[1:6, 1:].isnan().all()
    assert not result[6:].any()
    alone = value_and_gradients(lambda x, r: foveal.roi_align_rotated(x, r, 2), [x, rois[:1]])
    assert_near([result[:1], for_x, for_rois[:1]], alone)


def test_a_pixel_that_is_not_finite_reaches_only_its_own_bins():
    x = torch.ones(1, 16, 9, 9)
    x[:, :, 0, 0] = nan
    result = foveal.roi_align_rotated(x, torch.tensor([[0.0, 4.5, 4.5, 18, 18, 0]]), 9, 1.0, 1)
    assert result.isnan().sum() == 16


def test_lists_of_boxes_and_empty_calls():
    x, boxes = torch.randn(2, 3, 9, 9), random_boxes("cxcywhr", 4, scene=9).float()
    expected = foveal.roi_align_rotated(x, torch.nn.functional.pad(boxes, (1, 0), value=1), 2)
    assert torch.equal(foveal.roi_align_rotated(x, [boxes[:0], boxes], 2), expected)
    assert foveal.roi_align_rotated(x, [], 2).shape == (0, 3, 2, 2)
    for inputs in ([x, boxes[:0]], [x[:, :0], boxes]):
        slopes = value_and_gradients(lambda x, b: foveal.roi_align_rotated(x, [b], 2), inputs)[1:]
        assert_near(slopes, [torch.zeros_like(x) for x in inputs])


@pytest.mark.cpu_only
def test_bad_arguments():
    x = torch.ones(1, 2, 5, 5)
    with refused("roi_align_rotated", "boxes", "(K, 6)", "[2, 5]"):
        foveal.roi_align_rotated(x, torch.zeros(2, 5), 2)
    with refused("roi_align_rotated", "boxes[0]", "(L, 5)", "[2, 4]"):
        foveal.roi_align_rotated(x, [torch.zeros(2, 4)], 2)
    with refused("roi_align_rotated", "row 1", "[0, 1)"):
        foveal.roi_align_rotated(x, torch.arange(2.0)[:, None].expand(2, 6), 2)
