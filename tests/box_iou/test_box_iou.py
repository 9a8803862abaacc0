from math import inf, nan

import pytest
import shapely
import torch
import torchvision.ops
from torch.autograd import gradcheck, gradgradcheck

import foveal
from foveal import _plain
from support import MB, assert_near, refused, value_and_gradients, watching
from support.boxes import MEASURES, random_boxes, rotated_as
from support.memory import scratch_bytes

pytestmark = pytest.mark.kernels
each_measure = pytest.mark.parametrize(("fmt", "mode"), MEASURES)


def by_shapely(a, b, mode="iou"):
    """Of pairs of cxcywhr boxes."""
    origin = torch.nn.functional.pad(a[:, :2].double(), (0, 3))
    corners = [rotated_as("xyxyxyxy", x.double() - origin) for x in (a, b)]
    first, second = (shapely.polygons(x.view(-1, 4, 2).numpy()) for x in corners)
    # Without a grid, shapely now and then misjudges edges that coincide to within rounding.
    common = shapely.area(shapely.intersection(first, second, grid_size=1e-11))
    whole = shapely.area(first) + (0 if mode == "iof" else shapely.area(second) - common)
    return torch.from_numpy(common / whole)


def awkward_pairs(kind, count=400):
    a = random_boxes("cxcywhr", count)
    along = torch.stack([a[:, 4].deg2rad().cos(), -a[:, 4].deg2rad().sin()], 1)
    if kind == "random":
        return a, random_boxes("cxcywhr", count)
    if kind == "coincident":
        quarters = torch.randint(-4, 5, (count, 1))
        b = torch.where(quarters % 2 == 1, a[:, [0, 1, 3, 2, 4]], a)
        return a, torch.cat([b[:, :4], b[:, 4:] + 90 * quarters], 1)
    if kind in ("touching", "sliding"):
        shift = a[:, 2:3] * (1 if kind == "touching" else torch.rand(count, 1))
        return a, torch.cat([a[:, :2] + along * shift, a[:, 2:]], 1)
    if kind == "nearly parallel":
        return a, a + torch.randn(count, 5) * torch.tensor([1, 1, 0, 0, 1e-4])
    if kind == "thin":
        a[:, 2:4] *= torch.tensor([30, 0.3])
        return a, a + torch.randn(count, 5) * torch.tensor([0.2, 0.2, 1, 0, 0.3])
    lattice = (torch.stack([a, random_boxes("cxcywhr", count)]) / torch.tensor([4, 4, 2, 2, 45])).ceil()
    return (lattice * torch.tensor([1, 1, 1, 1, 45])).unbind()


@pytest.mark.parametrize("kind", ["random", "coincident", "touching", "sliding", "nearly parallel", "thin", "lattice"])
@pytest.mark.parametrize("mode", ["iou", "iof"])
def test_rotated_overlap_is_that_of_shapely(kind, mode):
    for dtype, far, error in ((torch.float64, 0, 1e-9), (torch.float32, 0, 2e-5), (torch.float32, 1e5, 2e-5)):
        a, b = ((x + torch.tensor([far, -far, 0, 0, 0])).to(dtype) for x in awkward_pairs(kind))
        actual, *slopes = value_and_gradients(lambda a, b: foveal.box_iou(a, b, "cxcywhr", mode, paired=True), [a, b])
        torch.testing.assert_close(actual.double(), by_shapely(a, b, mode), rtol=0, atol=error)
        assert actual.min() >= 0
        assert actual.max() <= 1 + error / 100
        assert all(slope.abs().max() < 20 for slope in slopes)


@each_measure
def test_values_and_gradients_are_those_of_the_definition(fmt, mode):
    for shapes, paired in (([(37,), (300,)], False), ([(2, 1, 280), (3, 2)], False), ([(3, 1), (2, 1, 290)], True)):
        inputs = [random_boxes(fmt, *shape) for shape in shapes]
        calls = [lambda a, b, f=f, p=paired: f(a, b, fmt, mode, p) for f in (foveal.box_iou, _plain.box_iou)]
        assert_near(*[value_and_gradients(call, inputs) for call in calls], 1e-8)


@each_measure
def test_small_boxes_far_from_the_origin(fmt, mode):
    positions = {"xyxy": 4, "xyzxyz": 6, "xyxyxyxy": 8, "cxcyczwhdr": 3}.get(fmt, 2)
    a = random_boxes(fmt, 200, scene=3, largest=4)
    a = (a + 1e5 * (torch.arange(a.size(1)) < positions)).float()
    actual = foveal.box_iou(a, a, fmt, mode)
    assert actual.dtype == torch.float32
    expected = _plain.box_iou(a.double(), a.double(), fmt, mode)
    torch.testing.assert_close(actual.double(), expected, rtol=0, atol=1e-4)


@each_measure
@pytest.mark.repeatable
def test_derivatives_in_both_modes(fmt, mode):
    def call(a, b):
        return foveal.box_iou(a, b, fmt, mode)

    inputs = [random_boxes(fmt, count, scene=4).requires_grad_() for count in (2, 3)]
    assert gradcheck(call, inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(call, inputs, check_fwd_over_rev=True, fast_mode=True, check_undefined_grad=False)


def test_higher_orders_of_many_pairs():
    def penalty(function):
        def call(a, b):
            slopes = torch.autograd.grad(function(a, b, "cxcywhr").square().sum(), (a, b), create_graph=True)
            return torch.cat(slopes)

        return call

    inputs = random_boxes("cxcywhr", 70), random_boxes("cxcywhr", 80)
    assert_near(*[value_and_gradients(penalty(f), inputs) for f in (foveal.box_iou, _plain.box_iou)], 1e-8)


def test_probiou_is_the_hellinger_distance_of_the_covariances():
    a, b = random_boxes("cxcywhr", 2, 100, scene=8)

    def covariance(box):
        cos, sin = box[:, 4].deg2rad().cos(), box[:, 4].deg2rad().sin()
        axes = torch.stack([cos, sin, -sin, cos], 1).view(-1, 2, 2) * box[:, None, 2:4]
        return axes @ axes.mT / 12

    mean, offset = (covariance(a) + covariance(b)) / 2, (a - b)[:, :2, None]
    distance = (offset.mT @ mean.inverse() @ offset).flatten() / 8
    distance += (mean.det() / (covariance(a).det() * covariance(b).det()).sqrt()).log() / 2
    assert_near([foveal.box_iou(a, b, "cxcywhr", "probiou", True)], [1 - (1 - (-distance).exp() + 1e-7).sqrt()])


def test_upright_boxes_on_a_lattice_agree_with_torchvision():
    a, b = (random_boxes("xyxy", count).div(3).round().float() + torch.tensor([0, 0, 1, 1]) for count in (40, 60))

    def peer(a, b):  # boxes that only touch have no slope, though older versions of torch's clamp give them one
        return torchvision.ops.box_iou(a, b).relu()

    actual, expected = (value_and_gradients(f, [a, b]) for f in (foveal.box_iou, peer))
    assert torch.equal(actual[0], expected[0])
    assert torch.equal(foveal.box_iou(a.long(), b.to(torch.int16)), expected[0])
    assert_near(actual, expected)


@each_measure
def test_an_empty_union(fmt, mode):
    empty = torch.zeros_like(random_boxes(fmt, 1))
    result, *slopes = value_and_gradients(lambda a, b: foveal.box_iou(a, b, fmt, mode), [empty, empty])
    assert result.isnan().all() if empty.size(1) == 4 else result.item() == 0
    assert not torch.cat(slopes).any()


@each_measure
def test_a_box_that_is_not_finite_spoils_only_its_own(fmt, mode):
    def call(a, b):
        return foveal.box_iou(a, b, fmt, mode)

    a, b = (random_boxes(fmt, count, scene=6).float() for count in (30, 9))
    spoilt = a.clone()
    for column in range(a.size(1)):
        spoilt[column, column] = (nan, inf, -inf)[column % 3]
    is_bad = ~spoilt.isfinite().all(1, keepdim=True)
    expected = value_and_gradients(lambda a, b: call(a, b).masked_fill(is_bad, 0), [a, b])
    expected[:2] = [x.masked_fill(is_bad, nan) for x in expected[:2]]
    assert_near(value_and_gradients(call, [spoilt, b]), expected)
    tangent = torch.func.jvp(call, (spoilt, b), (torch.ones_like(a), b))[1]
    assert torch.equal(tangent.isnan(), is_bad.expand_as(tangent))


@pytest.mark.parametrize("shapes", [[(0,), (3,)], [(3,), (0,)], [(0, 2), (3,)]])
def test_no_boxes(shapes):
    inputs = [random_boxes("xywhr", *shape) for shape in shapes]
    result, *slopes = value_and_gradients(lambda a, b: foveal.box_iou(a, b, "xywhr"), inputs)
    assert result.shape == (*shapes[0], *shapes[1])
    assert_near(slopes, [torch.zeros_like(x) for x in inputs])


@pytest.mark.memory
def test_backward_keeps_nothing_for_each_pair():
    a, b = random_boxes("cxcywhr", 2, 4000, scene=200).float().requires_grad_()
    result = foveal.box_iou(a, b, "cxcywhr")
    grad = torch.ones(()).expand_as(result)
    assert scratch_bytes(lambda: torch.autograd.grad(result, (a, b), grad, retain_graph=True)) < 4 * MB


@pytest.mark.memory
@pytest.mark.parametrize(
    ("fmt", "shapes", "paired"),
    [
        ("xywhr", [(400_000,), (400_000,)], True),
        ("xyxyxyxy", [(200_000,), (2,)], False),
        ("cxcywh", [(100_000, 2), (100_000, 3)], False),
        ("xyxy", [(1500, 1), (1500,)], True),
    ],
)
def test_converted_and_broadcast_boxes_take_little_memory(fmt, shapes, paired):
    lists = [random_boxes(fmt, *shape).float().requires_grad_() for shape in shapes]
    assert scratch_bytes(lambda: foveal.box_iou(*lists, fmt, paired=paired)) < 4 * MB
    result = foveal.box_iou(*lists, fmt, paired=paired)
    grad = torch.ones(()).expand_as(result)
    assert scratch_bytes(lambda: torch.autograd.grad(result, lists, grad, retain_graph=True)) < 24 * MB


@pytest.mark.parametrize(
    ("shapes", "paired"), [([(300,), (280,)], False), ([(9, 1, 30), (7, 20)], False), ([(40, 1), (2, 1, 30)], True)]
)
def test_a_call_in_parts_is_the_whole(shapes, paired):
    def outcomes():
        def call(a, b):
            return foveal.box_iou(a, b, "xywh", paired=paired)

        return *value_and_gradients(call, lists), torch.func.jvp(call, lists, lists)[1]

    lists = tuple(random_boxes("xywh", *shape) for shape in shapes)
    expected = outcomes()
    with watching({"small parts": True}):
        assert_near(outcomes(), expected, 1e-9)


@pytest.mark.parametrize("mode", ["iou", "iof"])
@pytest.mark.parametrize("lattice", [False, True])
def test_four_corners_in_any_order_count_as_their_hull(lattice, mode):
    """On a lattice, corners coincide or lie in a line, and edges meet."""
    a, b = (torch.rand(2, 600, 4, 2).double() * 4).round(decimals=0 if lattice else 9)
    first, second = (shapely.convex_hull(shapely.multipoints(x.numpy())) for x in (a, b))
    common = torch.from_numpy(shapely.area(shapely.intersection(first, second)))
    areas = [torch.from_numpy(shapely.area(x)) for x in (first, second)]
    expected = (common / (areas[0] if mode == "iof" else sum(areas) - common)).nan_to_num(0)
    for function in (foveal.box_iou, _plain.box_iou):
        assert_near([function(a.flatten(1), b.flatten(1), "xyxyxyxy", mode, True)], [expected], 1e-9)
    assert not foveal.box_iou(a.flatten(1), b.flatten(1), "xyxyxyxy", mode, True)[expected == 0].any()


@pytest.mark.parametrize("mode", ["iou", "probiou"])
def test_rectangles_by_their_corners_in_either_direction(mode):
    a, b = random_boxes("cxcywhr", 2, 50, scene=8)
    a[0], b[0] = torch.tensor([4, 4, 2, 2, 0]), torch.tensor([5, 4.5, 3, 3, 0])
    first, second = (rotated_as("xyxyxyxy", x).view(-1, 4, 2) for x in (a, b))
    actual = foveal.box_iou(first.flip(1).flatten(1), second.roll(1, 1).flatten(1), "xyxyxyxy", mode)
    assert_near([actual], [foveal.box_iou(a, b, "cxcywhr", mode)], 1e-9)
    shapes = [torch.cat([x[:1], torch.rand(5, 4, 2) * 6]).flatten(1).requires_grad_() for x in (first, second)]
    assert gradcheck(lambda *x: foveal.box_iou(*x, "xyxyxyxy", mode, True), shapes, nondet_tol=1e-12)


@pytest.mark.parametrize("mode", ["iou", "iof"])
@pytest.mark.parametrize("sides", [(1e-6, 2e10), (2e10, 1e-6), (1e-4, 300), (30, 1e9)])
def test_slivers_keep_their_digits_in_float32(sides, mode):
    slivers, others = (random_boxes("cxcywhr", 200, scene=60, largest=200).float() for _ in range(2))
    slivers[:, 2:4] = torch.tensor(sides)
    for a, b in ((slivers, others), (others, slivers), (slivers, slivers.flip(0))):
        expected = foveal.box_iou(a.double(), b.double(), "cxcywhr", mode, paired=True)
        torch.testing.assert_close(foveal.box_iou(a, b, "cxcywhr", mode, True).double(), expected, rtol=0, atol=1e-4)
    assert foveal.box_iou(slivers, others, "cxcywhr").max() < 1e-3


def test_bad_arguments():
    boxes = torch.ones(3, 4)
    with refused("box_iou", "fmt", "'xyzxyz'", "'ltrb'"):
        foveal.box_iou(boxes, boxes, "ltrb")
    with refused("box_iou", "mode", "'iof'", "'siou'"):
        foveal.box_iou(boxes, boxes, mode="siou")
    with refused("box_iou", "probiou", "'cxcywhr'", "'xyxy'"):
        foveal.box_iou(boxes, boxes, mode="probiou")
    with refused("box_iou", "boxes2", "8 columns", "xyxyxyxy", "[3, 4]"):
        foveal.box_iou(torch.ones(3, 8), boxes, "xyxyxyxy")
    with refused("box_iou", "boxes1", "(..., N, k)", "[4]"):
        foveal.box_iou(boxes[0], boxes)
    with refused("box_iou", "broadcast", "[3, 4]", "[2, 4]"):
        foveal.box_iou(boxes, boxes[:2], paired=True)


@pytest.mark.skipif(torchvision.__version__ < "0.23", reason="this torchvision has no rotated boxes")
@pytest.mark.parametrize("fmt", ["xywhr", "xyxyxyxy"])
def test_rotated_formats_are_torchvisions(fmt):
    boxes = random_boxes("cxcywhr", 20)
    theirs = torchvision.ops.box_convert(boxes, "cxcywhr", fmt)
    assert_near([foveal.box_iou(theirs, theirs, fmt)], [foveal.box_iou(boxes, boxes, "cxcywhr")])
    assert_near([rotated_as(fmt, boxes)], [theirs])
