"""The contract that all operators on boxes share."""

import itertools
from math import inf, nan

import pytest
import torch
import torchvision.ops

import foveal
from support import (
    MB,
    assert_near,
    random_rois,
    refused,
    saved_shapes,
    value_and_gradients,
    watching,
    with_layout,
)
from support.memory import scratch_bytes
from support.regions import REGION_ROUTES
from support.sampling import assert_rounds, photo
from support.torchscript import script

NAMES = ["roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool"]
every = pytest.mark.parametrize("name", NAMES)


def pool(name, size=2, *options, library=foveal):
    return lambda x, boxes: getattr(library, name)(x, boxes, size, *options)


def box(*values):
    return torch.tensor(values, dtype=torch.float32).view(-1, 5)


@every
def test_lists_modules_and_scripts_agree(name):
    x, rois = torch.randn(3, 8, 9, 9), random_rois(6, 1, 9, 9).float()
    rois[2:, 0] = 2
    boxes = [rois[:2, 1:], rois[:0, 1:], rois[2:, 1:]]
    class_name = next(found for found in foveal.__all__ if found.lower() == name.replace("_", ""))
    arguments = (2, 0.5, 2) if "align" in name else (2, 0.5)
    module = getattr(foveal, class_name)(*arguments)
    assert repr(module) == repr(getattr(torchvision.ops, class_name)(*arguments))
    expected = getattr(foveal, name)(x, rois, *arguments)
    for function in (module, script(module), torch.compile(module, fullgraph=True, backend="aot_eager")):
        assert torch.equal(function(x, boxes), expected)
        assert torch.equal(function(x, rois), expected)
    assert torch.equal(module(x, tuple(boxes)), expected)
    assert torch.equal(torch.fx.symbolic_trace(module)(x, rois), expected)
    assert module(x, []).shape == (0, *expected.shape[1:])


@every
@pytest.mark.kernels
def test_half_lists_keep_their_batch_index(name):
    x = torch.arange(300.0).view(-1, 1, 1, 1).expand(-1, 1, 4, 4)
    result = pool(name, 1)(x, [torch.tensor([[1, 1, 3, 3]], dtype=torch.bfloat16)] * 300)
    assert_near([result.flatten()], [torch.arange(300.0)])


@every
def test_output_size_in_any_form(name):
    x, rois = torch.randn(1, 6, 8, 8), box(0, 1, 2, 6, 7)
    for size in ([2, 3], range(2, 4), torch.Size([2, 3]), torch.tensor([2, 3]), torch.tensor([2, 3]).numpy()):
        assert torch.equal(pool(name, size)(x, rois), pool(name, (2, 3))(x, rois))


@every
def test_integer_boxes(name):
    x, rois = torch.randn(1, 4, 8, 8), torch.tensor([[0, 1, 2, 6, 7]])
    assert torch.equal(pool(name)(x, rois), pool(name)(x, rois.float()))


@every
@pytest.mark.kernels
def test_channels_last_is_kept(name):
    x = with_layout(torch.randn(2, 12, 8, 8), "channels_last")
    for result in value_and_gradients(pool(name), [x, random_rois(3, 2, 8, 8)], [0]):
        assert result.is_contiguous(memory_format=torch.channels_last)


@every
@pytest.mark.parametrize("index", [-1, 2, 3e9, nan, inf])
def test_bad_batch_index(name, index):
    with refused(name, "batch index", "row 1", "[0, 2)", f"{index:g}"):
        pool(name)(torch.ones(2, 4, 8, 8), box(0, 0, 0, 4, 4, index, 0, 0, 4, 4))


@every
def test_bad_batch_index_under_vmap(name):
    with refused(name, "batch index"):
        torch.vmap(pool(name), (0, None))(torch.ones(3, 2, 4, 8, 8), box(2, 0, 0, 4, 4))


@every
def test_bad_arguments(name):
    x, rois = torch.ones(1, 4, 8, 8), box(0, 0, 0, 4, 4)
    for words, arguments in [
        (["input", "(N, C, H, W)", "[4, 8, 8]"], (x[0], rois, 2)),
        (["input", "float32", "int64"], (x.long(), rois, 2)),
        (["input", "empty", "[0, 8]"], (x[:, :, :0], rois, 2)),
        (["boxes", "(K, 5)", "batch index", "[1, 4]"], (x, rois[:, 1:], 2)),
        (["boxes", "(K, 5)", "[5]"], (x, rois[0], 2)),
        (["boxes", "bool"], (x, rois.bool(), 2)),
        (["boxes", "device", "meta"], (x, rois.to("meta"), 2)),
        (["boxes", "1 images", "holds 2"], (x, [rois[:, 1:]] * 2, 2)),
        (["boxes[0]", "(L, 4)", "[1, 5]"], (x, [rois], 2)),
        (["output_size", "at least 1", "(2, 0)"], (x, rois, (2, 0))),
        (["output_size", "[1, 2, 3]"], (x, rois, (1, 2, 3))),
        (["spatial_scale", "nan"], (x, rois, 2, nan)),
        (["batch index", "[0, 0)"], (x[:0], rois, 2)),
    ]:
        with refused(name, *words):
            getattr(foveal, name)(*arguments)
    if "align" in name:
        with refused(name, "sampling_ratio", 1024, 1025):
            getattr(foveal, name)(x, rois, 2, 1.0, 1025)


@every
@pytest.mark.parametrize(("images", "channels", "count"), [(2, 4, 0), (0, 4, 0), (2, 0, 3)])
@pytest.mark.kernels
def test_empty_inputs(name, images, channels, count):
    inputs = [torch.randn(images, channels, 6, 6), random_rois(count, 2, 6, 6)]
    result, *gradients = value_and_gradients(pool(name), inputs)
    assert result.shape == (count, channels // 4 if name.startswith("ps_") else channels, 2, 2)
    torch.testing.assert_close(gradients, [torch.zeros_like(x) for x in inputs])


@pytest.mark.kernels
@every
@pytest.mark.parametrize("value", [nan, inf, -inf])
@pytest.mark.parametrize("channels", [4, 64])
def test_a_box_that_is_not_finite_spoils_only_itself(name, value, channels):
    x, rois = torch.randn(1, channels, 9, 9).double(), random_rois(20, 1, 9, 9)
    for corner in range(4):
        rois[corner, 1 + corner] = value
    x.requires_grad_(), rois.requires_grad_()
    result, clean = pool(name)(x, rois), pool(name)(x, rois[4:])
    assert result[:4].isnan().all()
    assert_near([result[4:]], [clean])
    for_x, for_rois = torch.autograd.grad(result, [x, rois], result.detach())
    expected = torch.autograd.grad(clean, [x, rois], clean.detach())
    assert_near([for_x, for_rois[4:]], [expected[0], expected[1][4:]])
    assert for_rois[:4, 1:].diagonal().isnan().all()


@pytest.mark.kernels
@every
@pytest.mark.parametrize("channels", [4, 64])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_a_bad_pixel_reaches_only_its_own_bins(name, channels, layout):
    x, rois = torch.randn(1, channels, 20, 20), random_rois(60, 1, 20, 20).float()
    x[:, :, 9, 11] = inf
    options = (1.0, 2) if "align" in name else (1.0,)
    expected = pool(name, 2, *options, library=torchvision.ops)(x, rois)
    assert torch.equal(pool(name, 2, *options)(with_layout(x, layout), rois).isfinite(), expected.isfinite())


@every
@pytest.mark.parametrize("far", [1e6, 1e12, 1e30, 3e38])
@pytest.mark.kernels
def test_huge_boxes_stay_finite(name, far):
    rois = box(0, 0, 0, far, far, 0, -far, -far, far, far, 0, far, far, -far, -far, 0, -far, 2, 3, 4)
    for result in value_and_gradients(pool(name), [torch.ones(1, 4, 6, 6), rois]):
        assert result.isfinite().all()


@every
@pytest.mark.parametrize("far", [1e6, 1e12, 3e38])
def test_the_work_for_a_huge_box_is_bounded_by_the_map(name, far):
    with watching() as counts:
        pool(name)(torch.ones(1, 4, 60, 60), box(0, -far / 3, -far / 3, far / 2, far / 2))
    assert 0 < counts["samples of boxes"] < 300


@every
@pytest.mark.kernels
def test_half_sums_are_kept_in_float32(name):
    x, rois = torch.ones(1, 1, 128, 128).half().requires_grad_(), box(0, 0, 0, 127, 127).half()
    assert pool(name, 1)(x, rois).item() == pytest.approx(1, abs=1e-3)
    small = box(0, 1, 1, 2, 2).repeat(5000, 1)
    assert torch.autograd.grad(pool(name, 1)(x, small).float().sum(), x)[0].float().sum() == pytest.approx(5000, abs=5)


@every
@pytest.mark.kernels
def test_an_expanded_map_is_not_materialised(name):
    x = torch.ones(1).expand(1000, 1024, 40_000, 40_000)
    result = pool(name)(x, box(999, 39_000, 39_000, 39_010, 39_010))
    assert_near([result], [torch.ones_like(result)])


@every
@pytest.mark.kernels
@pytest.mark.memory
def test_more_than_two_to_the_31_elements(name):
    x = torch.empty(2, 4, 16_400, 16_400, dtype=torch.bfloat16)  # pages that are never touched cost nothing
    x[1, :, -32:, -32:] = 3
    result = pool(name)(x, box(1, 16_380, 16_380, 16_395, 16_395))
    assert x.numel() > 2**31
    assert (result == 3).all()


@every
def test_the_input_is_not_saved_for_its_own_gradient(name):
    x = torch.randn(1, 4, 8, 8, requires_grad=True)
    shapes = saved_shapes(lambda: pool(name)(x, box(0, 1, 1, 5, 5)))
    assert (1, 5) in shapes
    assert x.shape not in shapes


@every
@pytest.mark.parametrize(("channels", "dtype"), [(4, torch.float32), (16, torch.float32), (32, torch.float16)])
@pytest.mark.kernels
@pytest.mark.memory
def test_scratch_is_at_most_one_copy_of_the_input(name, channels, dtype):
    x = torch.randn(1, channels, 600, 600).to(dtype)
    rois = torch.cat([random_rois(300, 1, 600, 600).float(), box(0, 0, 0, 600, 600)])
    assert scratch_bytes(lambda: value_and_gradients(pool(name), [x, rois])) < x.nbytes + 2 * MB


@pytest.mark.kernels
@pytest.mark.parametrize("choices", REGION_ROUTES)
@pytest.mark.parametrize("layout", ["contiguous", "channels_last", "sliced"])
def test_the_align_operators_round_uint8_once(choices, layout):
    rois = random_rois(9, 2, 14, 40).float()
    turned, cuboids = torch.cat([rois, 360 * torch.rand(9, 1)], 1), rois[:, [0, 1, 2, 1, 3, 4, 3]] / 4
    cuboids[:, 0] = rois[:, 0]
    pyramid = foveal.MultiScaleRoIAlign(["fine", "coarse"], 3, 2, canonical_scale=8)
    calls = [
        lambda x: foveal.roi_align(x, rois, (3, 11)),
        lambda x: foveal.ps_roi_align(x, rois, 2),
        lambda x: foveal.roi_align_rotated(x, turned, 3),
        lambda x: foveal.roi_align(x.unflatten(2, (2, 7)), cuboids, 2),
        lambda x: pyramid({"fine": x, "coarse": x[..., ::2, ::2]}, [rois[:, 1:], rois[:2, 1:]], [(14, 40)]),
    ]
    for channels, call in itertools.product([4, 36], calls):
        x = with_layout(photo(2, channels, 14, 40), layout)
        with watching(choices):
            assert_rounds(call(x), call(x.float()))


@pytest.mark.parametrize("channels", [1, 16])
@pytest.mark.parametrize("is_rotated", [False, True])
def test_the_mean_of_a_large_bin_does_not_drift(is_rotated, channels):
    x = torch.full((1, 700, 700, channels), 0.1).movedim(3, 1)
    if is_rotated:
        means = foveal.roi_align_rotated(x, torch.tensor([[0, 350, 350, 480, 480, 30.0]]), (1, 2))
    else:
        means = foveal.roi_align(x, torch.tensor([[0.0, 10, 10, 690, 690]]), 1)
    assert_near([means], [torch.full_like(means, 0.1)], 2e-5)


@pytest.mark.parametrize("name", ["roi_align", "roi_pool", "roi_align_rotated"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_many_boxes_on_a_small_map_are_pooled_as_a_few_are(name, dtype):
    x, rois = torch.randn(1, 128, 15, 20).to(dtype), random_rois(90, 1, 15, 20).float()
    if name == "roi_align_rotated":
        rois = torch.cat([rois.abs(), torch.randn(90, 1)], 1)
    rois = rois.double() if dtype == torch.float64 else rois
    few_at_a_time = torch.cat([pool(name, 7)(x, some) for some in rois.split(30)])
    torch.testing.assert_close(pool(name, 7)(x, rois), few_at_a_time)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_large_averaged_bins_of_few_channels(channels, dtype):
    x = (torch.rand(2, 4 * channels, 60, 75) + 1).to(dtype)
    boxes = box(0, 3, 5, 20, 17, 1, -9, -9, 90, 70, 1, 30, 2, 63, 50, 0, 80, 10, 120, 50, 0, 5, 70, 60, 99)
    x[0, :, :, 21] = nan  # just beside the first box
    expected = torchvision.ops.ps_roi_pool(x.double(), boxes.double(), 2)
    assert expected.isfinite().all()
    assert_near([foveal.ps_roi_pool(x, boxes, 2)], [expected])


@every
@pytest.mark.parametrize("slabs", [False, True])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=["planes", "pixels"])
def test_the_gradient_is_zero_around_a_few_boxes(name, slabs, memory_format):
    x = torch.randn(2, 20, 90, 70).contiguous(memory_format=memory_format)
    boxes = box(0, 3, 5, 20, 17, 0, 50, 60, 69, 89)
    expected = value_and_gradients(lambda x: pool(name, library=torchvision.ops)(x, boxes), [x])
    for _ in range(2):  # the second call is likely to get the first one's memory
        with watching({"direct": False, "slabs": slabs}):
            results = value_and_gradients(lambda x: pool(name)(x, boxes), [x])
        assert_near(results, expected)
        results.pop().fill_(nan)
