"""GIoU, DIoU and CIoU."""

import pytest
import torch
from torchvision import ops

import foveal
from foveal import _plain
from foveal._plain.overlaps import WIDTHS
from support import assert_near, refused, value_and_gradients
from support.boxes import PENALISED, random_boxes

pytestmark = pytest.mark.kernels
PEERS = {"giou": ops.generalized_box_iou, "diou": ops.distance_box_iou, "ciou": ops.complete_box_iou}


@pytest.mark.parametrize("mode", PEERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("counts", [(5, 300), (70, 3)])
def test_same_as_torchvision(mode, dtype, counts):
    lists = [random_boxes("xyxy", count, largest=40).to(dtype) for count in counts]
    lists[1][0] = lists[0][0]  # whose edges share their slopes
    assert_near(
        value_and_gradients(lambda a, b: foveal.box_iou(a, b, mode=mode), lists),
        value_and_gradients(PEERS[mode], lists),
    )


@pytest.mark.parametrize(("fmt", "mode"), PENALISED)
@pytest.mark.parametrize("paired", [False, True])
def test_second_derivatives_are_those_of_the_definition(fmt, mode, paired):
    """In both, CIoU's weight is a constant."""

    def slopes_of(function):
        def slopes(*lists):
            return torch.cat(
                torch.autograd.grad(function(*lists, fmt, mode, paired).sin().sum(), lists, create_graph=True)
            )

        return slopes

    lists = random_boxes(fmt, 2, 9).unbind()
    assert_near(*(value_and_gradients(slopes_of(function), lists) for function in (foveal.box_iou, _plain.box_iou)))


@pytest.mark.parametrize("mode", PEERS)
def test_empty_and_inverted_boxes_give_what_torchvision_gives(mode):
    boxes = torch.tensor([[1.0, 1, 1, 1], [0, 0, 4, 0], [0, 0, 0, 4], [5, 5, 2, 3], [0, 0, 3, 2]])
    boxes = boxes[mode == "ciou" :]  # for which a point is NaN there
    assert_near([foveal.box_iou(boxes, boxes, mode=mode)], [PEERS[mode](boxes, boxes)])


@pytest.mark.parametrize(("mode", "eps"), [*((mode, 1e-7) for mode in PEERS), ("giou", 1e-2), ("diou", 1e-2)])
def test_with_eps_the_losses_are_torchvisions(mode, eps):
    """On a lattice, so that many boxes are flat, or share edges. CIoU's own gradient is NaN without a height."""
    lists = torch.randint(3, (2, 400, 2, 2)).cumsum(2).flatten(2).double()
    lists[..., 3] += mode == "ciou"
    loss = getattr(ops, f"{PEERS[mode].__name__}_loss")
    actual = value_and_gradients(lambda a, b: 1 - foveal.box_iou(a, b, mode=mode, paired=True, eps=eps), lists)
    expected = value_and_gradients(lambda a, b: loss(a, b, eps=eps), lists)
    torch.testing.assert_close(actual, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("fmt", WIDTHS)
@pytest.mark.parametrize("mode", ["iou", "iof"])
def test_every_format_takes_eps(fmt, mode):
    lists = random_boxes(fmt, 2, 9, largest=60).unbind()
    lists[0][0] = lists[1][0] = 0
    actual, expected = (
        value_and_gradients(lambda a, b, f=f: f(a, b, fmt, mode, eps=50.0), lists)
        for f in (foveal.box_iou, _plain.box_iou)
    )
    assert_near(actual[:1], expected[:1], 1e-9)
    assert_near([x[1:] for x in actual[1:]], [x[1:] for x in expected[1:]], 1e-9)
    assert all(x.isfinite().all() for x in actual)
    with refused("box_iou", "eps", "-1"):
        foveal.box_iou(*lists, fmt, mode, eps=-1)


def test_ciou_of_points_and_tiny_boxes_is_finite():
    lists = [torch.tensor([[1.0, 1, 1, 1], [0, 0, 1e-23, 2e-23]]), torch.tensor([[2.0, 3, 9, 8]] * 2)]
    actual = value_and_gradients(lambda a, b: 1 - foveal.box_iou(a, b, mode="ciou", paired=True), lists)
    assert all(x.isfinite().all() for x in actual)
    expected = value_and_gradients(ops.complete_box_iou_loss, lists)
    torch.testing.assert_close([x[1] for x in actual], [x[1] for x in expected], rtol=1e-4, atol=1e-6)
    assert_near(actual[:1], [1 - _plain.box_iou(*lists, mode="ciou", paired=True)])


@pytest.mark.parametrize(("fmt", "mode"), PENALISED)
def test_a_box_that_is_not_finite_spoils_only_its_own(fmt, mode):
    a, b = random_boxes(fmt, 2, 4).unbind()
    a[1, 0] = torch.inf
    result, for_a, for_b = value_and_gradients(lambda a, b: foveal.box_iou(a, b, fmt, mode), [a, b])
    assert result.isnan().all(1).tolist() == result.isnan().any(1).tolist() == [False, True, False, False]
    assert (for_a.isnan().any(1).tolist(), bool(for_b.isfinite().all())) == ([False, True, False, False], True)


def test_modes_that_do_not_fit_are_refused():
    with refused("box_iou", "mode 'giou' needs", "cxcywhr"):
        foveal.box_iou(torch.ones(1, 5), torch.ones(1, 5), "cxcywhr", "giou")
    with refused("box_iou", "mode 'ciou' needs", "xyzxyz"):
        foveal.box_iou(torch.ones(1, 6), torch.ones(1, 6), "xyzxyz", "ciou")
    with refused("nms", "mode must be", "giou"):
        foveal.nms(torch.ones(1, 4), torch.ones(1), 0.5, mode="giou")
