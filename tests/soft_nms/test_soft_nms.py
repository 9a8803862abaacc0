from math import inf, nan

import pytest
import torch

import foveal
from foveal import _plain
from foveal._plain.overlaps import WIDTHS
from support import MB, assert_near, refused, watching, with_layout
from support.boxes import crowds, random_boxes
from support.memory import scratch_bytes

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("fmt", WIDTHS)
@pytest.mark.parametrize("method", ["linear", "gaussian"])
def test_same_as_the_definition(fmt, method):
    for count in (1, 9, 140):
        boxes, scores = crowds(fmt, count, scene=60), torch.rand(count).double()
        options = {"min_score": 0.1, "method": method, "fmt": fmt}
        actual = foveal.soft_nms(with_layout(boxes, "sliced"), with_layout(scores, "sliced"), **options)
        assert_near(actual, _plain.soft_nms(boxes, scores, **options), 1e-9)


@pytest.mark.parametrize("min_score", [0.2, 0, -0.7, -inf])
def test_ties_and_odd_scores(min_score):
    boxes, scores = random_boxes("xyxy", 120).div(3).round().float(), torch.randint(-4, 5, (120,)) / 4
    scores[[70, 30, 5]] = torch.tensor([nan, nan, -inf])
    boxes[::20, 1] = nan
    actual = foveal.soft_nms(boxes, scores, 0.25, min_score=min_score)
    assert_near(actual, _plain.soft_nms(boxes, scores, 0.25, min_score=min_score))


@pytest.mark.cpu_only
def test_a_scene_of_many_sizes_with_a_stray_box():
    boxes = torch.cat([crowds("xyxy", 1200, 400), random_boxes("xyxy", 60, scene=400, largest=300)]).float()
    boxes[7] += 1e7
    scores = torch.rand(len(boxes))
    assert_near(foveal.soft_nms(boxes, scores, 0.02), _plain.soft_nms(boxes, scores, 0.02))


def test_classes_do_not_touch_each_other():
    boxes, scores, classes = crowds("xyxy", 200, 30), torch.rand(200).double(), torch.randint(4, (200,))
    apart = _plain.soft_nms(boxes + 100 * classes[:, None], scores, min_score=0.2)
    assert_near(foveal.soft_nms(boxes, scores, min_score=0.2, idxs=classes * 2**40), apart)


def test_not_even_the_first_box_is_below_min_score_and_max_output_gives_a_prefix():
    boxes, scores = crowds("xyxy", 50).float(), torch.rand(50)
    assert foveal.soft_nms(boxes, scores, min_score=2)[0].tolist() == []
    assert foveal.soft_nms(boxes, scores, min_score=float(scores.max()))[0].tolist() == [scores.argmax()]
    for limit in (0, 7, 99):
        assert_near(
            foveal.soft_nms(boxes, scores, max_output=limit), [x[:limit] for x in foveal.soft_nms(boxes, scores)]
        )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_scores_keep_their_type_and_are_constants(dtype):
    boxes, scores = crowds("xyxy", 60).float(), torch.rand(60).to(dtype).requires_grad_()
    actual = foveal.soft_nms(boxes, scores)
    assert (actual[1].dtype, actual[1].requires_grad) == (dtype, False)
    assert_near(actual, foveal.soft_nms(boxes, scores.float()), max(torch.finfo(dtype).eps, 1e-6))
    assert [x.shape for x in foveal.soft_nms(boxes[:0], scores[:0])] == [(0,), (0,)]


@pytest.mark.memory
def test_work_and_memory_are_near_linear():
    def comparisons(count):
        boxes = crowds("xyxy", count, 10 * count**0.5).float()
        with watching() as counts:
            assert scratch_bytes(lambda: foveal.soft_nms(boxes, torch.ones(count))) < 300 * count + 2 * MB
        return counts["comparisons of boxes"]

    assert comparisons(100_000) < 15 * comparisons(10_000)


@pytest.mark.memory
@pytest.mark.parametrize("fmt", ["xyxy", "xyzxyz"])
@pytest.mark.parametrize(("clusters", "distance", "scale"), [(2, 1e9, 1), (7, 1e8, 1), (300, 1e7, 1), (2, 0, 1e-5)])
def test_work_is_near_linear_on_clusters_far_apart_or_of_other_scales(fmt, clusters, distance, scale):
    rank = len(fmt) // 2
    boxes = crowds(fmt, 30_000, 14 * (30_000 / clusters) ** (1 / rank))
    cluster = torch.randint(clusters, (len(boxes), 1))

    def comparisons(scene):
        with watching() as counts:
            foveal.soft_nms(scene, torch.ones(len(scene)), fmt=fmt)
        return counts["comparisons of boxes"]

    apart = (
        boxes * scale ** cluster.double()
        + (distance * torch.randn(clusters, rank).double()).repeat(1, 2)[cluster[:, 0]]
    )
    assert comparisons(apart) < 3 * comparisons(crowds(fmt, 30_000, 14 * 30_000 ** (1 / rank)))


def test_bad_arguments():
    boxes, scores = torch.ones(3, 4), torch.ones(3)
    with refused("soft_nms", "method", "'gaussian'", "'naive'"):
        foveal.soft_nms(boxes, scores, method="naive")
    with refused("soft_nms", "sigma", "above 0", "-1"):
        foveal.soft_nms(boxes, scores, sigma=-1, method="gaussian")
    with refused("soft_nms", "boxes", "6 columns", "[3, 4]"):
        foveal.soft_nms(boxes, scores, fmt="xyzxyz")
    with refused("soft_nms", "idxs", "[3]", "[2]"):
        foveal.soft_nms(boxes, scores, idxs=scores[:2])
