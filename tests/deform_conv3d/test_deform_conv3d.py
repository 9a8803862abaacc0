import pytest
import torch

import foveal
from foveal import _plain
from support import assert_near, refused, value_and_gradients, with_layout
from support.torchscript import reloaded, script

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(("groups", "offset_groups"), [(1, 1), (2, 4), (8, 1)])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_same_as_the_definition(groups, offset_groups, layout):
    x, weight, options = (
        torch.randn(2, 16, 5, 6, 7),
        torch.randn(8, 16 // groups, 2, 3, 2),
        ((1, 2, 1), (1, 0, 2), (2, 1, 1)),
    )
    sizes = torch.conv3d(x, weight, None, *options, groups).shape[2:]
    planes = [torch.randn(2, offset_groups * count, *sizes) for count in (36, 12)]
    inputs = [with_layout(x.double(), layout) for x in (x, planes[0], weight, torch.randn(8), planes[1])]
    actual, expected = (
        value_and_gradients(lambda *x, f=f: f(*x[:4], *options, x[4]), inputs)
        for f in (foveal.deform_conv3d, _plain.deform_conv3d)
    )
    assert_near(actual, expected)
    assert actual[0].movedim(1, -1).is_contiguous() == (layout == "channels_last")


@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
@pytest.mark.parametrize("padding", ["same", "valid", 1])
@pytest.mark.parametrize("rank", [2, 3])
def test_without_offsets_the_modules_are_pytorchs(padding, rank):
    options = 4, 6, (2, 3, 4)[-rank:], 1, padding, (3, 2, 1)[-rank:], 2
    ours = (foveal.DeformConv2d if rank == 2 else foveal.DeformConv3d)(*options)
    theirs = (torch.nn.Conv2d if rank == 2 else torch.nn.Conv3d)(*options)
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(2, 4, *[7] * rank)
    offset = torch.zeros(2, rank * ours.weight[0, 0].numel(), *theirs(x).shape[2:])
    for module in (ours, reloaded(script(ours))):
        assert_near(value_and_gradients(module, [x, offset], [0]), value_and_gradients(theirs, [x]))


def test_offsets_start_with_the_depth():
    x, offset = torch.randn(1, 1, 3, 3, 3), torch.tensor([2.0, 1, 0]).view(1, 3, 1, 1, 1)
    assert foveal.deform_conv3d(x, offset, torch.ones(1, 1, 1, 1, 1), stride=3) == x[0, 0, 2, 1, 0]


def test_bad_arguments():
    x, offset, weight = torch.ones(1, 2, 3, 3, 3), torch.ones(1, 24, 2, 2, 2), torch.ones(1, 2, 2, 2, 2)
    for words, arguments in [
        (["input", "(N, C, D, H, W)"], (x[0], offset, weight)),
        (["offset", "[1, 24, 2, 2, 2]", "[1, 16, 2, 2, 2]"], (x, offset[:, :16], weight)),
        (["stride", "three", "[1, 2]"], (x, offset, weight, None, (1, 2))),
        (["stride", "same", 2], (x, offset, weight, None, 2, "same")),
    ]:
        with refused("deform_conv3d", *words):
            foveal.deform_conv3d(*arguments)
    with pytest.raises(ValueError, match=r"deform_conv3d: padding.*'full'"):
        foveal.deform_conv3d(x, offset, weight, padding="full")
    with pytest.raises(ValueError, match=r"DeformConv3d: stride.*same"):
        foveal.DeformConv3d(1, 1, 3, 2, "same")
