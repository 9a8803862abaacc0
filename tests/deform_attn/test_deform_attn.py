from math import inf, nan

import pytest
import torch

import foveal
from deform_attn.calls import attention_inputs
from foveal import _plain
from support import MB, assert_near, refused, value_and_gradients
from support.memory import scratch_bytes

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("images", "heads", "depth"), [(1, 1, 1), (1, 1, 20), (2, 8, 32), (3, 2, 7)])
@pytest.mark.parametrize("queries", [1, 37, 1500])
def test_same_as_grid_sample_on_any_threads(request, dtype, images, heads, depth, queries):
    inputs = attention_inputs(images, queries, heads, depth, [(9, 13), (1, 1), (4, 2)], 3)
    inputs = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
    torch.set_num_threads(1)
    alone = value_and_gradients(foveal.deform_attn, inputs)
    assert_near(alone, value_and_gradients(_plain.deform_attn, inputs))
    if request.config.getoption("--backend") == "cpu":
        torch.set_num_threads(5)
        torch.testing.assert_close(value_and_gradients(foveal.deform_attn, inputs), alone, rtol=0, atol=0)


@pytest.mark.parametrize("bad", [nan, inf, -1e30])
def test_a_bad_location_touches_only_its_own_head(bad):
    value, shapes, starts, locations, weights = attention_inputs(1, 5, 2, 4, [(3, 3)], 2)
    locations[0, 1, 1, 0, 1] = 9
    expected = value_and_gradients(foveal.deform_attn, [value, shapes, starts, locations, weights])
    locations[0, 1, 1, 0, 1, 0] = bad
    if bad != bad:
        expected[0][0, 1, 4:] = expected[2][0, 1, 1, 0, 1] = expected[3][0, 1, 1, 0, 1] = nan
    assert_near(value_and_gradients(foveal.deform_attn, [value, shapes, starts, locations, weights]), expected)


@pytest.mark.parametrize(
    "sizes",
    [(0, 3, 2, 4, [(2, 2)], 1), (1, 0, 2, 4, [(2, 2)], 1), (1, 3, 2, 0, [(2, 2)], 1), (1, 3, 2, 4, [(2, 2)], 0)],
)
def test_empty_inputs(sizes):
    results = value_and_gradients(foveal.deform_attn, attention_inputs(*sizes))
    assert results[0].shape == (sizes[0], sizes[1], sizes[2] * sizes[3])
    assert not any(result.any() for result in results)


@pytest.mark.memory
def test_no_tensor_of_samples_is_made():
    inputs = [x.float() if x.is_floating_point() else x for x in attention_inputs(1, 4000, 8, 32, [(40, 40)] * 2, 8)]
    grad = foveal.deform_attn(*inputs)
    assert scratch_bytes(lambda: torch.ops.foveal.deform_attn_backward(grad, *inputs, [True] * 3)) < 4 * MB


@pytest.mark.cpu_only
def test_bad_arguments():
    names = ["value", "spatial_shapes", "level_start_index", "sampling_locations", "attention_weights"]
    good = dict(zip(names, attention_inputs(1, 3, 2, 4, [(3, 3), (2, 2)], 2), strict=True))
    for words, name, argument in [
        (["level 1", "13 pixels", "[2, 3]"], "spatial_shapes", torch.tensor([[3, 3], [2, 3]])),
        (["spatial_shapes", "13 pixels", 11], "spatial_shapes", torch.tensor([[3, 3], [1, 2]])),
        (["spatial_shapes", "[-2, -2]"], "spatial_shapes", torch.tensor([[3, 3], [-2, -2]])),
        (["spatial_shapes", 2**40], "spatial_shapes", torch.tensor([[3, 3], [2**40, 2**40]])),
        (["spatial_shapes", "integer", "but is float32"], "spatial_shapes", torch.ones(2, 2)),
        (["level_start_index", -1], "level_start_index", torch.tensor([-1, 9])),
        (["level_start_index", "[2]", "[1]"], "level_start_index", torch.tensor([0])),
        (["sampling_locations", "[1, 3, 2, 1, 2, 2]"], "sampling_locations", torch.ones(1, 3, 2, 1, 2, 2)),
        (["attention_weights", "[1, 3, 2, 4]"], "attention_weights", torch.ones(1, 3, 2, 4)),
    ]:
        with refused("deform_attn", *words):
            foveal.deform_attn(**good | {name: argument})


@pytest.mark.parametrize("mode", ["bilinear", "discrete"])
@pytest.mark.parametrize("counts", [None, [3, 6, 3], [0, 12, 0]])
def test_counts_for_each_level_and_discrete_sampling(mode, counts):
    inputs = list(attention_inputs(2, 19, 3, 16, [(8, 7), (4, 3), (1, 2)], 4))
    inputs[3:] = [x if counts is None else x.flatten(3, 4) for x in inputs[3:]]
    actual, expected = (
        value_and_gradients(lambda *x, f=f: f(*x, counts, mode), inputs)
        for f in (foveal.deform_attn, _plain.deform_attn)
    )
    assert_near(actual, expected)


def test_bad_counts_and_modes():
    *levels, locations, weights = attention_inputs(1, 2, 1, 4, [(3, 3), (2, 2)], 2)
    flat = locations.flatten(3, 4), weights.flatten(3)
    for words, arguments in [
        (["points_per_level", "2 levels", "[4]"], (*flat, [4])),
        (["points_per_level", "[5, -1]"], (*flat, [5, -1])),
        (["sampling_locations", "[1, 2, 1, 3, 2]", "[1, 2, 1, 4, 2]"], (*flat, [2, 1])),
        (["sampling_locations", "all points"], (locations, weights, [2, 2])),
    ]:
        with refused("deform_attn", *words):
            foveal.deform_attn(*levels, *arguments)
    with pytest.raises(ValueError, match=r"deform_attn: mode.*'nearest'"):
        foveal.deform_attn(*levels, locations, weights, mode="nearest")
