"""Antialiasing, circular padding and 16-bit integers."""

from math import inf, nan

import cv2
import pytest
import torch
from torch.nn import functional

import foveal
from foveal import _plain
from support import assert_near, value_and_gradients, watching, with_layout
from support.sampling import (
    POINT_ROUTES,
    assert_rounds,
    each_mode,
    each_picture_type,
    each_rank,
    near_identity,
    photo,
    turn,
)

pytestmark = pytest.mark.kernels


def scaling(*factors):
    """Shrinks by these factors, x first, about the picture's corner."""
    sizes = torch.tensor(factors, dtype=torch.float64)
    return torch.cat([sizes.diag(), (sizes[:, None] - 1) / 2], 1)


def test_whole_factors_average_blocks():
    x = torch.randn(2, 3, 4, 12, 128).double()
    assert_near(
        foveal.warp(x[:, :, 0], scaling(64, 3), (4, 2), antialias=True), functional.avg_pool2d(x[:, :, 0], (3, 64))
    )
    assert_near(foveal.warp(x, scaling(4, 1, 2), (2, 12, 32), antialias=True), functional.avg_pool3d(x, (2, 1, 4)))


def test_a_warp_that_shrinks_nothing_is_not_blurred():
    x = torch.randn(1, 2, 20, 20)
    for matrix in (turn(degrees, zoom, (3, 1)) for degrees in range(0, 90, 7) for zoom in (1, 2)):
        assert_near(foveal.warp(x, matrix, 9, antialias=True), foveal.warp(x, matrix, 9), 1e-6)


@pytest.mark.parametrize(("rank", "rows"), [(2, 2), (2, 3), (3, 3)], ids=["affine", "perspective", "volume"])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_each_image_has_its_own_counts(rank, rows, mode):
    matrix = near_identity(3, rank, rows)
    matrix[0, :rank, 0] *= 2.7
    matrix[1, :rank, :2] *= 1.6
    for channels, padding, routes in [(2, "zeros", {}), (19, "circular", {}), (5, "zeros", POINT_ROUTES[0])]:
        inputs = [torch.randn(3, channels, *(4, 9, 37)[-rank:]).double(), matrix]
        options = (2, 4, 19)[-rank:], mode, padding, torch.randn(channels).tolist(), True
        expected = value_and_gradients(lambda *t, own=options: _plain.warp(*t, *own), inputs)
        for layout in ("contiguous", "channels_last"):
            with watching(routes):
                actual = value_and_gradients(
                    lambda *t, own=options: foveal.warp(*t, *own), [with_layout(inputs[0], layout), matrix]
                )
            assert_near(actual, expected, 1e-9)


def test_huge_steps_take_64_samples_and_nan_spreads():
    x = torch.rand(1, 1, 2, 300).double()
    options = scaling(100, 1), (2, 3), "bilinear", "border", 0.0, True
    assert_near(foveal.warp(x, *options), _plain.warp(x, *options))
    assert foveal.warp(x, scaling(1e30, 1e30), 2, fill=3, antialias=True).eq(3).all()
    assert foveal.warp(x, scaling(nan, 2), 2, antialias=True).isnan().all()


@each_picture_type
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_an_antialiased_picture_is_rounded_once(dtype, mode):
    for channels, layout in [(1, "contiguous"), (3, "contiguous"), (3, "channels_last"), (17, "channels_last")]:
        x, options = (
            photo(1, channels, 30, 70, dtype=dtype),
            (turn(17.3, 0.43, (4.27, -6.11)), (9, 27), mode, "zeros", 7.0, True),
        )
        exact = _plain.warp(x.double(), options[0].double(), *options[1:])
        assert_rounds(foveal.warp(with_layout(x, layout), *options), exact, dtype)


def test_labels_are_not_averaged():
    labels = torch.zeros(1, 1, 4, 4, dtype=torch.int64)
    with pytest.raises(RuntimeError, match="warp: antialias must be false in nearest mode"):
        foveal.warp(labels, scaling(2, 2), 2, "nearest", antialias=True)


@pytest.mark.parametrize("dtype", [torch.int16, torch.uint16], ids=str)
@each_mode
def test_16_bit_integers_are_rounded_and_saturated(dtype, mode):
    for channels, layout, size in [(1, "contiguous", (23, 41)), (3, "channels_last", (23, 41)), (19, "sliced", (2, 3))]:
        x, matrix = photo(2, channels, 19, 30, dtype=dtype), turn(21, 1.2, (3.21, -4.13))
        exact = _plain.warp(x.double(), matrix.double(), size, mode, fill=torch.iinfo(dtype).max)
        assert_rounds(foveal.warp(with_layout(x, layout), matrix, size, mode, fill=1e6), exact, dtype)
    assert foveal.warp(x, matrix * nan, 9, mode).int().eq(0).all()


@pytest.mark.parametrize("dtype", [torch.int16, torch.uint16], ids=str)
def test_16_bit_integers_as_in_opencv(dtype):
    x, matrix = photo(40, 50, dtype=dtype), torch.tensor([[0.75, 0.25, -2.5], [-0.25, 0.75, 9.125]])
    expected = cv2.warpAffine(x.numpy(), matrix.numpy(), (60, 30), None, cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR)
    assert (foveal.warp(x[None], matrix, (30, 60))[0].int() - torch.from_numpy(expected).int()).abs().max() <= 1


@pytest.mark.parametrize("dtype", [torch.int16, torch.uint16], ids=str)
def test_regions_of_16_bit_integers(dtype):
    rois = torch.tensor([[0, 1.5, 2.25, 25, 17], [0, -3, 4, 9, 30]])
    for channels, bins in [(1, 3), (1, 20), (20, 7)]:
        x = photo(1, channels, 20, 30, dtype=dtype)
        assert_rounds(foveal.roi_align(x, rois, bins), foveal.roi_align(x.double(), rois, bins), dtype)
        turned = functional.pad(rois.abs(), (0, 1), value=20)
        assert_rounds(
            foveal.roi_align_rotated(x, turned, bins), foveal.roi_align_rotated(x.double(), turned, bins), dtype
        )


@each_rank
@each_mode
@pytest.mark.parametrize("corners", [False, True])
def test_a_circular_grid_reads_a_tiled_picture(rank, mode, corners):
    for sizes in [(3, 5, 8), (2, 2, 3)]:
        extents = torch.tensor(sizes[::-1][:rank]).double()

        def on_tiles(x, grid, extents=extents):
            pixels = (grid + 1) * (extents - 1) / 2 if corners else ((grid + 1) * extents - 1) / 2
            tiles = x.repeat(1, 1, *[7] * rank)
            return foveal.grid_sample(tiles, (2 * pixels + 1 + 6 * extents) / (7 * extents) - 1, mode)

        inputs = [
            torch.randn(2, 3, *sizes[-rank:]).double(),
            torch.rand(2, *(2, 3, 21)[-rank:], rank).double() * 7 - 3.5,
        ]
        expected = value_and_gradients(on_tiles, inputs)
        for routes in POINT_ROUTES:
            with watching(routes):
                assert_near(
                    value_and_gradients(lambda *t: foveal.grid_sample(*t, mode, "circular", corners), inputs),
                    expected,
                    1e-9,
                )


@each_mode
@pytest.mark.parametrize("corners", [False, True])
def test_circular_padding_reads_the_picture_at_any_finite_point(mode, corners):
    far = torch.tensor([1e30, -1e30, 3e7, -1 - 1e-7, 1, inf, -inf, nan])
    grid = torch.stack([far, torch.zeros(8)], 1).repeat(1, 1, 5, 1)
    expected = torch.tensor([9.0] * 5 + [nan] * 3).repeat(1, 1, 1, 5)
    for dtype in (torch.float32, torch.uint8):
        actual = foveal.grid_sample(torch.full((1, 1, 3, 7), 9, dtype=dtype), grid, mode, "circular", corners)
        torch.testing.assert_close(
            actual, expected if dtype == torch.float32 else expected.nan_to_num().byte(), equal_nan=True
        )


def test_a_tie_goes_to_the_even_pixel_before_it_wraps():
    row, flow = torch.arange(3.0).view(1, 1, 1, 3), torch.tensor([3.5, 0]).view(1, 2, 1, 1)
    assert foveal.flow_warp(row, flow, "nearest", "circular").item() == 4 % 3


@pytest.mark.parametrize(("rank", "factor"), [(2, 32), (2, 63), (3, 20)])
def test_antialiasing_keeps_a_flat_picture_flat(rank, factor):
    for x in (torch.full((1, 1, *[factor] * rank), 40001).to(torch.uint16), torch.full((1, 1, *[factor] * rank), 0.7)):
        result = foveal.warp(x, scaling(*[factor] * rank), 1, padding_mode="border", antialias=True)
        assert result.item() == pytest.approx(x.flatten()[0].item(), rel=2e-7)


@pytest.mark.parametrize(
    "rows",
    [
        [[1, 0, 0], [0, 1, 0], [0, -0.06, 1]],
        [[2, 0.3, 1], [0.2, 1, 0], [0.05, 0.03, 1]],
        [[-1, 0.5, -3], [0.2, -1.5, 0], [0.04, -0.02, -1]],
        [[0.1, -90, 0], [0, 0.1, 0], [0.25, 0.25, 1]],  # whose longest step is at no corner
    ],
)
def test_antialiasing_follows_a_perspectives_longest_step(rows):
    x, matrix = torch.rand(1, 1, 30, 30).double(), torch.tensor(rows, dtype=torch.float64)
    options = {"size": (11, 9), "padding_mode": "reflection", "antialias": True}
    assert_near(foveal.warp(x, matrix, **options), _plain.warp(x, matrix, **options), 1e-9)


def test_one_volume_and_a_square_matrix():
    volume, rows = torch.rand(2, 4, 5, 6).double(), near_identity(1, 3)[0]
    square = torch.cat([rows, torch.eye(4)[3:]]).inverse().inverse()
    expected = value_and_gradients(lambda x, m: foveal.warp(x[None], m[:3], (3, 5, 7))[0], [volume, square])
    assert_near(value_and_gradients(lambda x, m: foveal.warp(x, m, (3, 5, 7)), [volume, square]), expected)
    square[3, 1] = 0.25
    with pytest.raises(RuntimeError, match=r"warp: a 4 by 4 matrix must be affine.*0\.25"):
        foveal.warp(volume, square, (3, 5, 7))
