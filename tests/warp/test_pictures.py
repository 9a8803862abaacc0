"""Antialiasing, circular padding and 16-bit integers."""

from math import inf, nan

import cv2
import pytest
import torch
from torch.nn import functional

import foveal
from foveal import _sampling_definitions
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
@each_mode
def test_each_image_has_its_own_counts(rank, rows, mode):
    matrix = near_identity(3, rank, rows)
    matrix[0, :rank, 0] *= 2.7
    matrix[1, :rank, :2] *= 1.6
    for channels, padding, routes in [(2, "zeros", {}), (19, "circular", {}), (5, "zeros", POINT_ROUTES[0])]:
        inputs = [torch.randn(3, channels, *(4, 9, 37)[-rank:]).double(), matrix]
        options = (2, 4, 19)[-rank:], mode, padding, torch.randn(channels).tolist(), True
        expected = value_and_gradients(lambda *t, own=options: _sampling_definitions.warp(*t, *own), inputs)
        for layout in ("contiguous", "channels_last"):
            with watching(routes):
                actual = value_and_gradients(
                    lambda *t, own=options: foveal.warp(*t, *own), [with_layout(inputs[0], layout), matrix]
                )
            assert_near(actual, expected, 1e-9)


def test_huge_steps_take_64_samples_and_nan_spreads():
    x = torch.rand(1, 1, 2, 300).double()
    options = scaling(100, 1), (2, 3), "bilinear", "border", 0.0, True
    assert_near(foveal.warp(x, *options), _sampling_definitions.warp(x, *options))
    assert foveal.warp(x, scaling(1e30, 1e30), 2, fill=3, antialias=True).eq(3).all()
    assert foveal.warp(x, scaling(nan, 2), 2, antialias=True).isnan().all()


@each_picture_type
@each_mode
def test_an_antialiased_picture_is_rounded_once(dtype, mode):
    for channels, layout in [(1, "contiguous"), (3, "contiguous"), (3, "channels_last"), (17, "channels_last")]:
        x, options = (
            photo(1, channels, 30, 70, dtype=dtype),
            (turn(17.3, 0.43, (4.27, -6.11)), (9, 27), mode, "zeros", 7.0, True),
        )
        exact = _sampling_definitions.warp(x.double(), options[0].double(), *options[1:])
        assert_rounds(foveal.warp(with_layout(x, layout), *options), exact, dtype)


def test_labels_are_not_averaged():
    labels = torch.zeros(1, 1, 4, 4, dtype=torch.int64)
    with pytest.raises(RuntimeError, match=r"warp: input must be .* to be antialiased, but is int64"):
        foveal.warp(labels, scaling(2, 2), 2, "nearest", antialias=True)


@pytest.mark.parametrize("dtype", [torch.int16, torch.uint16], ids=str)
@each_mode
def test_16_bit_integers_are_rounded_and_saturated(dtype, mode):
    for channels, layout, size in [(1, "contiguous", (23, 41)), (3, "channels_last", (23, 41)), (19, "sliced", (2, 3))]:
        x, matrix = photo(2, channels, 19, 30, dtype=dtype), turn(21, 1.2, (3.21, -4.13))
        exact = _sampling_definitions.warp(x.double(), matrix.double(), size, mode, fill=torch.iinfo(dtype).max)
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
