import pytest
import torch
import torchvision.ops

import foveal
from support import MB, assert_near, refused, value_and_gradients
from support.memory import scratch_bytes

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("depth", [3, 16, 32])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 2)])
def test_same_as_a_depthwise_convolution_of_ones(depth, stride, dilation):
    def convolved(x, offset, mask):
        def as_planes(steps):  # which count y slowest
            return steps.unflatten(4, (2, 3)).transpose(4, 5).flatten(3).movedim(3, 1)

        ones, options = x.new_ones(2 * depth, 1, 3, 2), (None, stride, 1, dilation, as_planes(mask))
        return torchvision.ops.deform_conv2d(x.movedim(3, 1), as_planes(offset.flip(5)), ones, *options).movedim(1, 3)

    steps = (2, 7, 12, 2, 6) if stride == 1 else (2, 3, 6, 2, 6)
    inputs = [
        torch.randn(2, 7, 11, 2 * depth).double(),
        2 * torch.randn(*steps, 2).double(),
        torch.randn(steps).double(),
    ]
    actual = value_and_gradients(lambda *x: foveal.deform_aggregate(*x, (3, 2), stride, 1, dilation), inputs)
    assert_near(actual, value_and_gradients(convolved, inputs))


def test_offset_scale_stretches_the_window():
    x, mask = torch.randn(1, 9, 9, 4), torch.randn(1, 9, 9, 1, 9)
    offset = torch.randn(1, 9, 9, 1, 9, 2)
    stretched = foveal.deform_aggregate(x, offset, mask, 3, padding=1, offset_scale=2)
    assert_near([stretched], [foveal.deform_aggregate(x, 2 * offset, mask, 3, padding=2, dilation=2)])


def views_of(both):
    """DCNv4's one tensor holds, for each group, 18 offsets and 9 weights, and then some padding."""
    groups = both[..., :108].unflatten(3, (4, 27))
    return groups[..., :18].unflatten(4, (9, 2)), groups[..., 18:]


def test_offset_and_mask_may_be_views_of_one_tensor():
    inputs = [torch.randn(2, 5, 6, 32), torch.randn(2, 5, 6, 112)]
    actual, expected = (
        value_and_gradients(
            lambda x, both, f=f: foveal.deform_aggregate(x, *map(f, views_of(both)), 3, padding=1), inputs
        )
        for f in (lambda view: view, torch.Tensor.contiguous)
    )
    assert_near(actual, expected)


@pytest.mark.memory
def test_those_views_are_not_copied():
    x, both = torch.randn(1, 200, 200, 4), torch.randn(1, 200, 200, 112)
    assert scratch_bytes(lambda: foveal.deform_aggregate(x, *views_of(both), 3, padding=1)) < 2 * MB


def test_bad_arguments():
    x, offset, mask = torch.ones(1, 5, 5, 8), torch.ones(1, 3, 3, 2, 9, 2), torch.ones(1, 3, 3, 2, 9)
    for words, arguments in [
        (["offset", "[1, 5, 5, 2, 9, 2]", "[1, 3, 3, 2, 9, 2]"], (x, offset, mask, 3, 1, 1)),
        (["mask", "[1, 3, 3, 2, 9]", "[1, 3, 3, 2, 8]"], (x, offset, mask[..., :8], 3)),
        (["channels", "2 groups", 7], (x[..., :7], offset, mask, 3)),
        (["kernel_size", 0], (x, offset, mask, 0)),
        (["stride", 0], (x, offset, mask, 3, 0)),
        (["offset_scale", "inf"], (x, offset, mask, 3, 1, 0, 1, float("inf"))),
    ]:
        with refused("deform_aggregate", *words):
            foveal.deform_aggregate(*arguments)
