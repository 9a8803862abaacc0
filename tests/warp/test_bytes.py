"""The routes for uint8 pictures and small cells, at sizes that have long runs, patches and edges."""

import random
from math import inf, nan

import pytest
import torch

import foveal
from support import watching, with_layout
from support.sampling import PADDINGS, assert_rounds, photo, turn

pytestmark = pytest.mark.kernels


def random_warp(draw, channels, dtype=torch.uint8):
    """A picture that ends where its memory does, two matrices, and a size."""
    rows, columns = draw.choice([2, 5, 40, 130]), draw.choice([4, 15, 16, 17, 90, 1200])
    size = draw.choice([1, 9, 70]), draw.choice([2, 31, 64, 100, 300, 1100])
    picture = with_layout(photo(2, channels, rows, columns).to(dtype), draw.choice(["contiguous", "channels_last"]))
    matrices = []
    for _ in range(2):
        degrees = draw.choice([0, 90, 180, draw.uniform(-15, 15), draw.uniform(-15, 15), draw.uniform(0, 360)])
        matrix = turn(degrees, draw.choice([0.2, 0.5, 0.7, 1, 1, 2, 3.3]), (0, 0))
        centre = torch.tensor([columns, rows]) * torch.rand(2)
        matrix[:, 2] = (2 * (centre - matrix[:, :2] @ torch.tensor(size[::-1]).float() / 2)).round() / 2  # for ties
        matrices.append(matrix)
    return picture, torch.stack(matrices), size


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("channels", "dtype"),
    [(1, torch.uint8), (2, torch.uint8), (3, torch.uint8), (4, torch.uint8), (2, torch.int16), (1, torch.float32)],
    ids=str,
)
def test_affine_copies_pick_the_same_pixels(channels, dtype):
    draw, taken = random.Random(channels), 0
    for _ in range(40):
        call = *random_warp(draw, channels, dtype), "nearest", draw.choice(["zeros", *PADDINGS]), 7.0
        with watching({"affine copies": False}):
            expected = foveal.warp(*call)
        with watching({"affine copies": True, "hardware gather": draw.random() < 0.5}) as counts:
            assert torch.equal(foveal.warp(*call), expected)
        taken += counts.get("affine copies", 0)
    assert taken > 20


@pytest.mark.parametrize("entry", [nan, inf, 1e30])
def test_a_wild_matrix_takes_the_general_route(entry):
    picture, matrix = photo(1, 1, 40, 90), turn(5, 1, (1, 2))
    matrix[1, 0] = entry
    with watching({"affine copies": False}):
        expected = foveal.warp(picture, matrix, (9, 100), "nearest", fill=7)
    assert torch.equal(foveal.warp(picture, matrix, (9, 100), "nearest", fill=7), expected)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_bilinear_samples_round_those_of_floats(channels):
    draw = random.Random(channels)
    for _ in range(30):
        picture, matrices, size = random_warp(draw, channels)
        options = size, "bilinear", draw.choice(["zeros", *PADDINGS]), 7.0
        with watching({"interleaved bytes": draw.random() < 0.5}):
            actual = foveal.warp(picture, matrices, *options)
        assert_rounds(actual, foveal.warp(picture.float(), matrices, *options).double())


@pytest.mark.cpu_only
def test_patches_change_no_level():
    draw = random.Random(0)
    for _ in range(60):
        picture, matrices, size = random_warp(draw, 1)
        flow = torch.randn(2, 2, *size).mul(0.02).cumsum(3) + 3 * (torch.rand(2, 2, *size) < 0.003)
        with watching({"interior": False}):
            expected = foveal.warp(picture, matrices, size), foveal.flow_warp(picture, flow)
        assert torch.equal(foveal.warp(picture, matrices, size), expected[0])
        assert torch.equal(foveal.flow_warp(picture, flow), expected[1])
