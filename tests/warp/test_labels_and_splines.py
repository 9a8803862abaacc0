"""The modes and the padding that warp, flow_warp and grid_sample have beyond PyTorch's."""

import numpy as np
import pytest
import torch
from scipy import ndimage

import foveal
from foveal import _plain
from support import FLOATS, assert_near, refused, value_and_gradients, with_layout
from support.draws import LAYOUTS, maps, seeded
from support.sampling import each_picture_type, each_rank, flow_like, near_identity

pytestmark = pytest.mark.kernels
IN_SCIPY = {
    "zeros": "grid-constant",
    "border": "nearest",
    "reflection": "reflect",
    "mirror": "mirror",
    "circular": "grid-wrap",
}
each_padding = pytest.mark.parametrize("padding", IN_SCIPY)


@each_rank
@each_padding
@pytest.mark.parametrize(("mode", "order"), [("spline", 3), ("bilinear", 1)])
def test_same_as_scipy(rank, padding, mode, order):
    x, matrix = torch.rand([30, 41, 19][:rank], dtype=torch.float64), near_identity(1, rank)[0]
    expected = ndimage.affine_transform(
        x, matrix[:, :-1].flip(0, 1), matrix[:, -1].flip(0), order=order, mode=IN_SCIPY[padding], cval=2
    )
    assert_near([foveal.warp(x[None], matrix, x.shape, mode, padding, 2)[0]], [torch.from_numpy(expected)], 1e-6)


@each_rank
@pytest.mark.parametrize(
    ("mode", "padding"), [*(("spline", own) for own in IN_SCIPY), ("bilinear", "mirror"), ("bicubic", "mirror")]
)
def test_values_and_gradients_are_the_definitions(rank, mode, padding):
    for draw in seeded(6):
        x = with_layout(maps(draw, draw.choice([1, 3, 17]), rank, smallest=2).double(), draw.choice(LAYOUTS))
        inputs, options = [x, flow_like(x, draw.choice([0.3, 4]))], (mode, padding, draw.choice([0, 1.5]))
        actual, expected = (
            value_and_gradients(lambda *t, f=lib.flow_warp, o=options: f(*t, *o), inputs) for lib in (foveal, _plain)
        )
        assert_near(actual, expected, 1e-6)


@each_padding
@pytest.mark.repeatable
def test_a_spline_has_every_derivative(padding):
    x, matrix = torch.rand(1, 1, 3, 4, dtype=torch.float64).requires_grad_(), near_identity(1, 2).requires_grad_()

    def call(*inputs):
        return foveal.warp(*inputs, (2, 3), "spline", padding, 0.5)

    assert torch.autograd.gradcheck(call, (x, matrix), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(call, (x, matrix))


@each_picture_type
def test_a_spline_rounds_pictures(dtype):
    picture, matrix = torch.randint(256, (1, 3, 20, 30)).to(dtype), near_identity(1, 2)
    actual, expected = (lib.warp(picture, matrix, (20, 30), "spline", "mirror").int() for lib in (foveal, _plain))
    assert (actual - expected).abs().max() <= 1


@each_rank
@each_padding
def test_labels_are_the_heaviest(rank, padding):
    for draw in seeded(12):
        labels = maps(draw, draw.choice([1, 2]), rank, smallest=3).round()
        labels = with_layout(
            labels.to(draw.choice([torch.int8, torch.int16, torch.int64, *FLOATS])), draw.choice(LAYOUTS)
        )
        flow = (flow_like(labels.float(), draw.choice([0.3, 4])) * 32).round() / 32 + 1 / 64  # which has exact weights
        actual, expected = (lib.flow_warp(labels, flow, "label", padding, -2) for lib in (foveal, _plain))
        assert torch.equal(actual, expected)


def test_a_tie_goes_to_the_nearest_label_and_else_to_the_lowest():
    halfway = torch.tensor([[0.5, 0.5], [0, 0]]).view(1, 2, 1, 2)
    assert foveal.flow_warp(torch.tensor([[[[9, 2, 5]]]]), halfway, "label").flatten().tolist() == [9, 5]
    cube = torch.tensor([1, 7, 7, -3, 7, -3, -3, 2]).view(1, 2, 2, 2)
    assert foveal.warp(cube, torch.eye(3, 4) + torch.tensor([0, 0, 0, 0.5]), (1, 1, 1), "label").item() == -3


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize(
    ("mode", "padding"), [("label", "zeros"), ("spline", "border"), ("bilinear", "mirror"), ("nearest", "mirror")]
)
def test_a_grid_names_the_same_points_as_a_flow(corners, mode, padding):
    x = torch.randn(2, 2, 7, 9, dtype=torch.float64).round()
    flow, extents = flow_like(x, 3), torch.tensor([9, 7])
    points = (_plain.own_places((7, 9), flow) + flow).movedim(1, -1)
    grid = 2 * points / (extents - 1) - 1 if corners else (2 * points + 1) / extents - 1
    assert_near([foveal.grid_sample(x, grid, mode, padding, corners)], [foveal.flow_warp(x, flow, mode, padding)])


def test_labels_have_no_derivatives():
    inputs = torch.rand(1, 1, 4, 5), torch.rand(1, 2, 4, 5)
    _, *gradients = value_and_gradients(lambda *t: foveal.flow_warp(*t, "label"), inputs)
    _, tangent = torch.func.jvp(lambda *t: foveal.flow_warp(*t, "label"), inputs, inputs)
    assert not any(np.any(own.numpy()) for own in (*gradients, tangent))


@pytest.mark.parametrize("mode", ["label", "spline"])
def test_antialias_is_refused(mode):
    with refused("warp", "antialias", mode):
        foveal.warp(torch.rand(1, 4, 4), torch.eye(2, 3), 2, mode, antialias=True)
