import pytest
import torch

import foveal
from support import value_and_gradients, with_layout
from support.adapters import assert_left, assert_served

kornia = pytest.importorskip("kornia")
geometry = kornia.geometry


def images_and_matrices(dtype=torch.float64):
    change = torch.randn(2, 3, 3, dtype=dtype) * torch.tensor([[0.2, 0.2, 3], [0.2, 0.2, 3], [3e-3, 3e-3, 0]])
    return torch.rand(2, 3, 17, 23, dtype=dtype), torch.eye(3) + change


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection", "fill"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("rows", [2, 3])
def test_warps(rows, mode, padding, align_corners):
    (images, matrices), warp = images_and_matrices(), geometry.warp_affine if rows == 2 else geometry.warp_perspective
    options = (15, 26), mode, padding, align_corners, torch.tensor([0.1, 2, -1], dtype=torch.float64)

    def work():
        return value_and_gradients(lambda *x: warp(*x, *options), [images, matrices[:, :rows]])

    if mode == "nearest":
        assert_left("warp", "nearest", work)
    elif padding == "reflection" and align_corners:
        assert_left("warp", "reflection", work)
    else:
        assert_served("warp", work, 1e-9)


def test_callers_within_kornia_and_strides():
    images = with_layout(images_and_matrices(torch.float32)[0], "channels_last")
    augment = kornia.augmentation.RandomPerspective(p=1)
    for work in (lambda: geometry.rotate(images, torch.tensor([20.0, -7])), lambda: augment(images)):
        (actual,), (expected,) = assert_served("warp", work, 1e-4)
        assert actual.stride() == expected.stride()


def test_one_matrix_for_all_and_any_multiple_of_a_perspective():
    images, matrices = images_and_matrices(torch.float32)
    assert_served("warp", lambda: geometry.warp_affine(images, matrices[:1, :2], (9, 9)), 1e-4)
    assert_served("warp", lambda: geometry.warp_perspective(images, matrices * -1e25, (9, 9)), 1e-4)


@pytest.mark.parametrize("padding", ["zeros", "border"])
def test_volumes(padding):
    inputs = torch.rand(2, 2, 5, 6, 7).double(), torch.eye(3, 4) + 0.2 * torch.randn(2, 3, 4).double()

    def warp(*tensors):
        return geometry.warp_affine3d(*tensors, (4, 7, 6), padding_mode=padding)

    assert_served("warp", lambda: value_and_gradients(warp, inputs), 1e-9)


@pytest.mark.parametrize("is_normalized", [False, True])
@pytest.mark.parametrize("align_corners", [None, True])
def test_remap(align_corners, is_normalized):
    inputs = images_and_matrices()[0], *(torch.rand(2, 1, 60, 70).double() * (1 if is_normalized else 25))

    def remap(*tensors):
        return geometry.remap(*tensors, align_corners=align_corners, normalized_coordinates=is_normalized)

    assert_served("grid_sample", lambda: value_and_gradients(remap, inputs))


def test_what_is_left_to_kornia():
    images, matrices = images_and_matrices(torch.float32)

    def warp(image, matrix, *options):
        return geometry.warp_affine(image, matrix, (17, 23), *options)

    for rows in ([[1.0, 0, 0], [0, 1, 0]], [[0.9, 0, 0], [0, 1.07, 0.3]], [[0.6, -0.8, 0], [0.8, 0.6, 0]]):
        inputs = images.double(), torch.tensor([rows], dtype=torch.float64)
        assert_left("warp", "whole pixels", lambda inputs=inputs: value_and_gradients(warp, inputs)[0])
    assert_left("warp", "not finite", lambda: warp(images, 0 * matrices[:, :2], "bilinear", "border"))
    assert_left("warp", "one pixel", lambda: warp(images[:, :, :1], matrices[:, :2]))
    assert_left("warp", "fill", lambda: warp(images, matrices[:, :2], "bilinear", "fill", True, torch.rand(2, 3, 1, 1)))
    with foveal.accelerate(), pytest.raises(ValueError, match="Bx2x3"):
        warp(images, matrices)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_16_bit_picture_is_served(dtype):
    images, matrices = images_and_matrices(torch.float32)
    assert_served("warp", lambda: geometry.warp_perspective(images.to(dtype), matrices.to(dtype), (9, 9)))
    assert_served("warp", lambda: geometry.warp_affine(images.to(dtype), matrices[:, :2].to(dtype), (9, 9)))


def test_the_fill_has_its_derivative_under_torch_func():
    images, matrices = images_and_matrices()

    def filled(fill):
        return geometry.warp_affine(images, matrices[:, :2], (20, 20), "bilinear", "fill", True, fill)

    fill = torch.ones(3).double()
    assert_left("warp", "fill", lambda: (torch.func.jvp(filled, (fill,), (fill,)), torch.func.jacrev(filled)(fill)))
