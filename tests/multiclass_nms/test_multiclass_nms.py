import functools
from math import inf, nan

import pytest
import torch
import torchvision.ops

import foveal
from foveal import _plain
from foveal._plain.overlaps import WIDTHS
from support import FLOATS, assert_near, refused, with_layout
from support.boxes import crowds
from support.draws import LAYOUTS, seeded

pytestmark = pytest.mark.kernels


def test_any_sizes_strides_and_types():
    for draw in seeded(25):
        images, count, classes = draw.randint(1, 2), draw.choice([1, 7, 130, 300]), draw.choice([1, 3, 20])
        boxes = torch.stack([crowds("xyxy", count, draw.choice([10, 150])) for _ in range(images)]).float()
        scores = torch.rand(images, count, classes)
        scores = draw.choice([scores, (scores * 4).round() / 4]).to(draw.choice(FLOATS))
        scores.view(-1)[::11] = draw.choice([nan, inf, 0.5])
        options = draw.choice([-inf, 0.5, 0.95]), draw.choice([0.1, 0.6]), draw.choice([1, 5, 150])
        expected = _plain.multiclass_nms(boxes, scores.double(), *options, suppress=by_torchvision)
        strided = [with_layout(x, draw.choice(LAYOUTS)) for x in (boxes, scores)]
        assert_near(foveal.multiclass_nms(*strided, *options), expected)


def by_torchvision(boxes, scores, threshold):
    return torchvision.ops.nms(boxes, scores.unique(return_inverse=True)[1].float(), threshold)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_a_crowd_that_needs_many_batches_of_candidates(layout):
    boxes, scores = crowds("xyxy", 2500, 4)[None].float(), with_layout(torch.rand(1, 2500, 4), layout)
    for limit in (10, 100):
        expected = _plain.multiclass_nms(boxes, scores, 0.01, 0.1, limit, suppress=by_torchvision)
        assert_near(foveal.multiclass_nms(boxes, scores, 0.01, 0.1, limit), expected)


@pytest.mark.parametrize("fmt", WIDTHS)
def test_every_format(fmt):
    boxes, scores = crowds(fmt, 120, 30).view(2, 60, -1), torch.rand(2, 60, 3)
    expected = _plain.multiclass_nms(boxes, scores, 0.4, 0.3, 50, functools.partial(_plain.nms, fmt=fmt))
    assert_near(foveal.multiclass_nms(boxes, scores, 0.4, 0.3, 50, fmt), expected)


def test_the_score_threshold_is_rounded_as_the_scores_are():
    assert foveal.multiclass_nms(torch.ones(1, 1, 4), torch.full((1, 1, 1), 0.1), 0.1, 0.5, 1)[2].item() == 0


@pytest.mark.parametrize("sizes", [(0, 3, 2, 4), (2, 0, 2, 4), (2, 3, 0, 4), (2, 3, 2, 0)])
def test_nothing_to_detect(sizes):
    images, count, classes, limit = sizes
    results = foveal.multiclass_nms(torch.ones(images, count, 4), torch.ones(images, count, classes), 0, 0.5, limit)
    assert_near(results, [torch.full((images, limit), -1)] * 2 + [torch.zeros(images)])


def test_vmap():
    boxes, scores = crowds("xyxy", 40, 20).view(2, 20, 4), torch.rand(2, 20, 3, 5)
    mapped = torch.vmap(lambda s: foveal.multiclass_nms(boxes, s, 0.5, 0.5, 9), 3)(scores)
    assert_near([x[4] for x in mapped], foveal.multiclass_nms(boxes, scores[..., 4], 0.5, 0.5, 9))


def test_bad_arguments():
    boxes, scores = torch.ones(2, 3, 4), torch.ones(2, 3, 5)
    with refused("multiclass_nms", "scores", "[2, 3, 3]", "[2, 5, 3]"):
        foveal.multiclass_nms(boxes, scores.mT, 0.1, 0.5, 9)
    with refused("multiclass_nms", "boxes", "(B, N, 4)", "[3, 4]"):
        foveal.multiclass_nms(boxes[0], scores, 0.1, 0.5, 9)
    with refused("multiclass_nms", "5 columns", "cxcywhr"):
        foveal.multiclass_nms(boxes, scores, 0.1, 0.5, 9, "cxcywhr")
    with refused("multiclass_nms", "max_output", "at least 0", -1):
        foveal.multiclass_nms(boxes, scores, 0.1, 0.5, -1)
