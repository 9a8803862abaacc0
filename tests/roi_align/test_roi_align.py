import random

import pytest
import torch
import torchvision.ops

import foveal
from support import assert_near, random_rois, refused, value_and_gradients, with_layout

pytestmark = pytest.mark.kernels


def ramp(size):
    return torch.arange(size, dtype=torch.float64).expand(1, 1, size, size)


@pytest.mark.parametrize("seed", range(60))
def test_same_as_torchvision(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    shape = (draw.randint(1, 3), draw.choice([1, 3, 8, 17, 32, 64, 70]), draw.randint(1, 70), draw.randint(1, 150))
    dtype, scale = draw.choice([torch.float32, torch.float64]), draw.choice([1.0, 0.25, 0.3])
    rois = random_rois(draw.choice([1, 5, 150]), shape[0], shape[2] / scale, shape[3] / scale, draw.choice([0.1, 1.5]))
    if seed % 4 == 0:
        rois = rois.round()  # puts samples exactly on pixels and on the map's edge
    size, ratio, aligned = (
        (draw.randint(1, 9), draw.choice([1, 2, 7, 20])),
        draw.choice([-1, 0, 1, 2, 5]),
        seed % 2 == 0,
    )
    if ratio > 0:
        rois[::3] = rois[::3, [0, 3, 4, 1, 2]]
    inputs = [
        with_layout(torch.randn(shape, dtype=dtype), draw.choice(["contiguous", "channels_last"])),
        rois.to(dtype),
    ]

    def evaluate(library):
        return value_and_gradients(lambda x, r: library.roi_align(x, r, size, scale, ratio, aligned), inputs, [0])

    assert_near(evaluate(foveal), evaluate(torchvision.ops))


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("channels", [3, 64])
@pytest.mark.cpu_only
def test_large_maps_agree_with_torchvision_on_any_threads(layout, channels):
    inputs = [with_layout(torch.randn(1, channels, 210, 330), layout), random_rois(200, 1, 210, 330, 0.2).float()]

    def evaluate(library, wrt):
        return value_and_gradients(lambda x, r: library.roi_align(x, r, (20, 18), 1.0, 2), inputs, wrt)

    torch.set_num_threads(1)
    alone = evaluate(foveal, [0, 1])
    torch.set_num_threads(7)
    torch.testing.assert_close(evaluate(foveal, [0, 1]), alone, rtol=0, atol=0)
    assert_near(alone[:2], evaluate(torchvision.ops, [0]))


def test_more_boxes_than_the_plan_keeps():
    x, rois = torch.randn(1, 16, 12, 12), random_rois(6000, 1, 12, 12).float()
    assert_near([foveal.roi_align(x, rois, 7)], [torchvision.ops.roi_align(x, rois, 7)])


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_box_gradient_of_many_channels_is_the_sum_over_channels(layout):
    x, rois = torch.randn(2, 64, 20, 20).double(), random_rois(40, 2, 20, 20).requires_grad_()

    def gradient(features):
        return torch.autograd.grad(foveal.roi_align(features, rois, 5).square().sum(), rois)[0]

    assert_near([gradient(with_layout(x, layout))], [sum(gradient(channel) for channel in x.split(1, dim=1))])


@pytest.mark.parametrize(
    ("corners", "aligned", "expected"),
    [
        ([1.2, 1.2, 4.4, 4.4], True, [0.5, 0, 0.5, 0]),
        ([2.2, 2.2, 2.4, 2.4], False, [1, 0, 0, 0]),  # widened to one pixel from its left edge
        ([-1, 1, 3, 3], False, [0.5, 0, 0.5, 0]),  # a sample on the first pixel has the slope to its right
        ([4, 1, 8, 3], False, [0.375, 0, 0.125, 0]),  # and one on the last has none
    ],
)
def test_box_gradient_on_a_ramp(corners, aligned, expected):
    rois = torch.tensor([[0, *corners]], dtype=torch.float64, requires_grad=True)
    (gradient,) = torch.autograd.grad(foveal.roi_align(ramp(8), rois, 1, 1.0, 2, aligned).sum(), rois)
    assert gradient[0].tolist() == pytest.approx([0, *expected])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("low", "high", "samples"), [(0, 1e6, 6), (-1e6, 1e6, 7), (-1e9, 1e9, 7)])
def test_box_far_larger_than_the_map(dtype, low, high, samples):
    result = foveal.roi_align(torch.ones(1, 1, 6, 6, dtype=dtype), torch.tensor([[0, low, low, high, high]]), 1)
    assert result.item() * (high - low) ** 2 == pytest.approx(samples**2, rel=1e-5)


def test_bins_of_thousands_of_samples():
    x = torch.randn(1, 2, 3, 5000).double()
    rois = torch.tensor([[0, -700.3, 0, 5400.1, 2], [0, 10.2, 0, 4000.9, 2]]).double()
    assert_near([foveal.roi_align(x, rois, 2)], [torchvision.ops.roi_align(x, rois, 2)], 1e-9)
    assert torch.autograd.gradcheck(lambda boxes: foveal.roi_align(x, boxes, 2), rois.requires_grad_())


@pytest.mark.parametrize("corners", [[4, 1, 1, 4], [4, 4, 1, 1], [2, 2, 2, 2]])
def test_empty_and_inverted_boxes_give_zero(corners):
    assert not foveal.roi_align(torch.ones(1, 1, 6, 6), [torch.tensor([corners])], 2, aligned=True).any()


@pytest.mark.cpu_only
def test_backward_operators_check_their_arguments():
    grad, x, rois = torch.ones(1, 4, 2, 2), torch.ones(1, 4, 6, 6), torch.tensor([[0.0, 1, 1, 4, 4]])
    backward, backward_rois = torch.ops.foveal.roi_align_backward, torch.ops.foveal.roi_align_backward_rois
    with refused("roi_align_backward", "grad", "[1, 5, 2, 2]", "[1, 4, 2, 2]"):
        backward(grad, rois, 1.0, 2, 2, 1, 5, 6, 6, 2, True)
    with refused("roi_align_backward", "batch index"):
        backward(grad, rois, 1.0, 2, 2, 0, 4, 6, 6, 2, True)
    with refused("roi_align_backward", "height", "-6"):
        backward(grad, rois, 1.0, 2, 2, 1, 4, -6, 6, 2, True)
    with refused("roi_align_backward_rois", "grad", "type", "but is float64"):
        backward_rois(grad.double(), x, rois, 1.0, 2, 2, 2, True)
    with refused("roi_align_backward_rois", "directions", "[1, 1, 5]"):
        backward_rois(grad, x, rois, 1.0, 2, 2, 2, True, rois)
