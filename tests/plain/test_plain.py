"""The last back end against the kernels, and a process that has nothing else."""

import sys
from unittest import mock

import pytest
import torch

import foveal
from foveal._plain import grids
from plain.options import CALLS
from support import assert_near, run, value_and_gradients
from support.adapters import in_plain_pytorch
from support.descriptions import entries
from support.draws import seeded

each_entry = pytest.mark.parametrize("entry", entries(), ids=lambda entry: entry.name)


@pytest.mark.parametrize("name", CALLS)
def test_every_argument_gives_the_kernels_values_and_gradients(name):
    for draw in seeded(80):
        function, inputs = CALLS[name](draw)
        expected = function(*inputs)
        with in_plain_pytorch():
            actual = function(*inputs)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.numel() == 0 or actual.squeeze().stride() == expected.squeeze().stride()
        if actual.dtype in (torch.uint8, torch.int16):
            assert ((actual.int() - expected).abs() <= 1).all()
            continue
        assert_near([actual], [expected], 1e-6 if actual.is_floating_point() else None)
        if function(*(x.clone().requires_grad_(x.is_floating_point()) for x in inputs)).requires_grad:
            gradients = value_and_gradients(function, inputs)[1:]
            with in_plain_pytorch():
                for got, want in zip(value_and_gradients(function, inputs)[1:], gradients, strict=True):
                    torch.testing.assert_close(got, want, rtol=1e-5, atol=1e-5, equal_nan=True)


def higher_derivatives(entry, inputs):
    places = entry.wrt(inputs)
    leaves = [x.detach().requires_grad_(i in places) for i, x in enumerate(inputs)]
    result = entry.call(*leaves)
    slopes = torch.autograd.grad(result.sin().sum(), [leaves[i] for i in places], create_graph=True)
    curvature = torch.autograd.grad(sum(own.square().sum() for own in slopes), leaves[0])[0]
    tangent = torch.func.jvp(lambda x: entry.call(x, *inputs[1:]), inputs[:1], (inputs[0].cos(),))[1]
    return curvature, tangent


@each_entry
@pytest.mark.parametrize("version", [(2, 0), (2, 16)], ids=["own grid_sample", "torch's"])
def test_second_derivatives_and_tangents(entry, version):
    inputs = entry.inputs(0)
    if not entry.differentiable or version > grids.TORCH_VERSION:
        pytest.skip("it has none")
    expected = higher_derivatives(entry, inputs)
    with in_plain_pytorch(), mock.patch.object(grids, "TORCH_VERSION", version):
        assert_near(higher_derivatives(entry, inputs), expected, 1e-6)


@each_entry
def test_a_tensor_of_the_wrong_rank_is_refused(entry):
    inputs = entry.inputs(1)
    for place, tensor in enumerate(inputs):
        wrong = *inputs[:place], tensor.flatten()[0], *inputs[place + 1 :]
        with pytest.raises((RuntimeError, IndexError)) as expected:
            entry.call(*wrong)
        with in_plain_pytorch(), pytest.raises(RuntimeError if issubclass(expected.type, RuntimeError) else IndexError):
            entry.call(*wrong)


def test_a_batch_index_beyond_the_batch_is_refused():
    with in_plain_pytorch(), pytest.raises(RuntimeError, match=r"roi_align: .*batch ind"):
        foveal.roi_align(torch.ones(1, 1, 4, 4), torch.tensor([[-1.0, 0, 0, 2, 2]]), 2)


WITHOUT_THE_LIBRARY = """
import warnings, foveal, torch
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for _ in range(2):
        print(foveal.resize(torch.tensor([[[0.0, 4]]]), (1, 4)).tolist())
print(*(own.message for own in caught))
import MultiScaleDeformableAttention as extension
level, place = (torch.tensor([[2, 2]]), torch.tensor([0])), torch.full((1, 1, 1, 1, 1, 2), 0.5)
inputs = torch.arange(4.0).view(1, 4, 1, 1), *level, place, torch.ones(1, 1, 1, 1, 1)
print(extension.ms_deform_attn_forward(*inputs, 64).item())
print(extension.ms_deform_attn_backward(*inputs, torch.ones(1, 1, 1), 64)[1].flatten().tolist())
print(foveal.report().operators["deform_attn"].backward_calls, foveal.report().backend)
assert not hasattr(torch.ops.foveal, "nms")
"""


def test_a_process_without_the_library(tmp_path):
    (tmp_path / "main.py").write_text(WITHOUT_THE_LIBRARY)
    output = run(
        sys.executable, "-m", "foveal", "run", "--skip", "roi_align", "main.py", cwd=tmp_path, FOVEAL_NATIVE="0"
    )
    cause = "FOVEAL_NATIVE=0 has turned off foveal's C++ library."
    assert output.splitlines() == [
        *["[[[0.0, 1.0, 3.0, 4.0]]]"] * 2,
        f"foveal runs in plain PyTorch, which is slow. {cause}",
        "1.5",
        "[2.0, 4.0]",
        f"1 plain PyTorch. {cause}",
    ]


def test_check_names_the_back_end():
    assert "Back end: plain PyTorch" in run(sys.executable, "-m", "foveal", "check", FOVEAL_NATIVE="0")
