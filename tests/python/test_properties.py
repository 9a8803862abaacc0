"""Odd shapes, strides and types, with hostile values. The only outcomes are the right value and a clear error."""

import itertools
from math import inf, nan

import pytest
import torch
import torchvision.ops
from draws import AROUND_VECTORS, DRAWS, maps, seeded, spoil
from operators import ENTRIES, Recorder
from support import FLOATS, assert_near, random_rois, refused, value_and_gradients, with_layout

import foveal

pytestmark = pytest.mark.kernels
LAYOUTS = ["contiguous", "channels_last", "reversed", "sliced"]
each_differentiable = pytest.mark.parametrize("entry", [e for e in ENTRIES if e.differentiable], ids=lambda e: e.name)


def assert_rounded(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        error = max(2 * torch.finfo(got.dtype).eps, 1e-4)
        torch.testing.assert_close(got.to(want), want, rtol=error, atol=2e-3, equal_nan=True)


@pytest.mark.parametrize("name", DRAWS)
def test_values_are_those_of_the_peer(name):
    for draw in seeded(60):
        case = DRAWS[name](draw)
        x, coordinates, *others = case.inputs
        result = case.call(*case.inputs)
        assert result[case.is_nan.expand_as(result)].isnan().all()
        if result.numel() == 0:  # which the peers refuse
            continue

        def known(call, coordinates, case=case, x=x, others=others):
            return value_and_gradients(lambda x: call(x, coordinates, *others).masked_fill(case.is_unknown, 0), [x])

        compared = 1 if name == "ps_roi_pool" else 2  # torchvision's gradient is wrong on the last row and column
        assert_rounded(known(case.call, coordinates)[:compared], known(case.peer, case.tamed)[:compared])


@pytest.mark.parametrize("name", DRAWS)
def test_types_and_strides_change_only_the_rounding(name):
    for draw in seeded(60):
        case, dtype = DRAWS[name](draw), draw.choice(FLOATS)
        inputs = [x if index == 1 else x.to(dtype) for index, x in enumerate(case.inputs)]
        if draw.random() < 0.2:
            inputs[0] = inputs[0][..., :1].expand_as(inputs[0])
        else:
            inputs = [with_layout(x, draw.choice(LAYOUTS)) for x in inputs]
        plain = [x.to(torch.promote_types(dtype, torch.float32)).contiguous() for x in inputs]
        assert_rounded(value_and_gradients(case.call, inputs), value_and_gradients(case.call, plain))


def test_a_pyramid_reads_each_box_from_one_level():
    for draw in seeded(40):
        fine = maps(draw, draw.choice(AROUND_VECTORS), smallest=4)
        levels = [with_layout(x, draw.choice(LAYOUTS)) for x in (fine, torch.randn_like(fine[..., ::2, ::2]))]
        rois = random_rois(draw.choice(AROUND_VECTORS), len(fine), *fine.shape[2:]).float()
        rois[:, 1:] = spoil(draw, rois[:, 1:])
        pooled = torch.ops.foveal.multi_scale_roi_align(levels, rois, [1, 0.5], 2, 2, 2, 4, 1)
        area = (rois[:, 3:] - rois[:, 1:3]).prod(1).view(-1, 1, 1, 1)
        alone = [foveal.roi_align(x, rois, 2, scale, 2) for x, scale in zip(levels, (1, 0.5), strict=True)]
        expected = torch.where(area < 16, *alone).masked_fill((area < 0) & ~alone[0].isnan(), 0)
        assert_rounded([pooled], [expected])


def test_nms_keeps_what_torchvision_keeps():
    for draw in seeded(150):
        count, dtype = draw.choice([*AROUND_VECTORS, 700]), draw.choice(FLOATS)
        boxes = spoil(draw, random_rois(count, 1, 50, 50, draw.choice([0.05, 1]))[:, 1:]).to(dtype)
        scores, classes = spoil(draw, torch.rand(count)).to(dtype), torch.randint(draw.choice([1, 3]), (count,))
        threshold = draw.choice([-1, 0, 1e-42, 0.3, 0.7, 1, inf, nan])
        wide = [x.to(torch.promote_types(dtype, torch.float32)) for x in (boxes, scores)]
        inputs = [with_layout(x, draw.choice(LAYOUTS)) for x in (boxes, scores, classes)]
        assert torch.equal(foveal.nms(*inputs[:2], threshold), torchvision.ops.nms(*wide, threshold))
        kept = foveal.batched_nms(*inputs, threshold)
        for label in classes.unique():
            own = (classes == label).nonzero()[:, 0]
            expected = own[torchvision.ops.nms(*[x[own] for x in wide], threshold)]
            assert torch.equal(kept[classes[kept] == label], expected)


def backward_calls(entry):
    """The calls of the first and the second backward pass, as (operator, arguments)."""
    inputs = entry.inputs(1)
    wanted = [inputs[index].requires_grad_() for index in entry.wrt(inputs)]
    loss = entry.call(*inputs).square().sum()
    with Recorder() as recorder:
        gradients = torch.autograd.grad(loss, wanted, create_graph=True)
        sum(gradient.square().sum() for gradient in gradients).backward()
    assert recorder.calls
    return [
        (operator, torch.utils._pytree.tree_map_only(torch.Tensor, torch.detach, a)) for operator, a in recorder.calls
    ]


def tensors_of(results):
    return [x for x in torch.utils._pytree.tree_leaves(results) if x is not None]


@each_differentiable
def test_backward_operators_take_any_strides(entry):
    for (operator, arguments), draw in zip(backward_calls(entry) * 3, seeded(1000), strict=False):
        strided = [with_layout(x, draw.choice(LAYOUTS)) if torch.is_tensor(x) else x for x in arguments]
        assert_near(tensors_of(operator(*strided)), tensors_of(operator(*arguments)))


def misfits(x):
    yield from (x[None], x[0], x.to(torch.complex64))
    for axis, size in enumerate(x.shape):
        yield from (x.narrow(axis, 0, 0), x.narrow(axis, 0, size - 1), torch.cat([x, x.narrow(axis, 0, 1)], axis))


@each_differentiable
def test_backward_operators_refuse_what_does_not_fit(entry):
    for operator, arguments in dict(backward_calls(entry)).items():
        names = [argument.name for argument in operator._schema.arguments]
        for index, x in enumerate(arguments):
            for misfit in misfits(x) if torch.is_tensor(x) and x.numel() else ():
                changed = [*arguments[:index], misfit, *arguments[index + 1 :]]
                try:
                    results = tensors_of(operator(*changed))
                except RuntimeError as error:
                    message = str(error)
                else:
                    # The call is another valid one, as for a taller map. A gradient's boxes or images are never free.
                    assert names[index] != "grad" or (misfit.dim(), len(misfit)) == (x.dim(), len(x))
                    assert all(result.isfinite().all() for result in results)
                    continue
                assert operator._opname in message
                assert ", but " in message  # what is allowed, and what was received


def test_a_stray_argmax_is_refused():
    x, rois = torch.randn(2, 17, 4, 5), random_rois(9, 2, 4, 5).float()
    pooled, argmax = torch.ops.foveal.roi_pool(x, rois, 1.0, 2, 3)
    for stray, dtype in itertools.product([20, -2, 2**31 - 1, -(2**31)], [torch.int32, torch.int64]):
        spoilt = argmax.to(dtype, copy=True)
        spoilt[tuple(torch.randint(size, ()) for size in argmax.shape)] = stray
        with refused("roi_pool_backward", "argmax", stray):
            torch.ops.foveal.roi_pool_backward(pooled, rois, spoilt, 1.0, 2, 3, *x.shape)
