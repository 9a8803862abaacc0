from math import nan

import pytest
import torch

import foveal
from foveal import _plain
from roi_align.calls import cuboids
from support import MB, assert_near, refused, value_and_gradients, with_layout
from support.draws import LAYOUTS, seeded
from support.memory import scratch_bytes
from support.torchscript import script

pytestmark = pytest.mark.kernels


def test_same_as_the_definition():
    for draw in seeded(16):
        x = torch.randn(draw.randint(1, 2), draw.choice([1, 3, 16]), *[draw.randint(1, 12) for _ in range(3)]).double()
        rois = cuboids(draw.choice([1, 6]), len(x), 2 * min(x.shape[2:]), draw.choice([3, 40]))
        options = [draw.randint(1, 4) for _ in range(3)], 0.5, draw.choice([-1, 1, 2]), draw.random() < 0.5
        if draw.random() < 0.3:
            x = x.narrow(draw.randint(0, 4), 0, 1).expand_as(x)
        else:
            x = with_layout(x, draw.choice(LAYOUTS))
        calls = [lambda x, r, f=f, o=options: f(x, r, *o) for f in (foveal.roi_align, _plain.roi_align)]
        torch.testing.assert_close(*[value_and_gradients(call, [x, rois]) for call in calls], rtol=0, atol=1e-9)


def test_the_module_takes_lists_and_scripts():
    x, rois = torch.randn(1, 2, 5, 6, 7), cuboids(3, 1, 5, 4).float()
    for size in (2, (1, 2, 3)):
        module = foveal.RoIAlign(size, 1.0, 2)
        assert_near([module(x, [rois[:, 1:]]), script(module)(x, rois)], [_plain.roi_align(x, rois, size, 1, 2)] * 2)


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize(("channels", "count"), [(0, 31), (2, 0)])
def test_empty_results_of_several_tiles(rank, channels, count):
    rois = torch.tensor([0.0] + [1.0] * rank + [4.0] * rank).repeat(count, 1)
    inputs, size = [torch.randn(1, channels, *[6] * rank), rois], [1] * (rank - 1) + [8200]
    _, *gradients = value_and_gradients(lambda x, boxes: foveal.roi_align(x, boxes, size), inputs)
    torch.testing.assert_close(gradients, [torch.zeros_like(x) for x in inputs])


def test_odd_boxes():
    rois = torch.tensor([[0, 1, 1, nan, 3, 3, 3], [0, 1, 1, 3, 3, 3, 1], [0, -1e6, -1e6, -1e6, 1e6, 1e6, 1e6]])
    inputs = [torch.ones(1, 2, 4, 4, 4), rois]
    result, for_x, for_rois = value_and_gradients(lambda x, r: foveal.roi_align(x, r, 1, aligned=True), inputs)
    assert_near([result[:, 0].flatten() * 8e18], [torch.tensor([nan, 0, 216])])
    assert for_x.isfinite().all()
    assert for_rois[0, 1:].isnan().all()
    assert value_and_gradients(lambda x, r: foveal.roi_align(x, r, 2), [inputs[0], rois[:0]])[1].count_nonzero() == 0


@pytest.mark.memory
def test_an_expanded_depth_is_not_materialised():
    x = torch.randn(1, 16, 1, 100, 100).expand(-1, -1, 500, -1, -1)
    assert scratch_bytes(lambda: foveal.roi_align(x, cuboids(20, 1, 100, 30), 4)) < 8 * MB


def test_bad_arguments():
    x = torch.ones(1, 2, 5, 5, 5)
    with refused("roi_align:", "boxes", "(K, 7)", "[2, 5]"):
        foveal.roi_align(x, torch.zeros(2, 5), 2)
    with refused("roi_align:", "output_size", "three", "[2, 2]"):
        foveal.roi_align(x, torch.zeros(2, 7), (2, 2))
    with refused("roi_align:", "output_size", "at least 1"):
        foveal.roi_align(x, torch.zeros(2, 7), (0, 2, 2))
