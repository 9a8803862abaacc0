import itertools
from math import inf, nan

import pytest
import torch
from torch.nn import functional

import foveal
from grid_sample.calls import pytorch_sampler
from support import MB, assert_near, refused, saved_shapes, value_and_gradients, watching, with_layout
from support.draws import assert_rounded
from support.memory import scratch_bytes
from support.sampling import assert_rounds, each_mode, each_rank, photo

pytestmark = pytest.mark.kernels
each_padding = pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])  # those that PyTorch has
each_corners = pytest.mark.parametrize("corners", [False, True])


def sampler(*options):
    return lambda x, grid: foveal.grid_sample(x, grid, *options)


@each_rank
@each_mode
@each_padding
@each_corners
def test_same_as_pytorch(rank, mode, padding, corners):
    extents = [(5, 9, 17), (4, 8, 2), (1, 1, 1)]
    for dtype, channels, extent in itertools.product([torch.float32, torch.float64], [2, 19], extents):
        x = torch.randn(2, channels, *extent[-rank:], dtype=dtype)
        grid = torch.randn(2, *(3, 10, 23)[-rank:], rank, dtype=dtype) * 1.5
        grid[0] = (grid[0] * 16).round() / 16  # on pixels, between pixels, and on the border
        options = (mode, padding, corners)
        expected = value_and_gradients(pytorch_sampler(rank, *options), [x, grid])
        for layout in ("contiguous", "channels_last"):
            actual = value_and_gradients(sampler(*options), [with_layout(x, layout), grid])
            assert_rounded(actual, expected)


@each_rank
@each_corners
def test_nearest_breaks_ties_as_pytorch_does(rank, corners):
    for size in range(2, 60):
        x = torch.arange(float(size)).view(1, 1, *[1] * (rank - 1), size)
        ties = torch.arange(size) + 0.5
        grid = 2 * ties / (size - 1) - 1 if corners else (2 * ties + 1) / size - 1
        grid = functional.pad(grid.view(1, *[1] * (rank - 1), size, 1), (0, rank - 1))
        options = ("nearest", "border", corners)
        assert torch.equal(sampler(*options)(x, grid), pytorch_sampler(rank, *options)(x, grid))


@each_rank
@each_corners
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_nearest_breaks_ties_as_pytorch_does_far_out_in_a_reflection(rank, corners, dtype):
    for size in (3, 37, 96):
        x = torch.arange(size, dtype=dtype).view(1, 1, *[1] * (rank - 1), size)
        ties = torch.cat([torch.arange(-600, 600), torch.randint(-(10**6), 10**6, (800,))]).to(dtype) + 0.5
        grid = 2 * ties / (size - 1) - 1 if corners else (2 * ties + 1) / size - 1
        grid = functional.pad(grid.view(1, *[1] * (rank - 1), -1, 1), (0, rank - 1))
        options = ("nearest", "reflection", corners)
        assert torch.equal(sampler(*options)(x, grid), pytorch_sampler(rank, *options)(x, grid))


@each_rank
@each_mode
@each_padding
@pytest.mark.repeatable
def test_derivatives_in_both_modes(rank, mode, padding):
    inputs = [torch.randn(1, 2, *(3, 4, 5)[-rank:]), torch.randn(1, *(1, 2, 3)[-rank:], rank)]
    inputs = [x.double().requires_grad_() for x in inputs]
    assert torch.autograd.gradcheck(sampler(mode, padding), inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(sampler(mode, padding), inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("shape", [(1, 3, 300, 400), (1, 40, 120, 150), (1, 2, 30, 40, 50), (1, 70, 1, 9000)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("jitter", [0.02, 1])
@pytest.mark.cpu_only
def test_one_large_map_on_any_threads(shape, dtype, layout, jitter):
    rank = len(shape) - 2
    grid = functional.affine_grid(torch.eye(rank, rank + 1)[None], shape, False)
    inputs = [with_layout(torch.randn(shape).to(dtype), layout), grid + jitter * torch.randn_like(grid)]
    torch.set_num_threads(1)
    alone = value_and_gradients(foveal.grid_sample, inputs)
    torch.set_num_threads(5)
    torch.testing.assert_close(value_and_gradients(foveal.grid_sample, inputs), alone, rtol=0, atol=0)
    assert_near(
        alone, value_and_gradients(pytorch_sampler(rank, "bilinear", "zeros", False), [inputs[0].float(), inputs[1]])
    )


@each_rank
@each_mode
@each_padding
@pytest.mark.parametrize("channels", [1, 16])
def test_nan_spoils_only_its_own_point(rank, mode, padding, channels):
    x, grid = torch.randn(1, channels, *[3] * rank), torch.randn(1, *[1] * (rank - 1), 40, rank)
    x.requires_grad_(), grid.requires_grad_()
    spoilt = grid.detach().clone()
    for axis in range(rank):
        spoilt[..., axis, axis] = nan
    result, clean = sampler(mode, padding)(x, spoilt.requires_grad_()), sampler(mode, padding)(x, grid)[..., rank:]
    for_x, for_grid = torch.autograd.grad(result, [x, spoilt], result.detach())
    expected = torch.autograd.grad(clean, [x, grid], clean.detach())
    assert result[..., :rank].isnan().all()
    assert for_grid[..., :rank, :].isnan().all()
    assert_near([result[..., rank:], for_x, for_grid[..., rank:, :]], [clean, expected[0], expected[1][..., rank:, :]])


@each_mode
@each_corners
@pytest.mark.parametrize("width", [1, 4])
def test_far_points_follow_the_padding(mode, corners, width):
    x = torch.linspace(4, 7, width).expand(1, 1, 1, width)
    grid = functional.pad(torch.tensor([2.0**30, 3e38, inf, -inf, -3e38]).view(1, 1, -1, 1), (0, 1))
    last, middle = x.max().item(), sampler(mode, "reflection", corners)(x, torch.zeros(1, 1, 1, 2)).item()
    for padding, expected in [
        ("zeros", [4 if corners and width == 1 else 0] * 5),
        ("border", [last, last, last, 4, 4]),
        ("reflection", [middle, middle, nan, nan, middle]),
    ]:
        assert sampler(mode, padding, corners)(x, grid).flatten().tolist() == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("channels", [1, 16])
@each_mode
def test_a_bad_pixel_reaches_only_its_own_taps(channels, mode):
    x, grid = torch.randn(1, channels, 8, 8), torch.randn(1, 20, 20, 2)
    x[..., 0, 0] = x[..., 7, 3] = inf
    expected = functional.grid_sample(x, grid, mode, align_corners=False)
    assert torch.equal(foveal.grid_sample(x, grid, mode).isfinite(), expected.isfinite())


@each_rank
@each_mode
@each_padding
def test_uint8_is_rounded_once(rank, mode, padding):
    for channels, layout in itertools.product([1, 2, 3, 4, 5, 20], ["contiguous", "channels_last", "sliced"]):
        x, grid = photo(2, channels, *(3, 6, 9)[-rank:]), torch.randn(2, *(2, 3, 19)[-rank:], rank)
        assert_rounds(sampler(mode, padding)(with_layout(x, layout), grid), sampler(mode, padding)(x.float(), grid))


@each_rank
@each_mode
@pytest.mark.parametrize("channels", [2, 19])
def test_one_image_serves_a_batch_of_grids(rank, mode, channels):
    inputs = [torch.randn(1, channels, *[5] * rank).double(), torch.randn(3, *(2, 9, 37)[-rank:], rank).double()]

    def repeated(x, grid):
        return foveal.grid_sample(x.repeat(3, *[1] * (rank + 1)), grid, mode)

    assert_near(value_and_gradients(sampler(mode), inputs), value_and_gradients(repeated, inputs))


@each_mode
def test_a_few_points_of_a_large_uint8_picture(mode):
    x, grid = photo(1, 2, 60, 70), torch.rand(1, 1, 9, 2) * 2 - 1
    assert_rounds(sampler(mode)(x, grid), sampler(mode)(x.float(), grid))


def test_vmap_over_images_that_each_serve_a_batch():
    images, grids = torch.randn(4, 1, 2, 5, 5), torch.randn(4, 3, 2, 6, 2)
    slope = torch.func.grad(lambda x, grid: foveal.grid_sample(x, grid).square().sum(), (0, 1))
    assert_near(torch.vmap(slope)(images, grids), map(torch.stack, zip(*map(slope, images, grids), strict=True)))


def test_half_photo():
    grid = (torch.rand(1, 32, 32, 2) * 1.9 - 0.95).half()
    assert (foveal.grid_sample(torch.ones(1, 1, 224, 224).half(), grid) == 1).all()


@each_rank
@pytest.mark.parametrize("mode", range(3))
def test_backward_returns_only_what_the_mask_asks_for(rank, mode):
    x, grid = torch.randn(1, 2, *[4] * rank), torch.randn(1, *[3] * rank, rank)
    grad = torch.randn(1, 2, *[3] * rank)
    both = torch.ops.foveal.grid_sample_backward(grad, x, grid, mode, 0, False, [True, True])
    for mask in itertools.product([False, True], repeat=2):
        results = torch.ops.foveal.grid_sample_backward(grad, x, grid, mode, 0, False, mask)
        torch.testing.assert_close(results, [b if wanted else None for b, wanted in zip(both, mask, strict=True)])


@pytest.mark.memory
def test_the_inputs_gradient_alone_reads_no_pixel_and_makes_no_slope():
    x, grid = torch.full((1, 1, 8, 8), nan, requires_grad=True), torch.randn(1, 1000, 1000, 2)
    assert saved_shapes(lambda: foveal.grid_sample(x, grid)) == [grid.shape]
    result = foveal.grid_sample(x, grid)
    grad = torch.ones_like(result)
    assert scratch_bytes(lambda: torch.autograd.grad(result, x, grad, retain_graph=True)) < grid.nbytes / 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("channels", [2, 16])
@pytest.mark.memory
def test_few_points_need_nothing_of_the_inputs_size(dtype, channels):
    picture, grid = torch.ones(1, channels, 1000, 1200, dtype=dtype), torch.rand(100, 7, 7, 2) * 2 - 1
    batch = picture.expand(100, -1, -1, -1)
    assert scratch_bytes(lambda: value_and_gradients(foveal.grid_sample, [batch, grid], [1])) < 4 * MB
    assert scratch_bytes(lambda: value_and_gradients(foveal.grid_sample, [picture, grid[:1]])) < 4 * MB


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("channels", [3, 9, 32])
@pytest.mark.memory
def test_scratch_is_at_most_one_copy_of_the_input(dtype, channels):
    x, grid = torch.randn(1, channels, 600, 600).to(dtype), torch.rand(1, 400, 400, 2) * 2 - 1
    grad = foveal.grid_sample(x, grid)
    assert scratch_bytes(lambda: foveal.grid_sample(x, grid)) < x.nbytes + 2 * MB
    backward = torch.ops.foveal.grid_sample_backward
    assert scratch_bytes(lambda: backward(grad, x, grid, 0, 0, False, [True, True])) < x.nbytes + 2 * MB


@pytest.mark.memory
def test_more_than_two_to_the_31_elements():
    x = torch.empty(1, 1, 1300, 1300, 1300, dtype=torch.bfloat16)  # pages that are never touched cost nothing
    x[..., -3:, -3:, -3:] = 3
    assert foveal.grid_sample(x, torch.full((1, 1, 1, 1, 3), 0.999), align_corners=True) == 3


@pytest.mark.parametrize(("images", "channels", "points"), [(0, 2, 3), (2, 0, 3), (2, 2, 0)])
def test_empty_inputs(images, channels, points):
    inputs = [torch.randn(images, channels, 4, 4), torch.randn(images, 3, points, 2)]
    result, *gradients = value_and_gradients(foveal.grid_sample, inputs)
    assert result.shape == (images, channels, 3, points)
    torch.testing.assert_close(gradients, [torch.zeros_like(x) for x in inputs])


@each_rank
def test_channels_last_is_kept(rank):
    x = with_layout(torch.randn(2, 5, *[4] * rank), "channels_last")
    for result in value_and_gradients(foveal.grid_sample, [x, torch.randn(2, *[3] * rank, rank)], [0]):
        assert result.movedim(1, -1).is_contiguous()


def test_bad_arguments():
    x, grid = torch.ones(2, 3, 4, 4), torch.ones(2, 5, 5, 2)
    for words, arguments in [
        (["input", "[3, 4, 4]"], (x[0], grid)),
        (["input", "int32"], (x.int(), grid)),
        (["input", "empty"], (x[..., :0], grid)),
        (["grid", "[2, 5, 5, 2]", "[1, 5, 5, 2]"], (x, grid[:1])),
        (["grid", "[2, 5, 5, 1]"], (x, grid[..., :1])),
        (["grid", "volume"], (x[:, :, None], grid)),
        (["grid", "meta"], (x, grid.to("meta"))),
    ]:
        with refused("grid_sample", *words):
            foveal.grid_sample(*arguments)
    with pytest.raises(ValueError, match=r"grid_sample: padding_mode.*border.*'wrap'"):
        foveal.grid_sample(x, grid, padding_mode="wrap")
    with refused("grid_sample", "interpolation_mode", 5):
        torch.ops.foveal.grid_sample(x, grid, 5, 0, False)
    with refused("grid_sample_backward", "grad", "[2, 3, 5, 5]"):
        torch.ops.foveal.grid_sample_backward(x, x, grid, 0, 0, False, [True, True])
    with refused("grid_sample_backward", "output_mask", 2, 1):
        torch.ops.foveal.grid_sample_backward(torch.ones(2, 3, 5, 5), x, grid, 0, 0, False, [True])


@each_mode
@pytest.mark.parametrize("padding", ["border", "reflection"])
@pytest.mark.parametrize("length", [2**24 + 1, 2**24 + 3, 2**25, 2**26 + 5, 2**30 + 77])
@pytest.mark.memory
def test_padding_of_an_axis_beyond_float32s_integers(mode, padding, length):
    grid = torch.tensor([-2.0, -1, 1, 1 + 2**-22, 2]).view(1, 1, 5, 1).expand(-1, -1, -1, 2)
    for corners, sizes in itertools.product([False, True], [(1, length), (length, 1)]):
        assert_near(
            [foveal.grid_sample(torch.ones(1).expand(1, 1, *sizes), grid, mode, padding, corners)],
            [torch.ones(1, 1, 1, 5)],
        )


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32])
@pytest.mark.parametrize("side", [(1, 3), (2, 2), (5, 7)])
def test_nearest_reads_a_maps_last_bytes(dtype, side):
    labels = torch.randint(256, (2, 2, *side)).to(dtype)
    grid = torch.rand(2, 8, 16, 2) * 2 - 1
    expected = functional.grid_sample(labels.float(), grid, "nearest", align_corners=False)
    assert torch.equal(foveal.grid_sample(labels, grid, "nearest"), expected.to(dtype))


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("channels", range(1, 10))
def test_interior_points_of_any_few_planes(mode, channels):
    inputs = [torch.randn(1, channels, 40, 50), torch.rand(1, 30, 40, 2) * 1.8 - 0.9]
    expected = value_and_gradients(lambda x, grid: functional.grid_sample(x, grid, mode, "zeros", False), inputs)
    assert_near(value_and_gradients(sampler(mode), inputs), expected)


@pytest.mark.cpu_only
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("channels", [2, 3])
@pytest.mark.parametrize("wrt", [[0], [1], [0, 1]], ids=["input", "grid", "both"])
def test_scattered_points_of_a_photo_that_threads_share_by_rows(layout, channels, wrt):
    inputs = [with_layout(torch.randn(1, channels, 9, 50), layout), torch.rand(1, 150, 101, 2) * 1.82 - 0.91]
    expected = value_and_gradients(lambda *x: functional.grid_sample(*x, align_corners=False), inputs, wrt)
    torch.set_num_threads(1)
    alone = value_and_gradients(sampler(), inputs, wrt)
    assert_near(alone, expected)
    torch.set_num_threads(3)
    assert all(map(torch.equal, value_and_gradients(sampler(), inputs, wrt), alone))


def windows_across_the_edge(images, rank, side):
    """As RAFT's lookup has them: on the map, across its edge and off it, and no whole number of vectors."""
    steps = torch.stack(torch.meshgrid([torch.linspace(-0.6, 0.6, side)] * rank, indexing="ij"), -1)
    return steps + (torch.rand(images, *[1] * rank, rank) * 4 - 2)


@each_rank
@each_padding
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("bad", ["nothing", "pixels", "gradients"])
def test_the_edges_spare_cells_count_for_nothing(rank, padding, mode, channels, bad):
    x = -1 - torch.rand(24, channels, *[6] * rank, dtype=torch.float32)
    grid = windows_across_the_edge(24, rank, 7 if rank == 2 else 3)
    seed = torch.randn(24, channels, *grid.shape[1:-1])
    if bad != "nothing":
        spoilt = x if bad == "pixels" else seed
        spoilt[torch.rand(spoilt.shape) < 0.05] = nan

    def passes(sample):
        image = x.clone().requires_grad_()
        result = sample(image, grid, mode, padding, False)
        return result.detach(), *torch.autograd.grad(result, image, seed)

    got, expected = passes(foveal.grid_sample), passes(functional.grid_sample)
    torch.testing.assert_close(got, expected, equal_nan=True, rtol=1e-4, atol=1e-4)
    assert not got[0][got[0] == 0].signbit().any()


@pytest.mark.cpu_only
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_points_off_the_map_stay_out_of_other_threads_rows(mode):
    grid = functional.affine_grid(torch.eye(2, 3)[None], (1, 1, 200, 256), False)
    grid[:, :, ::5, 1] *= -50  # to beyond the opposite edge
    inputs = [torch.randn(1, 2, 200, 256), grid]
    torch.set_num_threads(1)
    alone = value_and_gradients(sampler(mode), inputs)
    assert_near(alone, value_and_gradients(pytorch_sampler(2, mode, "zeros", False), inputs))
    torch.set_num_threads(4)
    assert all(map(torch.equal, value_and_gradients(sampler(mode), inputs), alone))


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("rank", [2, 3])
def test_a_densely_sampled_slice_of_interleaved_channels_is_copied_to_planes(rank, dtype):
    pixels = torch.randn(2, *(5, 35, 9)[-rank:], 10, dtype=dtype).movedim(-1, 1)
    grid = torch.rand(2, *(6, 20, 20)[-rank:], rank, dtype=dtype) * 2.4 - 1.2
    for x in (pixels[:, 3:4], pixels[:, 1:7:2], pixels[:1, :2].expand(2, *[-1] * (rank + 1))):
        with watching() as counts:
            result = foveal.grid_sample(x, grid, align_corners=False)
        assert counts["widened"] == 1
        assert_near([result], [torch.nn.functional.grid_sample(x, grid, align_corners=False)])
