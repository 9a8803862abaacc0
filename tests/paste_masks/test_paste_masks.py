from math import inf, nan

import pytest
import torch
from torchvision.models.detection.roi_heads import paste_masks_in_image

import foveal
from foveal import _plain
from support import assert_near, random_rois, refused, value_and_gradients
from support.boxes import random_boxes
from support.draws import seeded

pytestmark = pytest.mark.kernels


def test_same_as_the_definition():
    for draw in seeded(20):
        count, size = draw.randint(1, 5), (draw.randint(1, 60), draw.randint(1, 90))
        masks = torch.rand(count, draw.choice([1, 4, 28]), draw.choice([1, 7, 28])).double()
        boxes = random_boxes("xyxy", count, scene=min(size), largest=draw.choice([3, 40, 400]))
        calls = [lambda m, b, f=f, size=size: f(m, b, size) for f in (foveal.paste_masks, _plain.paste_masks)]
        actual, expected = (value_and_gradients(call, [masks, boxes]) for call in calls)
        assert_near(actual, expected, 1e-9)
        assert torch.equal(foveal.paste_masks(masks, boxes, size, 0.4), expected[0] >= 0.4)


def test_it_is_torchvisions_on_padded_masks_and_whole_boxes():
    masks, boxes = torch.rand(6, 14, 14), random_boxes("xyxy", 6, scene=40, largest=30).float() + 15
    centre, half = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2 * (16 / 14)
    whole = torch.cat([(centre - half).trunc(), (centre + half).trunc() + 1], 1)
    actual = foveal.paste_masks(torch.nn.functional.pad(masks, [1] * 4), whole, (60, 70))
    assert_near([actual], [paste_masks_in_image(masks[:, None], boxes, (60, 70))[:, 0]])


def test_odd_boxes():
    boxes = torch.tensor([[2, 2, 2, 5], [5, 1, 1, 5], [-1e30, -1e30, 1e30, 1e30], [nan, 0, 3, 3], [0, 0, 3, inf]])
    pasted, for_masks, for_boxes = value_and_gradients(
        lambda m, b: foveal.paste_masks(m, b, 6), [torch.ones(5, 3, 3), boxes]
    )
    assert_near([pasted], [torch.tensor([0, 0, 1, nan, nan]).view(5, 1, 1).expand(5, 6, 6)])
    assert not for_masks[[0, 1, 3, 4]].any()
    assert_near([for_boxes], [torch.tensor([0, 0, 0, nan, nan]).view(5, 1).expand(5, 4)])
    assert foveal.paste_masks(torch.ones(5, 3, 3), boxes, 6, 1).flatten(1).sum(1).tolist() == [0, 0, 36, 0, 0]


def test_a_cell_that_is_not_finite_reaches_only_its_own_pixels():
    masks = torch.ones(1, 4, 4)
    masks[0, 0, 3] = nan
    pasted = foveal.paste_masks(masks, torch.tensor([[2.0, 2, 10, 10]]), 12)[0]
    assert pasted.isnan().sum() == 16
    assert pasted[1:5, 7:11].isnan().all()


def test_flags_and_whole_numbers():
    masks, boxes = torch.rand(3, 5, 5) > 0.5, random_boxes("xyxy", 3).round()
    expected = foveal.paste_masks(masks.float(), boxes, 20)
    assert torch.equal(foveal.paste_masks(masks, boxes.long(), 20), expected)
    assert not foveal.paste_masks(masks.float().requires_grad_(), boxes, 20, 0.5).requires_grad


def test_no_masks():
    results = value_and_gradients(
        lambda m, b: foveal.paste_masks(m, b, (4, 5)), [torch.ones(0, 3, 3), torch.ones(0, 4)]
    )
    assert [x.shape for x in results] == [(0, 4, 5), (0, 3, 3), (0, 4)]


def test_bad_arguments():
    masks, boxes = torch.ones(2, 3, 3), torch.ones(2, 4)
    with refused("paste_masks", "masks", "(K, h, w)", "[2, 1, 3, 3]"):
        foveal.paste_masks(masks[:, None], boxes, 5)
    with refused("paste_masks", "boxes", "[2, 4]", "[1, 4]"):
        foveal.paste_masks(masks, boxes[:1], 5)
    with refused("paste_masks", "size", "at least 1", "[0, 5]"):
        foveal.paste_masks(masks, boxes, (0, 5))
    with refused("paste_masks", "threshold", "(0, 1]", "is 0"):
        foveal.paste_masks(masks, boxes, 5, 0)


@pytest.mark.cpu_only
@pytest.mark.parametrize("threshold", [None, 0.5])
def test_a_result_large_enough_to_start_as_untouched_zeros(threshold):
    masks, boxes = torch.rand(40, 5, 5), random_rois(40, 1, 900, 1000, 0.3)[:, 1:].float()
    pasted = foveal.paste_masks(masks, boxes, (900, 1000), threshold)
    parts = zip(masks.split(4), boxes.split(4), pasted.split(4), strict=True)
    assert all(torch.equal(foveal.paste_masks(*own, (900, 1000), threshold), part) for *own, part in parts)
    assert torch.equal(pasted[0].clone(), pasted.resize_(41, 900, 1000)[0])
