import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage import measure

import foveal
from support import refused, watching, with_layout
from support.draws import LAYOUTS, seeded

pytestmark = pytest.mark.kernels


def assert_as_scipy(masks, diagonal):
    rank = masks.dim() - 1
    for mask, labels, areas in zip(masks, *foveal.connected_components(masks, diagonal), strict=True):
        expected, _ = ndimage.label(
            (mask != 0).numpy(), ndimage.generate_binary_structure(rank, rank if diagonal else 1)
        )
        assert labels.dtype == areas.dtype == torch.int32
        assert np.array_equal(labels, expected)
        assert np.array_equal(areas, np.bincount(expected.ravel())[expected] * (expected > 0))


@pytest.mark.parametrize("diagonal", [True, False])
@pytest.mark.parametrize("rank", [2, 3])
def test_same_as_scipy(rank, diagonal):
    for draw in seeded(30):
        shape = (
            draw.randint(1, 3),
            *(draw.choice([1, 2, 5, 9]) for _ in range(rank - 1)),
            draw.choice([1, 2, 7, 63, 64, 65, 200]),
        )
        dtype = draw.choice([torch.bool, torch.uint8, torch.int8, torch.int64, torch.float16, torch.float32])
        is_set = torch.rand(shape) < draw.choice([0, 0.1, 0.4, 0.6, 0.97, 1])
        assert_as_scipy(with_layout((is_set * draw.choice([1, -128, 2])).to(dtype), draw.choice(LAYOUTS)), diagonal)


def test_results_so_large_that_they_start_as_zeros():
    coarse = torch.rand(2, 64, 683, generator=torch.Generator().manual_seed(0)) < 0.4
    assert_as_scipy(coarse.repeat_interleave(32, 1).repeat_interleave(3, 2), diagonal=True)


def spiral(side):
    y, x = torch.meshgrid(torch.arange(side), torch.arange(side), indexing="ij")
    return torch.stack([y, x + 2 * (y <= side // 2), side - 1 - y, side - 1 - x]).amin(0) % 2 == 0


def checkerboard(side):
    return (torch.arange(side) + torch.arange(side)[:, None]) % 2 == 0


@pytest.mark.parametrize("pattern", [spiral, checkerboard])
@pytest.mark.parametrize("diagonal", [True, False])
def test_spirals_and_checkerboards(pattern, diagonal):
    assert_as_scipy(pattern(150)[None], diagonal)


@pytest.mark.memory
@pytest.mark.parametrize("pattern", [spiral, checkerboard])
def test_the_work_is_linear_in_the_pixels(pattern):
    with watching() as counts:
        foveal.connected_components(pattern(1000)[None])
    assert 0 < counts["steps of union-find"] <= 3 * 1000**2


def test_any_nonzero_number_is_set():
    labels, _ = foveal.connected_components(torch.tensor([[[torch.nan, -0.0, 1e-40, 0, -torch.inf]]]))
    assert labels.tolist() == [[[1, 0, 2, 0, 3]]]


@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 3), (2, 3, 4, 0)])
def test_no_pixels(shape):
    assert [x.shape for x in foveal.connected_components(torch.ones(shape))] == [shape] * 2


def test_vmap():
    masks = torch.rand(2, 3, 5, 6) < 0.4
    looped = [torch.stack(own) for own in zip(*map(foveal.connected_components, masks.unbind(1)), strict=True)]
    torch.testing.assert_close(list(torch.vmap(foveal.connected_components, 1)(masks)), looped)


def test_one_mask_without_a_batch_is_refused():
    with refused("connected_components", "masks", "(N, H, W)"):
        foveal.connected_components(torch.ones(3, 3))


@pytest.mark.parametrize("diagonal", [True, False])
@pytest.mark.parametrize("rank", [2, 3])
def test_by_value_is_scikit_images(rank, diagonal):
    for draw in seeded(20):
        shape = [draw.choice([1, 2, 5, 9]) for _ in range(rank - 1)] + [draw.choice([1, 7, 70])]
        values = torch.randint(-1, 3, (1, *shape)).repeat_interleave(draw.choice([1, 3]), -1)
        given = with_layout(
            values.to(draw.choice([torch.int8, torch.int64, torch.float16, torch.float32])), draw.choice(LAYOUTS)
        )
        labels, areas = foveal.connected_components(given * draw.choice([1, -1]), diagonal, by_value=True)
        expected = measure.label(values[0].numpy(), connectivity=rank if diagonal else 1)
        assert np.array_equal(labels[0], expected)
        assert np.array_equal(areas[0], np.bincount(expected.ravel())[expected] * (expected > 0))
