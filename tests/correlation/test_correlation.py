import math
import sys
from math import inf, nan

import pytest
import torch
from torch.nn import functional
from torchvision.models.optical_flow.raft import CorrBlock

import foveal
from correlation.calls import near_own_places
from foveal import _plain
from support import MB, ROOT, assert_near, refused, run, value_and_gradients, with_layout
from support.memory import scratch_bytes

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(("radius", "dilation"), [(0, 1), (1, 1), (4, 1), (6, 2), (2, 30)])
@pytest.mark.parametrize("pixels", [None, 0.5, 9])
@pytest.mark.parametrize(("dtype", "layout"), [(torch.float64, "contiguous"), (torch.float32, "channels_last")])
def test_same_as_the_definition(radius, dilation, pixels, dtype, layout):
    for shape in [(2, 3, 5, 21), (1, 85, 7, 6), (1, 1, 1, 1)]:
        inputs = [with_layout(x, layout) for x in torch.randn(2, *shape, dtype=dtype)]
        inputs += [] if pixels is None else [near_own_places(inputs[0], pixels)]
        actual, expected = (
            value_and_gradients(lambda a, b, at=None, f=f: f(a, b, radius, at, dilation), inputs)
            for f in (foveal.correlation, _plain.correlation)
        )
        assert_near(actual, expected, 1e-4 if dtype == torch.float32 else None)
        assert shape[1] == 1 or [x.stride() for x in actual[1:3]] == [x.stride() for x in inputs[:2]]


def test_same_as_rafts_lookup():
    def by_raft(first, second, coordinates):
        block = CorrBlock(num_levels=2, radius=3)
        block.build_pyramid(first, second)
        return block.index_pyramid(coordinates)

    def by_foveal(first, second, coordinates):
        levels = [foveal.correlation(first, functional.avg_pool2d(second, k), 3, coordinates / k) for k in (1, 2)]
        return torch.cat([level.transpose(1, 2).flatten(1, 2) for level in levels], 1) / math.sqrt(16)

    inputs = list(torch.randn(2, 2, 16, 12, 18).double())
    inputs.append(near_own_places(inputs[0], 2))
    assert_near(value_and_gradients(by_foveal, inputs), value_and_gradients(by_raft, inputs), 1e-6)


def test_nan_coordinates_spoil_only_their_own_pixel():
    first, second = torch.randn(2, 1, 5, 6, 9)
    coordinates = near_own_places(first, 0.5)
    far, spoilt = coordinates.clone(), coordinates.clone()
    far[0, 0, 2, 3], spoilt[0, 0, 2, 3] = inf, nan
    actual, expected = (
        value_and_gradients(lambda a, b, at: foveal.correlation(a, b, 2, at), [first, second, at])
        for at in (spoilt, far)
    )
    assert (expected[0][..., 2, 3] == 0).all()
    expected[0][..., 2, 3] = expected[3][..., 2, 3] = nan
    assert_near(actual, expected)


@pytest.mark.parametrize("has_coordinates", [False, True])
def test_a_bad_pixel_reaches_only_its_own_windows(has_coordinates):
    first, second = torch.randn(2, 1, 5, 12, 20)
    second[0, 0, 5, 9] = inf
    coordinates = near_own_places(first, 0) + 0.5 if has_coordinates else None
    assert (~foveal.correlation(first, second, 1, coordinates).isfinite()).sum() == (36 if has_coordinates else 9)


@pytest.mark.memory
def test_a_large_cost_volume_on_any_threads_reads_no_stale_memory():
    program = """
import torch, foveal
from support import value_and_gradients
from support.memory import scratch_bytes
inputs, results = torch.randn(2, 1, 16, 96, 40), []
for threads in [1] + [2, 4, 7] * 8:
    torch.set_num_threads(threads)
    results.append(value_and_gradients(lambda a, b: foveal.correlation(a, b, 4), inputs))
torch.testing.assert_close(results[1:], results[:-1], rtol=0, atol=0)
"""
    run(sys.executable, "-c", program, cwd=ROOT / "tests", MALLOC_PERTURB_="190")  # glibc then fills fresh memory


@pytest.mark.memory
def test_memory_is_linear_in_the_pixels():
    first, second = torch.randn(2, 1, 16, 200, 300)  # whose volume of all pairs would take 14 GB
    coordinates, grad = near_own_places(first, 3), torch.ones(1, 5, 5, 200, 300)
    backward = torch.ops.foveal.correlation_backward
    for at in (None, coordinates):
        assert scratch_bytes(lambda at=at: foveal.correlation(first, second, 2, at)) < 2 * first.nbytes + MB
        assert scratch_bytes(lambda at=at: backward(grad, first, second, 2, at, 1, [True] * 3)) < 2 * first.nbytes + MB


@pytest.mark.parametrize(("images", "channels"), [(0, 2), (2, 0)])
def test_empty_inputs(images, channels):
    inputs = [*torch.randn(2, images, channels, 4, 4), torch.rand(images, 2, 4, 4)]
    results = value_and_gradients(lambda a, b, at: foveal.correlation(a, b, 1, at), inputs)
    torch.testing.assert_close(results, [torch.zeros(images, 3, 3, 4, 4), *map(torch.zeros_like, inputs)])


def test_bad_arguments():
    x = torch.ones(1, 3, 4, 5)
    for words, arguments in [
        (["input2", "[1, 3, 4, 5]", "[1, 3, 4, 4]"], (x, x[..., :4], 1)),
        (["input2", "but is float64"], (x, x.double(), 1)),
        (["radius", -1], (x, x, -1)),
        (["dilation", 0], (x, x, 1, None, 0)),
        (["coordinates", "[1, 2, 4, 5]", "[1, 3, 4, 5]"], (x, x, 1, x)),
    ]:
        with refused("correlation", *words):
            foveal.correlation(*arguments)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(
    ("shape", "radius", "dilation", "flow"),
    [
        ((2, 20, 7, 36), 4, 1, None),
        ((1, 3, 11, 70), 5, 2, None),
        ((1, 132, 6, 11), 2, 1, 1),
        ((1, 5, 30, 33), 1, 1, 20),
    ],
)
def test_several_tiles_and_one_infinite_pixel_in_each_map(shape, radius, dilation, flow, layout):
    """A tile shares its pixels, so it must keep each from the outputs whose windows do not hold it."""
    maps = [with_layout(x, layout) for x in torch.randn(2, *shape)]
    centres = None if flow is None else near_own_places(maps[0], flow)

    def outcomes(correlate):
        return value_and_gradients(lambda a, b: correlate(a, b, radius, centres, dilation), maps)

    expected = outcomes(_plain.correlation)
    assert_near(outcomes(foveal.correlation), expected)
    maps[0][0, 1, 2, 3] = maps[1][0, 2, 4, 7] = torch.inf
    result, *gradients = outcomes(foveal.correlation)
    assert 0 < (~result.isfinite()).sum() <= (2 * radius + 2) ** 2 * (2 if flow is None else 12)
    for gradient, clean, channel in zip(gradients, expected[1:], (2, 1), strict=True):
        is_reached = ~gradient.isfinite()
        assert is_reached.sum() == is_reached[0, channel].sum() <= (2 * radius + 2) ** 2 * (1 if flow is None else 3)
        assert_near([gradient.masked_fill(is_reached, 0)], [clean.masked_fill(is_reached, 0)])


@pytest.mark.parametrize("radius", [(0, 3), (2, 0), (1, 6), (5, 2)])
@pytest.mark.parametrize("dilation", [1, 2])
@pytest.mark.parametrize("is_lookup", [False, True])
def test_a_window_that_is_not_square(radius, dilation, is_lookup):
    inputs = list(torch.randn(2, 2, 5, 9, 37))
    if is_lookup:
        inputs.append(_plain.own_places((9, 37), inputs[0]) + torch.rand(2, 2, 9, 37) * 0.8 + 0.1)
    actual, expected = (
        value_and_gradients(lambda a, b, at=None, own=own: own.correlation(a, b, radius, at, dilation), inputs)
        for own in (foveal, _plain)
    )
    assert actual[0].shape[1:3] == (2 * radius[0] + 1, 2 * radius[1] + 1)
    assert_near(actual, expected, 1e-4)


@pytest.mark.parametrize("channels", [32, 96])
def test_a_bfloat16_lookup_rounds_only_its_result(channels):
    """These sizes take AMX or AVX512-BF16, where the processor has them. Sums of such small integers are exact."""
    first, second = torch.randint(-9, 10, (2, 1, channels, 9, 21)).float()
    places = torch.stack(torch.meshgrid(torch.arange(21.0), torch.arange(9.0), indexing="xy"))[None] + 0.5
    actual = foveal.correlation(first.bfloat16(), second.bfloat16(), 3, places)
    assert torch.equal(actual, foveal.correlation(first, second, 3, places).bfloat16())


@pytest.mark.parametrize("narrow", [0, 1])
def test_autocast_takes_maps_of_two_types(narrow):
    maps = list(torch.randn(2, 1, 8, 6, 7).bfloat16().float())
    expected = value_and_gradients(lambda a, b: foveal.correlation(a, b, 1), maps)
    maps[narrow] = maps[narrow].bfloat16()
    with torch.autocast("cpu"):
        actual = value_and_gradients(lambda a, b: foveal.correlation(a, b, 1), maps)
    assert [x.dtype for x in actual] == [torch.float32, *(x.dtype for x in maps)]
    assert_near(actual, expected)
