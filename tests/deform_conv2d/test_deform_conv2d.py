import itertools
import random
from math import inf, nan

import pytest
import torch
import torchvision.ops

import foveal
from support import MB, assert_near, refused, saved_shapes, value_and_gradients, with_layout
from support.memory import scratch_bytes
from support.torchscript import reloaded, script

pytestmark = pytest.mark.kernels


def convolution(library=foveal, **options):
    return lambda x, offset, weight, bias=None, mask=None: library.deform_conv2d(
        x, offset, weight, bias, mask=mask, **options
    )


def layer(images=2, channels=6, filters=4, side=7, dtype=torch.float64):
    """The five tensors of a 3 x 3 convolution without padding."""
    shapes = [(images, channels, side, side), (images, 18, side - 2, side - 2), (filters, channels, 3, 3), (filters,)]
    return [torch.randn(shape, dtype=dtype) for shape in [*shapes, (images, 9, side - 2, side - 2)]]


@pytest.mark.parametrize("seed", range(50))
def test_same_as_torchvision(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    channels, groups, offset_groups = draw.choice(
        [(1, 1, 1), (6, 2, 3), (6, 3, 2), (20, 20, 4), (48, 1, 1), (64, 2, 8), (35, 5, 1)]
    )
    kernel, stride, dilation = ((draw.randint(1, 3), draw.randint(1, 3)) for _ in range(3))
    options = {"stride": stride, "dilation": dilation, "padding": (draw.randint(0, 3), draw.randint(0, 3))}
    x = torch.randn(draw.randint(1, 3), channels, draw.randint(7, 20), draw.randint(7, 20))
    weight = torch.randn(groups * draw.choice([1, 2, 9, 32]), channels // groups, *kernel)
    size = torch.conv2d(x, weight, groups=groups, **options).shape[2:]
    offset = 3 * torch.randn(len(x), offset_groups * 2 * kernel[0] * kernel[1], *size)
    inputs = [
        x,
        offset.round() if seed % 4 == 0 else offset,
        weight,
        torch.randn(len(weight)),
        torch.rand_like(offset[:, ::2]),
    ]
    dtype, layout = draw.choice([torch.float32, torch.float64]), draw.choice(["contiguous", "channels_last"])
    inputs = [with_layout(tensor.to(dtype), layout) for tensor in inputs[: draw.randint(3, 5)]]
    torch.set_num_threads(draw.choice([1, 2, 5]))
    expected = value_and_gradients(convolution(torchvision.ops, **options), inputs)
    assert_near(value_and_gradients(convolution(**options), inputs), expected)


@pytest.mark.cpu_only
def test_zero_offsets_give_conv2d():
    x, offset, weight, bias, _ = layer(images=5, channels=40, filters=24, side=100, dtype=torch.float32)
    ours = value_and_gradients(lambda x, w, b: foveal.deform_conv2d(x, 0 * offset, w, b), [x, weight, bias])
    assert_near(ours, value_and_gradients(torch.conv2d, [x, weight, bias]))


@pytest.mark.parametrize("options", [{}, {"stride": 2, "padding": (1, 2), "dilation": 2, "groups": 2, "bias": False}])
def test_module_is_that_of_torchvision(options):
    torch.manual_seed(1)
    theirs = torchvision.ops.DeformConv2d(6, 4, 3, **options)
    torch.manual_seed(1)
    ours = foveal.DeformConv2d(6, 4, 3, **options)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert repr(ours) == repr(theirs)
    inputs = torch.randn(1, 6, 7, 7), torch.randn(1, 18, *((3, 4) if options else (5, 5)))
    assert_near([ours(*inputs), reloaded(script(ours))(*inputs)], [theirs(*inputs)] * 2)
    assert_near([torch.fx.symbolic_trace(ours, {"mask": None})(*inputs, None)], [theirs(*inputs)])


def test_backward_returns_only_what_the_mask_asks_for():
    inputs = x, offset, weight, _, mask = layer()
    grad = torch.randn(2, 4, 5, 5).double()
    expected = torch.autograd.grad(
        convolution()(*[t.requires_grad_() for t in inputs]), [inputs[i] for i in (0, 2, 1, 4, 3)], grad
    )
    for wanted in itertools.product([False, True], repeat=5):
        results = torch.ops.foveal.deform_conv2d_backward(
            grad, x, weight, offset, mask, 1, 1, 0, 0, 1, 1, 1, 1, True, wanted
        )
        torch.testing.assert_close(results, [e if flag else None for e, flag in zip(expected, wanted, strict=True)])


@pytest.mark.repeatable
def test_the_backward_operator_is_differentiable_with_its_bias():
    x, offset, weight, _, _ = layer(1, 2, 2, 4)

    def backward(*tensors):
        results = torch.ops.foveal.deform_conv2d_backward(*tensors, None, 1, 1, 0, 0, 1, 1, 1, 1, False, [True] * 5)
        return tuple(result for result in results if result is not None)

    inputs = [t.requires_grad_() for t in (torch.randn(1, 2, 2, 2).double(), x, weight, offset)]
    assert torch.autograd.gradcheck(backward, inputs, check_forward_ad=True)


def test_an_unused_mask_is_ignored():
    x, offset, weight, bias, _ = layer()
    unused = torch.zeros(2, 1, requires_grad=True)
    result = torch.ops.foveal.deform_conv2d(
        x.requires_grad_(), weight, offset, unused, bias, 1, 1, 0, 0, 1, 1, 1, 1, False
    )
    assert torch.autograd.grad(result.sum(), [x, unused], allow_unused=True)[1] is None
    assert torch.equal(result, foveal.deform_conv2d(x, offset, weight, bias))


def test_saves_only_what_is_needed():
    x, offset, weight, bias, _ = layer()
    assert saved_shapes(lambda: foveal.deform_conv2d(x, offset, weight, bias.requires_grad_())) == []
    assert saved_shapes(lambda: foveal.deform_conv2d(x.requires_grad_(), offset, weight, bias)) == [
        weight.shape,
        offset.shape,
    ]


@pytest.mark.parametrize(("value", "first"), [(nan, nan), (inf, 8), (-1e30, 8)])
def test_offsets_that_are_not_finite(value, first):
    x, offset = torch.ones(1, 1, 4, 4, requires_grad=True), torch.zeros(1, 18, 2, 2)
    offset[0, 1, 0, 0] = value
    result = foveal.deform_conv2d(x, offset.requires_grad_(), torch.ones(1, 1, 3, 3))
    assert result.flatten().tolist() == pytest.approx([first, 9, 9, 9], nan_ok=True)
    result.sum().backward()
    assert x.grad.sum() == 35
    assert offset.grad.isnan().sum() == (2 if first != first else 0)


def test_a_bad_pixel_stays_in_its_group_and_its_taps():
    x, offset, _, _, _ = layer()
    x[0, 2, 0, 0] = inf
    inputs = x, offset, torch.rand(6, 1, 3, 3).double()
    assert torch.equal(convolution()(*inputs).isfinite(), convolution(torchvision.ops)(*inputs).isfinite())


@pytest.mark.parametrize("sizes", [(0, 6, 4), (2, 0, 4), (2, 6, 0)])
def test_empty_inputs(sizes):
    inputs = layer(*sizes)
    result, *gradients = value_and_gradients(convolution(), inputs)
    assert torch.equal(result, inputs[3].view(-1, 1, 1).expand(sizes[0], -1, 5, 5))
    assert [gradient.shape for gradient in gradients] == [x.shape for x in inputs]
    assert not any(gradients[i].any() for i in (0, 1, 2, 4))


def test_channels_last_is_kept():
    for result in value_and_gradients(convolution(), [with_layout(x, "channels_last") for x in layer()], [0]):
        assert result.is_contiguous(memory_format=torch.channels_last)


def test_autocast_accepts_float32_parameters():
    x, *rest = layer(dtype=torch.float32)
    with torch.autocast("cpu"):
        actual = value_and_gradients(convolution(), [x.bfloat16(), *rest])
    assert actual[0].dtype == torch.bfloat16
    assert_near(actual, value_and_gradients(convolution(), [x.bfloat16().float(), *rest]))


@pytest.mark.parametrize(("images", "side"), [(1, 400), (64, 50)])
@pytest.mark.memory
def test_scratch_is_bounded_at_any_batch_size(images, side):
    torch.set_num_threads(2)
    x, offset, weight, _, mask = layer(images, 64, 8, side, torch.float32)
    grad, options = foveal.deform_conv2d(x, offset, weight), (1, 1, 0, 0, 1, 1, 1, 1, True, [True] * 5)
    assert scratch_bytes(lambda: foveal.deform_conv2d(x, offset, weight)) < x[0].nbytes + 16 * MB
    backward = torch.ops.foveal.deform_conv2d_backward
    assert scratch_bytes(lambda: backward(grad, x, weight, offset, mask, *options)) < x[0].nbytes + 16 * MB


def test_bad_arguments():
    x, offset, weight, bias, mask = layer()
    good = {"input": x, "offset": offset, "weight": weight, "bias": bias, "mask": mask}
    for words, change in [
        (["stride", "at least 1", 0], {"stride": 0}),
        (["dilation", "at least 1", -1], {"dilation": (1, -1)}),
        (["padding", "at least 0", -1], {"padding": -1}),
        (["kernel", 7, 9], {"dilation": 4}),
        (["input", "[6, 7, 7]"], {"input": x[0]}),
        (["input", "empty"], {"input": x[:, :, :0]}),
        (["input", "channels", 4, 6], {"weight": weight[:, :4]}),
        (["filters", "3 groups", 4], {"weight": weight[:, :2]}),
        (["weight", "but is float32"], {"weight": weight.float()}),
        (["offset", "[2, 18, 5, 5]", "[2, 17, 5, 5]"], {"offset": offset[:, :17]}),
        (["offset", "[1, 18, 5, 5]"], {"offset": offset[:1]}),
        (["4 offset groups", 6], {"offset": offset.repeat(1, 4, 1, 1)}),
        (["mask", "[2, 9, 5, 5]", "[2, 9, 5, 4]"], {"mask": mask[..., :4]}),
        (["bias", "[4]", "[3]"], {"bias": bias[:3]}),
    ]:
        with refused("deform_conv2d", *words):
            foveal.deform_conv2d(**good | change)


@pytest.mark.memory
@pytest.mark.parametrize(
    ("channels", "filters", "groups", "kernel"), [(256, 256, 256, 31), (64, 4, 1, 31), (4096, 4, 1, 3)]
)
def test_scratch_is_bounded_for_any_kernel_and_channels(channels, filters, groups, kernel):
    torch.set_num_threads(4)
    x, offset = torch.randn(1, channels, 16, 16), torch.randn(1, 2 * kernel**2, 16, 16)
    weight, options = (
        torch.randn(filters, channels // groups, kernel, kernel),
        (1, 1, *[kernel // 2] * 2, 1, 1, groups, 1),
    )
    bound = x.nbytes + 2 * weight.nbytes + 4 * 4 * MB
    grad = foveal.deform_conv2d(x, offset, weight, padding=kernel // 2)
    assert scratch_bytes(lambda: foveal.deform_conv2d(x, offset, weight, padding=kernel // 2)) < bound
    backward = torch.ops.foveal.deform_conv2d_backward
    assert scratch_bytes(lambda: backward(grad, x, weight, offset, None, *options, False, [True] * 5)) < bound


@pytest.mark.parametrize(
    ("channels", "groups", "offset_groups", "kernel"), [(200, 2, 1, 3), (12, 3, 2, 19), (160, 1, 5, 3)]
)
def test_columns_of_several_blocks(channels, groups, offset_groups, kernel):
    planes = offset_groups * kernel**2
    shapes = [
        (2, channels, 5, 4),
        (2, 2 * planes, 5, 4),
        (6, channels // groups, kernel, kernel),
        (6,),
        (2, planes, 5, 4),
    ]
    inputs = [torch.randn(shape) for shape in shapes]
    ours, theirs = (
        value_and_gradients(convolution(library, padding=kernel // 2), inputs) for library in (foveal, torchvision.ops)
    )
    assert_near(ours, theirs)


def test_an_empty_stack_of_directions_keeps_the_bias():
    def convolve(x, offset, weight, bias):
        return torch.ops.foveal.deform_conv2d(
            x, weight, offset, None, bias, 1, 1, 0, 0, 1, 1, 1, 1, False, offset.detach()[None][:0]
        )

    inputs = layer()[:4]
    assert_near(value_and_gradients(convolve, inputs), value_and_gradients(convolution(), inputs))


@pytest.mark.parametrize(("channels", "filters", "side"), [(32, 32, 5), (96, 64, 11), (64, 160, 14)])
def test_bfloat16_products_are_as_accurate_as_conv2ds(channels, filters, side):
    """These sizes take AMX or AVX512-BF16, where the processor has them."""
    inputs = layer(2, channels, filters, side, torch.bfloat16)
    wide = [x.float() for x in inputs]
    assert_near(value_and_gradients(convolution(), inputs), value_and_gradients(convolution(), wide))


def test_weights_that_are_transposed_in_several_bands():
    inputs = [torch.randn(shape, dtype=torch.float64) for shape in ((1, 140, 3, 3), (1, 18, 1, 1), (300, 70, 3, 3))]
    assert_near(*(value_and_gradients(own.deform_conv2d, inputs) for own in (foveal, torchvision.ops)))
