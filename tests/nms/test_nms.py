from math import inf, nan

import pytest
import torch
import torchvision.ops

import foveal
from support import FLOATS, MB, random_rois, refused, watching, with_layout
from support.draws import AROUND_VECTORS, LAYOUTS, seeded, spoil
from support.memory import scratch_bytes

pytestmark = pytest.mark.kernels


def scene(kind, count):
    centre, size = torch.rand(count, 2).double() * 1000, torch.rand(count, 2).double() * 60 + 5
    if kind == "crowds":
        centre = centre[torch.randint(count // 20 + 1, (count,))] + 6 * torch.randn(count, 2)
    elif kind == "all sizes":
        size = (torch.rand(count, 1) * 8).exp() * (0.5 + torch.rand(count, 2))
    elif kind == "far apart":
        centre = centre / 5 + 1e6 * torch.randint(-2, 3, (count, 1))
    elif kind == "tiny":
        centre, size = centre * 1e-23, size * 1e-23
    boxes = torch.cat([centre - size / 2, centre + size / 2], dim=1)
    if kind == "lattice":  # many overlaps equal a threshold exactly
        boxes = (boxes / 15).round()
    elif kind == "hostile":
        values = torch.tensor([nan, inf, -inf, 0, 1e30, -1e30, 3e38, 1e-42]).double()
        boxes = torch.where(torch.rand(count, 4) < 0.05, values[torch.randint(8, (count, 4))], boxes)
    return boxes


def by_class(boxes, scores, classes, threshold):
    kept = torch.zeros(len(boxes), dtype=torch.bool)
    for members in (torch.nonzero(classes == label)[:, 0] for label in classes.unique()):
        kept[members[torchvision.ops.nms(boxes[members], scores[members], threshold)]] = True
    order = scores.argsort(descending=True, stable=True)
    return order[kept[order]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind", ["even", "crowds", "all sizes", "far apart", "tiny", "lattice", "hostile"])
def test_same_indices_as_torchvision(kind, dtype):
    for count in (1, 17, 130, 1500):
        boxes, scores = scene(kind, count).to(dtype), torch.randn(count).to(dtype)
        for threshold in (-0.5, 0.0, 1e-4, 0.1, 0.25, 1 / 3, 0.5, 0.7, 0.95, 1.0, nan):
            assert torch.equal(foveal.nms(boxes, scores, threshold), torchvision.ops.nms(boxes, scores, threshold))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind", ["even", "all sizes", "lattice", "hostile"])
@pytest.mark.cpu_only
def test_a_crowd_is_thinned_out_before_the_rest_is_sorted(kind, dtype):
    crowd = torch.tensor([400, 400, 500, 500]) + 12 * torch.randn(1200, 4).double()
    boxes = torch.cat([crowd, scene(kind, 701)])[torch.randperm(1901)].to(dtype)
    scores = torch.tensor([-inf, -1, -0.0, 0.0, 0.5, 0.7, inf], dtype=dtype)[torch.randint(7, (1901,))]
    for threshold, limit in [(0.0, None), (0.5, None), (0.5, 3), (0.7, 400)]:
        with watching({}) as counts:
            kept = foveal.nms(boxes, scores, threshold, limit)
        assert counts["crowd"] == 1
        assert torch.equal(kept, torchvision.ops.nms(boxes, scores, threshold)[:limit])
    scores[::50] = nan
    assert torch.equal(foveal.nms(boxes, scores, 0.5), torchvision.ops.nms(boxes, scores, 0.5))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int64])
@pytest.mark.parametrize("count", [20, 600, pytest.param(70_000, marks=pytest.mark.cpu_only)])
def test_order_of_scores(dtype, count):
    scores = torch.cat([torch.randn(count) * 50, 1 + torch.rand(count) * 1e-4]).to(dtype)
    if dtype.is_floating_point:
        special = torch.tensor([nan, -nan, inf, -inf, 0.0, -0.0], dtype=dtype)
        scores[::3] = special[torch.randint(6, scores[::3].shape)]
    kept = foveal.nms(torch.zeros(len(scores), 4), scores, 0.5)
    assert torch.equal(kept, scores.argsort(descending=True, stable=True))


@pytest.mark.parametrize("classes", [1, 3, 80, 5000])
def test_batched_is_nms_within_each_class(classes):
    boxes, scores = scene("crowds", 3000).float() - 500, torch.randint(100, (3000,)).float()
    labels = (torch.randint(classes, (3000,)) - 1) * 2**40
    expected = by_class(boxes, scores, labels, 0.4)
    assert torch.equal(foveal.batched_nms(boxes, scores, labels, 0.4), expected)
    assert torch.equal(foveal.batched_nms(boxes, scores, labels.float() / 2**42, 0.4), expected)


@pytest.mark.parametrize("limit", [0, 1, 200, 10**12])
def test_max_output_gives_a_prefix(limit):
    boxes, scores, classes = scene("even", 900), torch.rand(900), torch.arange(900) % 2
    assert torch.equal(foveal.nms(boxes, scores, 0.3, limit), foveal.nms(boxes, scores, 0.3)[:limit])
    everything = foveal.batched_nms(boxes, scores, classes, 0.3)
    assert torch.equal(foveal.batched_nms(boxes, scores, classes, 0.3, max_output=limit), everything[:limit])


def test_threshold_is_compared_as_a_double():
    boxes, scores = torch.tensor([[0.0, 0, 10, 1], [0, 0, 3, 1]]), torch.tensor([0.9, 0.8])
    assert foveal.nms(boxes, scores, 0.3).tolist() == [0]
    assert foveal.nms(boxes.double(), scores, 0.3).tolist() == [0, 1]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int32])
def test_narrow_boxes_are_computed_in_float32(dtype):
    boxes, scores = (scene("crowds", 500) * 8).to(dtype), torch.rand(500)
    kept = foveal.nms(with_layout(boxes, "sliced"), with_layout(scores, "sliced"), 0.5)
    assert torch.equal(kept, torchvision.ops.nms(boxes.float(), scores, 0.5))


def test_no_boxes():
    kept = foveal.batched_nms(torch.empty(0, 4), torch.empty(0), torch.empty(0), 0.5)
    assert (kept.shape, kept.dtype) == ((0,), torch.int64)


def test_inputs_may_require_gradients():
    kept = foveal.nms(scene("even", 5).requires_grad_(), torch.rand(5, requires_grad=True), 0.5)
    assert not kept.requires_grad


def test_bad_arguments():
    boxes, scores = torch.ones(3, 4), torch.ones(3)
    with refused("nms", "boxes", "4 columns", "[3, 5]"):
        foveal.nms(torch.ones(3, 5), scores, 0.5)
    with refused("nms", "boxes", "(K, 4)", "[4]"):
        foveal.nms(boxes[0], scores, 0.5)
    with refused("nms", "scores", "[3]", "[2]"):
        foveal.nms(boxes, scores[:2], 0.5)
    with refused("nms", "max_output", "at least 0", -1):
        foveal.nms(boxes, scores, 0.5, -1)
    with refused("batched_nms", "idxs", "[3]", "[3, 1]"):
        foveal.batched_nms(boxes, scores, scores[:, None], 0.5)


@pytest.mark.parametrize("small_boxes", [0, 32_000])
@pytest.mark.memory
def test_memory_is_linear_when_boxes_cover_the_image(small_boxes):
    large = torch.tensor([0, 0, 4000, 4000]) + torch.rand(8000, 4) * 50
    boxes = torch.cat([large, scene("even", small_boxes).float()])
    scores = torch.rand(len(boxes))
    assert scratch_bytes(lambda: foveal.nms(boxes, scores, 0.9999)) < 300 * len(boxes) + 2 * MB


def test_batched_takes_flags_and_flat_empty_tensors():
    assert foveal.batched_nms(torch.tensor([[0.0, 0, 1, 1]] * 3), torch.ones(3), torch.arange(3) > 0, 0.5).tolist() == [
        0,
        1,
    ]
    assert foveal.batched_nms(*[torch.tensor([])] * 3, 0.5).shape == (0,)


def test_hostile_calls_keep_what_torchvision_keeps():
    for draw in seeded(150):
        count, dtype = draw.choice([*AROUND_VECTORS, 700]), draw.choice(FLOATS)
        boxes = spoil(draw, random_rois(count, 1, 50, 50, draw.choice([0.05, 1]))[:, 1:]).to(dtype)
        scores, classes = spoil(draw, torch.rand(count)).to(dtype), torch.randint(draw.choice([1, 3]), (count,))
        threshold = draw.choice([-1, 0, 1e-42, 0.3, 0.7, 1, inf, nan])
        wide = [x.to(torch.promote_types(dtype, torch.float32)) for x in (boxes, scores)]
        inputs = [with_layout(x, draw.choice(LAYOUTS)) for x in (boxes, scores, classes)]
        assert torch.equal(foveal.nms(*inputs[:2], threshold), torchvision.ops.nms(*wide, threshold))
        kept = foveal.batched_nms(*inputs, threshold)
        for label in classes.unique():
            own = (classes == label).nonzero()[:, 0]
            expected = own[torchvision.ops.nms(*[x[own] for x in wide], threshold)]
            assert torch.equal(kept[classes[kept] == label], expected)


def test_batched_looks_at_nothing_else_without_boxes():
    assert foveal.batched_nms(torch.empty(0), None, None, None).shape == (0,)


@pytest.mark.parametrize("kind", ["even", "mixed", "thin"])
@pytest.mark.parametrize("strips", [False, True])
@pytest.mark.memory
def test_comparisons_are_linear_in_a_growing_scene(kind, strips):
    def comparisons(count):
        size = torch.rand(count, 2) * 10 + 10
        if kind == "mixed":
            size[::5] *= 20
        elif kind == "thin":
            size[::2, 0] *= 30
            size[1::2, 1] *= 30
            size = torch.where(size < 100, size / 20, size)
        corner = torch.rand(count, 2) * 30 * count**0.5
        with watching({"strips": strips}) as counts:
            foveal.nms(torch.cat([corner, corner + size], 1), torch.rand(count), 0.5)
        return counts["comparisons of boxes"]

    assert comparisons(100_000) < 15 * comparisons(10_000)
