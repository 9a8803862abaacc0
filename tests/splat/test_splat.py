import pytest
import torch

import foveal
from foveal import _sampling_definitions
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
        assert_near(actual, value_and_gradients(_sampling_definitions.splat, inputs), 1e-9)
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
