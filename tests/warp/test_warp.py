import itertools
from math import inf, nan

import cv2
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import foveal
from foveal import _plain
from support import MB, assert_near, refused, value_and_gradients, watching, with_layout
from support.memory import scratch_bytes
from support.sampling import assert_rounds, each_mode, each_padding, near_identity, photo, turn
from support.torchscript import script

pytestmark = pytest.mark.kernels
each_kind = pytest.mark.parametrize(("rank", "rows"), [(2, 2), (2, 3), (3, 3)], ids=["affine", "perspective", "volume"])
WHOLE_TYPES = [torch.bool, torch.int8, torch.int16, torch.int32, torch.int64]
WHOLE_TYPES += [torch.uint8, torch.uint16, torch.uint32, torch.uint64]


def warper(*options, library=foveal):
    return lambda x, matrix: library.warp(x, matrix, *options)


@each_kind
@each_mode
@each_padding
def test_same_as_the_definition(rank, rows, mode, padding):
    for channels, is_shared in [(2, False), (19, True)]:
        x, matrix = torch.randn(2, channels, *(4, 9, 17)[-rank:]).double(), near_identity(2, rank, rows)
        inputs = [x, matrix[0] if is_shared else matrix]
        options = (3, 10, 29)[-rank:], mode, padding, torch.randn(channels).tolist()
        expected = value_and_gradients(warper(*options, library=_plain), inputs)
        for layout in ("contiguous", "channels_last"):
            actual = value_and_gradients(warper(*options), [with_layout(x, layout), inputs[1]])
            assert_near(actual, expected, 1e-9)


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("tilt", [0, 1e-3])
@each_padding
def test_within_one_level_of_opencv(mode, tilt, padding):
    borders = {
        "zeros": cv2.BORDER_CONSTANT,
        "border": cv2.BORDER_REPLICATE,
        "reflection": cv2.BORDER_REFLECT,
        "circular": cv2.BORDER_WRAP,
    }
    flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_LINEAR if mode == "bilinear" else cv2.INTER_NEAREST)
    for channels, degrees in [(1, 12), (3, -80), (4, 171)]:
        pixels, fill = photo(60, 70, channels), [9, 200, 77, 255][:channels]
        matrix = torch.cat([turn(degrees, 1.3, (31.3, 22.1)), torch.tensor([[tilt, -tilt / 2, 1]])])[: 3 if tilt else 2]
        by_opencv = cv2.warpPerspective if tilt else cv2.warpAffine
        expected = by_opencv(pixels.numpy(), matrix.numpy(), (90, 50), None, flags, borders[padding], fill)
        actual = foveal.warp(pixels.permute(2, 0, 1)[None], matrix, (50, 90), mode, padding, fill)
        errors = (actual[0].permute(1, 2, 0).int() - torch.from_numpy(expected).view(50, 90, channels)).abs()
        # In nearest mode, a point that lies almost between two pixels may take either.
        assert errors.max() <= 1 if mode == "bilinear" else (errors > 0).float().mean() < 0.002


@each_kind
@each_mode
@each_padding
def test_uint8_is_rounded_once(rank, rows, mode, padding):
    for channels, layout in itertools.product([1, 2, 3, 4, 6], ["contiguous", "channels_last"]):
        x, matrix = with_layout(photo(2, channels, *(3, 12, 40)[-rank:]), layout), near_identity(2, rank, rows).float()
        call = warper((2, 13, 45)[-rank:], mode, padding, list(range(250, 250 - 40 * channels, -40)))
        assert_rounds(call(x, matrix), call(x.float(), matrix))
        assert call(x, matrix).stride() == call(x.float(), matrix).stride()


@pytest.mark.cpu_only
@pytest.mark.parametrize("interleaves", [False, True])
@pytest.mark.parametrize("gathers", [False, True])
def test_uint8_takes_its_own_kernel_and_reads_nothing_beyond_the_picture(interleaves, gathers):
    for channels, layout, size in itertools.product([1, 2, 3, 4], ["contiguous", "channels_last"], [(2, 2), (5, 33)]):
        x = with_layout(photo(2, channels, *size), layout)
        with watching({"interleaved bytes": interleaves, "hardware gather": gathers}) as counts:
            assert torch.equal(foveal.warp(x, torch.eye(2, 3), size), x)
        assert "bytes" in counts


@pytest.mark.parametrize("dtype", WHOLE_TYPES, ids=str)
@pytest.mark.parametrize("layout", ["contiguous", "channels_last", "sliced"])
def test_labels_are_copied_exactly(dtype, layout):
    for channels in (1, 3, 7):
        bits = torch.randint(
            2 if dtype == torch.bool else 256, (2, channels, 9, 21 * dtype.itemsize), dtype=torch.uint8
        )
        labels, mirror = bits.view(dtype), torch.tensor([[-1, 0, 20], [0, 1, -2]])
        result = foveal.warp(with_layout(labels, layout), mirror, (11, 21), "nearest", fill=1)
        assert result.dtype == dtype
        assert result[:, :, 2:].tolist() == labels.numpy()[..., ::-1].tolist()
        assert (result[:, :, :2].numpy() == 1).all()


@each_kind
@each_mode
@pytest.mark.repeatable
def test_derivatives_with_a_fill(rank, rows, mode):
    inputs = [torch.randn(2, 2, *(3, 4, 5)[-rank:]).double(), near_identity(2, rank, rows)]
    inputs[1][:, rank:, :rank] *= 10
    call, point = warper((2, 5, 6)[-rank:], mode, "zeros", [1.5, -2]), [x.requires_grad_() for x in inputs]
    assert gradcheck(call, point, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(call, point, check_fwd_over_rev=True, fast_mode=True)


def test_derivatives_of_a_perspective_to_the_fourth_order():
    matrix = torch.tensor([[1, 0, 2.5], [0, 1, 1.5], [0, 0, 1]], dtype=torch.float64, requires_grad=True)
    value = foveal.warp(torch.arange(8.0).double().expand(1, 1, 8, 8), matrix, 1).sum()  # 2.5 / matrix[2, 2]
    for expected in (-2.5, 5, -15, 60):
        value = torch.autograd.grad(value, matrix, create_graph=True)[0][2, 2]
        assert value.item() == pytest.approx(expected)


@each_padding
def test_a_horizon_harms_no_other_pixel(padding):
    x, matrix = torch.randn(1, 2, 6, 20), torch.tensor([[1.0, 0, 0], [0, 1, -2], [0, -0.5, 1]])  # at the third row
    result, *gradients = value_and_gradients(warper((5, 20), "bilinear", padding, 7), [x, matrix])
    assert all(tensor.isfinite().all() for tensor in (result, *gradients))
    assert padding != "zeros" or (result[:, :, 2] == 7).all()
    expected = _plain.warp(x, matrix, (5, 20), "bilinear", padding, 7)
    assert_near([result[:, :, [0, 1, 3, 4]]], [expected[:, :, [0, 1, 3, 4]]])


def test_a_singular_matrix_reads_a_line():
    x = torch.randn(1, 1, 4, 9)
    assert torch.equal(foveal.warp(x, torch.tensor([[1.0, 0, 0], [0, 0, 2]]), (3, 9)), x[:, :, [2, 2, 2]])
    assert (foveal.warp(x, torch.zeros(3, 3), (3, 9), fill=5) == 5).all()


@each_mode
def test_a_nan_matrix_spoils_only_its_own_image(mode):
    x, matrix = torch.randn(2, 3, 6, 7), near_identity(2, 2).float()
    matrix[0, 0, 1] = nan
    result, for_x, for_matrix = value_and_gradients(warper((5, 9), mode, "zeros", 2), [x, matrix])
    assert result[0].isnan().all()
    assert (for_x[0] == 0).all()
    assert for_matrix[0].isnan().all()
    assert all(tensor[1].isfinite().all() for tensor in (result, for_x, for_matrix))
    assert (foveal.warp(photo(2, 3, 6, 7), matrix, (5, 9), mode, fill=2)[0] == 0).all()


@pytest.mark.parametrize("fill", [nan, inf])
@each_mode
def test_a_fill_that_is_not_finite_marks_only_what_lies_outside(fill, mode):
    x = torch.randn(1, 2, 4, 20)
    result = foveal.warp(x, torch.tensor([[1.0, 0, 3], [0, 1, 0]]), (4, 20), mode, fill=fill)
    assert_near([result[..., :17]], [x[..., 3:]])
    assert not result[..., 17:].isfinite().any()


def test_a_fill_may_be_any_sequence():
    x, far = torch.ones(1, 2, 3, 3), torch.tensor([[1.0, 0, 9], [0, 1, 0]])
    for fill in ([2, 3.0], (2, 3), torch.tensor([2, 3]), torch.tensor([2.0, 3]).numpy()):
        assert foveal.warp(x, far, 1, fill=fill).flatten().tolist() == [2, 3]
    assert foveal.warp(x.byte(), far, 1, fill=[-5, 300]).flatten().tolist() == [0, 255]


def test_a_fill_of_integers_or_floats_scripts():
    def filled(x, far):
        return foveal.warp(x, far, (1, 1), fill=[2, 3]), foveal.warp(x, far, (1, 1), fill=[2.0, 3.0])

    results = script(filled)(torch.ones(1, 2, 3, 3), torch.tensor([[1.0, 0, 9], [0, 1, 0]]))
    assert torch.cat(results).flatten().tolist() == [2, 3, 2, 3]


@pytest.mark.cpu_only
@each_kind
def test_a_large_warp_on_any_threads(rank, rows):
    size = (300, 400) if rank == 2 else (30, 40, 50)
    inputs, results = [torch.randn(1, 3, *size), near_identity(1, rank, rows).float()], []
    for threads in (1, 5):
        torch.set_num_threads(threads)
        results.append(value_and_gradients(warper(size), inputs))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.memory
def test_no_grid_is_built():
    x, matrix, size = torch.randn(1, 1, 50, 50), near_identity(1, 2, 3).float(), (1500, 1500)
    grad = foveal.warp(x, matrix, size)
    assert scratch_bytes(lambda: foveal.warp(x, matrix, size)) < 2 * MB
    assert scratch_bytes(lambda: torch.ops.foveal.warp_backward(grad, x, matrix, 0, 0, [True, True])) < 2 * MB


@pytest.mark.memory
def test_more_than_two_to_the_31_pixels():
    x = torch.empty(1, 1, 47_000, 47_000, dtype=torch.uint8)  # pages that are never touched cost nothing
    x[..., -9:, -9:] = 3
    for mode in ("bilinear", "nearest"):
        assert (foveal.warp(x, torch.tensor([[1.0, 0, 46_995], [0, 1, 46_995]]), 3, mode) == 3).all()


@pytest.mark.parametrize(("images", "channels"), [(0, 2), (2, 0)])
def test_empty_inputs(images, channels):
    inputs = [torch.randn(images, channels, 4, 4), torch.eye(2, 3)]
    result, *gradients = value_and_gradients(warper((3, 5)), inputs)
    assert result.shape == (images, channels, 3, 5)
    torch.testing.assert_close(gradients, [torch.zeros_like(x) for x in inputs])


def test_bad_arguments():
    x, matrix = torch.ones(2, 3, 4, 4), torch.eye(2, 3)
    for words, arguments in [
        (["matrix", "(N, 2, 3)", "[3, 4]"], (x, torch.eye(3, 4), 4)),
        (["matrix", "volume", "[2, 3]"], (x[:, :, None], matrix, 4)),
        (["matrix", "[2, 2, 3]", "[5, 2, 3]"], (x, matrix.expand(5, 2, 3), 4)),
        (["size", "[1, 2, 3, 4]"], (x, matrix, (1, 2, 3, 4))),
        (["matrix", "volume", "[2, 3]"], (x, matrix, (1, 2, 3))),
        (["size", "[0, 4]"], (x, matrix, (0, 4))),
        (["input", "nearest", "int64"], (x.long(), matrix, 4)),
        (["fill", "3 channels", "holds 2"], (x, matrix, 4, "bilinear", "zeros", [1, 2])),
        (["fill must be a number or a list of numbers, but is None"], (x, matrix, 4, "bilinear", "zeros", None)),
        (["fill", "NaN"], (x.byte(), matrix, 4, "bilinear", "zeros", nan)),
    ]:
        with refused("warp", *words):
            foveal.warp(*arguments)
    with pytest.raises(ValueError, match=r"warp: mode.*'area'"):
        foveal.warp(x, matrix, 4, "area")


@pytest.mark.parametrize("name", ["bool", "int8", "uint32", "complex64", "float8_e4m3fn", "bits8"])
def test_errors_name_a_type_as_python_does(name):
    picture = torch.zeros(1, 1, 2, 8, dtype=torch.uint8).view(getattr(torch, name))
    with refused("warp", "input", f"but is {name}"):
        foveal.warp(picture, torch.eye(2, 3), 2)


@pytest.mark.parametrize(
    ("scale", "dtype"),
    [(1e-30, torch.float32), (-1e-20, torch.float32), (3e37, torch.float32), (1e-200, torch.float64)],
)
def test_a_perspective_does_not_depend_on_its_matrixs_scale(scale, dtype):
    x, move = torch.rand(2, 2, 8, 9), 0.01 * torch.randn(2, 3, 3, dtype=dtype)
    matrix = torch.eye(3, dtype=dtype) + torch.rand(2, 3, 3, dtype=dtype) * torch.tensor([[0.2], [0.2], [0.01]])

    def outcomes(factor):
        def call(x, matrix):
            return foveal.warp(x, matrix * factor, (7, 8))

        value, tangent = torch.func.jvp(call, (x, matrix), (x, move))
        return value, tangent, *value_and_gradients(call, [x, matrix], None if dtype == torch.float32 else [0])

    assert_near(outcomes(scale), outcomes(1), 1e-3)


@pytest.mark.parametrize("part", [..., (..., slice(3, 30), slice(5, None, 2)), (slice(None), slice(3))], ids=str)
def test_a_decoded_photo_stays_interleaved(part):
    x = torch.randint(256, (40, 50, 4), dtype=torch.uint8).permute(2, 0, 1)[None][part]
    results = (
        foveal.warp(x, torch.eye(2, 3), (20, 30)),
        foveal.flow_warp(x, torch.zeros(1, 2, 20, 30)),
        foveal.grid_sample(x, torch.zeros(1, 20, 30, 2)),
        foveal.roi_align(x, [torch.tensor([[0.0, 0, 9, 9]])], 4),
    )
    assert [result.stride(1) for result in results] == [1] * 4


def test_a_fill_with_a_tangent_is_refused():
    with pytest.raises(ValueError, match="fill must be a constant"):
        torch.func.jvp(
            lambda fill: foveal.warp(torch.ones(1, 1, 2, 2), torch.eye(2, 3), 2, fill=fill), *[(torch.ones(1),)] * 2
        )


def test_one_picture_with_an_array_or_a_list():
    picture, matrix = torch.rand(9, 7, 3).movedim(2, 0), turn(20, 1.1, (1, 0.5))
    expected = foveal.warp(picture[None], matrix, (5, 6))[0]
    for given in (matrix, matrix.numpy(), matrix.double().flip(0).numpy()[::-1], matrix.tolist()):
        warped = foveal.warp(picture, given, (5, 6))
        assert torch.equal(warped, expected)
        assert warped.stride(0) == 1
    with refused("warp", "size must be"):
        foveal.warp(picture, matrix.numpy(), (0, 6))
