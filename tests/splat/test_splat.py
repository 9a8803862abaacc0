import pytest
import torch

import foveal
from foveal import _plain
from support import assert_near, refused, value_and_gradients, with_layout
from support.sampling import each_rank, flow_like

pytestmark = pytest.mark.kernels


@each_rank
@pytest.mark.parametrize("has_weight", [False, True])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_same_as_the_definition(rank, has_weight, layout):
    for channels in (3, 19):
        x = with_layout(torch.randn(2, channels, *(4, 9, 21)[-rank:]).double(), layout)
        inputs = [x, flow_like(x), torch.rand_like(x[:, :1])][: 2 + has_weight]
        actual = value_and_gradients(foveal.splat, inputs)
        assert_near(actual, value_and_gradients(_plain.splat, inputs), 1e-9)
        assert actual[0].stride() == x.stride()


@each_rank
def test_it_is_the_transpose_of_flow_warp(rank):
    x, y = torch.randn(2, 2, 3, *[6] * rank).double()
    flow = flow_like(x)
    assert_near([(foveal.splat(x, flow) * y).sum()], [(x * foveal.flow_warp(y, flow)).sum()])


@pytest.mark.cpu_only
@pytest.mark.parametrize("pixels", [2, 200])
def test_a_large_picture_on_any_threads(pixels):
    x = torch.randn(1, 3, 300, 400)
    inputs, results = [x, flow_like(x, pixels), torch.rand(1, 1, 300, 400)], []
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        results.append([foveal.splat(*inputs[:2]), *value_and_gradients(foveal.splat, inputs)])
    torch.testing.assert_close(results[1:], results[:-1], rtol=0, atol=0)


def test_bad_arguments():
    x, flow = torch.ones(1, 3, 4, 5), torch.ones(1, 2, 4, 5)
    for words, arguments in [
        (["flow", "[1, 2, 4, 5]", "[1, 2, 4, 4]"], (x, flow[..., :4])),
        (["flow", "[1, 2, 4, 5]", "[2, 2, 4, 5]"], (x, flow.repeat(2, 1, 1, 1))),
        (["input", "but is uint8"], (x.byte(), flow)),
        (["weight", "[1, 1, 4, 5]", "[1, 3, 4, 5]"], (x, flow, x)),
    ]:
        with refused("splat", *words):
            foveal.splat(*arguments)


@pytest.mark.parametrize("scale", [1e-30, 1e-9, 1e20])
def test_a_weighted_mean_does_not_depend_on_the_weights_scale(scale):
    x, flow, weight = torch.rand(1, 3, 6, 7), 2 * torch.randn(1, 2, 6, 7), 0.5 + torch.rand(1, 1, 6, 7)
    scaled, plain = (value_and_gradients(lambda *t, s=s: foveal.splat(*t, weight * s), [x, flow]) for s in (scale, 1))
    assert_near(scaled, plain, 1e-3)


def test_a_weighted_mean_is_zero_where_nothing_lands():
    inputs = [torch.tensor([[[[4.0, 8]]]]), torch.tensor([[[[1.0, 0]], [[0, 0]]]]), torch.ones(1, 1, 1, 2)]
    means, *gradients = value_and_gradients(foveal.splat, inputs)
    assert means.flatten().tolist() == [0, 6]
    assert all(gradient.abs().max() < 10 for gradient in gradients)


def test_weights_under_vmap_keep_channels_last():
    x, weight, flows = torch.rand(2, 6, 7, 4).movedim(3, 1), torch.rand(2, 1, 6, 7), torch.rand(3, 2, 2, 6, 7)
    mapped = torch.vmap(lambda flow: foveal.splat(x, flow, weight))(flows)
    assert_near(mapped, [foveal.splat(x, flow, weight) for flow in flows])
    assert mapped.stride(2) == 1


@pytest.mark.parametrize("sides", [(5, 9), (3, 5, 9)])
def test_the_weighted_gradient_keeps_the_format(sides):
    x, flow, weight = (
        torch.rand(1, *sides, 3).movedim(-1, 1),
        torch.rand(1, len(sides), *sides),
        torch.rand(1, 1, *sides),
    )
    assert torch.autograd.grad(foveal.splat(x.requires_grad_(), flow, weight).sum(), x)[0].stride(1) == 1
