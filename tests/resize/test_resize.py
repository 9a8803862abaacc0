import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.nn.functional import interpolate

import foveal
from foveal import _plain
from support import FLOATS, assert_near, refused, value_and_gradients, with_layout
from support.draws import LAYOUTS, assert_rounded, seeded
from support.sampling import each_picture_type, each_rank

pytestmark = pytest.mark.kernels
FILTERS = ["bilinear", "bicubic", "area", "spline"]


def random_map(draw, rank):
    """And a size for it."""
    sides = [1, 2, 5, 8, 17, 40] if rank == 2 else [1, 2, 5, 11]
    x = torch.randn(draw.randint(1, 2), draw.choice([1, 3, 8, 19]), *draw.choices(sides, k=rank), dtype=torch.float64)
    return x, [draw.choice([n, 2 * n, max(n // 2, 1), draw.choice(sides) + 1]) for n in x.shape[2:]]


def random_options(draw, mode):
    return mode, mode != "area" and draw.random() < 0.3, mode.startswith("bi") and draw.random() < 0.4


@each_rank
@pytest.mark.parametrize("mode", FILTERS)
def test_values_and_gradients_are_the_definitions(rank, mode):
    for draw in seeded(25):
        (x, size), options = random_map(draw, rank), random_options(draw, mode)
        given = with_layout(x.to(draw.choice(FLOATS)), draw.choice(LAYOUTS))
        actual = value_and_gradients(lambda x, s=size, o=options: foveal.resize(x, s, *o), [given])
        expected = value_and_gradients(lambda x, s=size, o=options: _plain.resize(x, s, *o), [given.double()])
        assert_rounded(actual, expected)


@each_rank
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_picks_the_pixels_of_interpolate(rank, mode):
    for draw in seeded(40):
        x, size = random_map(draw, rank)
        size[-1] = draw.randint(1, 200)
        x = with_layout(x.to(draw.choice([torch.float32, torch.float64])), draw.choice(LAYOUTS[:2]))
        assert torch.equal(foveal.resize(x, size, mode), interpolate(x, size, mode=mode))
        labels = (x * 99).to(draw.choice([torch.bool, torch.int8, torch.int16, torch.int64]))
        assert torch.equal(
            foveal.resize(labels, size, mode), foveal.resize(labels.float(), size, mode).to(labels.dtype)
        )


@each_picture_type
@pytest.mark.parametrize("mode", FILTERS)
def test_pictures_are_rounded_and_saturated(dtype, mode):
    for draw in seeded(12):
        (x, size), options = random_map(draw, draw.choice([2, 3])), random_options(draw, mode)
        limits = torch.iinfo(dtype)
        picture = with_layout((x * limits.max).clamp(limits.min, limits.max).to(dtype), draw.choice(LAYOUTS[:2]))
        gaps = foveal.resize(picture, size, *options).double() - _plain.resize(picture, size, *options).double()
        assert gaps.abs().max() <= 1
        assert abs(gaps.sum()) <= 5 + 0.1 * gaps.numel()


@pytest.mark.parametrize("antialias", [False, True])
def test_bicubic_bytes_saturate_between_the_passes_as_in_pytorch(antialias):
    picture = 255 * torch.randint(2, (1, 3, 40, 50), dtype=torch.uint8)
    expected = interpolate(picture, (93, 31), mode="bicubic", antialias=antialias)
    assert (foveal.resize(picture, (93, 31), "bicubic", antialias=antialias).int() - expected).abs().max() <= 1


@each_rank
def test_the_spline_is_scipys_zoom(rank):
    x, size = torch.rand([9, 14, 6][:rank], dtype=torch.float64), [20, 5, 7][:rank]
    for corners in (False, True):
        expected = ndimage.zoom(x, np.divide(size, x.shape), mode="nearest", grid_mode=not corners)
        assert_near([foveal.resize(x[None], size, "spline", corners)[0]], [torch.from_numpy(expected)], 1e-6)


@each_rank
def test_labels_are_the_heaviest(rank):
    for draw in seeded(30):
        x, _ = random_map(draw, rank)
        size = [draw.choice([n, 2 * n, 4 * n, n // 2 if n % 2 == 0 else n]) for n in x.shape[2:]]  # with exact weights
        labels = with_layout(x[:, :2].round().to(draw.choice([torch.int8, torch.int64, *FLOATS])), draw.choice(LAYOUTS))
        assert torch.equal(foveal.resize(labels, size, "label"), _plain.resize(labels, size, "label"))


def test_labels_have_no_derivative():
    assert not value_and_gradients(lambda x: foveal.resize(x, (5, 7), "label"), [torch.rand(1, 2, 3, 4)])[1].any()


@each_rank
def test_threshold_and_argmax_are_those_of_the_resized_values(rank):
    for draw in seeded(40):
        (x, size), mode = random_map(draw, rank), draw.choice([*FILTERS, "nearest-exact", "label"])
        dtype = draw.choice([torch.float64, torch.float16, torch.uint8])
        x = (20 * x.abs()).to(dtype)
        resized = foveal.resize(x, size, mode)
        x = with_layout(x, draw.choice(LAYOUTS))
        above, best = foveal.resize(x, size, mode, threshold=15.3), foveal.resize(x, size, mode, argmax=True)
        assert (above.dtype, best.dtype) == (torch.bool, torch.int64)
        allowed = 0 if dtype == torch.float64 else 0.02  # another order of the axes rounds a few sums otherwise
        assert (above != (resized > 15.3)).double().mean() <= allowed
        assert (best != resized.argmax(1)).double().mean() <= allowed


def test_the_first_greatest_channel_wins_and_nan_is_greatest():
    x = torch.zeros(4, 3, 20)
    x[1:3], x[3, :, 10:] = 1, torch.nan
    assert foveal.resize(x, (3, 20), argmax=True)[0].tolist() == [1] * 10 + [3] * 10


def test_a_picture_or_a_volume_needs_no_batch():
    x = torch.rand(2, 3, 4, 5)
    assert torch.equal(foveal.resize(x[0], 7), foveal.resize(x, (7, 7))[0])
    assert torch.equal(foveal.resize(x, (2, 6, 7)), foveal.resize(x[None], (2, 6, 7))[0])
    assert foveal.resize(x[:0], (6, 7)).shape == (0, 3, 6, 7)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"size": (0, 3)}, ["size"]),
        ({"size": (1, 2, 3, 4)}, ["size"]),
        ({"mode": "lanczos"}, ["mode", "lanczos"]),
        ({"mode": "trilinear"}, ["two sizes"]),
        ({"mode": "label", "antialias": True}, ["antialias", "label"]),
        ({"mode": "spline", "antialias": True}, ["antialias", "spline"]),
        ({"mode": "nearest", "align_corners": True}, ["align_corners"]),
        ({"threshold": 0, "argmax": True}, ["threshold", "argmax"]),
        ({"input": torch.ones(1, 1, 4, 4, dtype=torch.int32)}, ["input", "int32"]),
        ({"input": torch.ones(1, 1, 0, 4)}, ["input"]),
        ({"input": torch.ones(1, 0, 4, 4), "argmax": True}, ["channels"]),
    ],
)
def test_bad_arguments(options, words):
    with refused("resize", *words):
        foveal.resize(**{"input": torch.ones(1, 1, 4, 4), "size": (3, 3)} | options)
