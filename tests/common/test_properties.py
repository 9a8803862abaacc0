"""Odd shapes, strides and types, with hostile values. The only outcomes are the right value and a clear error."""

import pytest
import torch

from support import FLOATS, assert_near, value_and_gradients, with_layout
from support.descriptions import Recorder, draws, entries
from support.draws import LAYOUTS, assert_rounded, seeded

pytestmark = pytest.mark.kernels
DRAWS = draws()
each_differentiable = pytest.mark.parametrize("entry", [e for e in entries() if e.differentiable], ids=lambda e: e.name)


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

        compared = 2 if case.has_peer_gradient else 1
        assert_rounded(known(case.call, coordinates)[:compared], known(case.peer, case.tamed)[:compared])


@pytest.mark.parametrize("name", DRAWS)
def test_types_and_strides_change_only_the_rounding(name, request):
    for draw in seeded(60):
        case, dtype = DRAWS[name](draw), draw.choice(FLOATS)
        inputs = [x if index == 1 else x.to(dtype) for index, x in enumerate(case.inputs)]
        if draw.random() < 0.2:
            inputs[0] = inputs[0][..., :1].expand_as(inputs[0])
        else:
            inputs = [with_layout(x, draw.choice(LAYOUTS)) for x in inputs]
        plain = [x.to(torch.promote_types(dtype, torch.float32)).contiguous() for x in inputs]
        actual, expected = value_and_gradients(case.call, inputs), value_and_gradients(case.call, plain)
        # As in conv2d, the error of a product's operands follows the size of its terms, and not that of their sum.
        is_on_cpu = request.config.getoption("--backend") == "cpu"
        may_round = dtype == torch.bfloat16 and inputs[0].shape[1] % 32 == 0 if is_on_cpu else dtype.itemsize == 2
        is_as_conv2d = case.rounds_operands and may_round
        (assert_near if is_as_conv2d else assert_rounded)(actual, expected)


def backward_calls(entry):
    """The calls of the first and the second backward pass, as (operator, arguments)."""
    inputs = entry.inputs(1)
    wanted = [inputs[index].requires_grad_() for index in entry.wrt(inputs)]
    loss = entry.call(*inputs).square().sum()
    with Recorder() as recorder:
        gradients = torch.autograd.grad(loss, wanted, create_graph=True)
        sum(gradient.square().sum() for gradient in gradients).backward()
    assert recorder.calls, "the backward pass must call one of foveal's operators"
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
@pytest.mark.cpu_only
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
                    is_alone = sum(map(torch.is_tensor, arguments)) == 1  # so that nothing else counts the images
                    assert names[index] != "grad" or is_alone or (misfit.dim(), len(misfit)) == (x.dim(), len(x))
                    assert all(result.isfinite().all() for result in results)
                    continue
                assert operator._opname in message
                assert ", but " in message  # what is allowed, and what was received
