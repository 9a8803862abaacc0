"""What code that was written for torchvision expects of every function and module."""

import collections
import inspect
import pickle
import re

import numpy
import pytest
import torch
from torch._dynamo import compiled_autograd, utils
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv, statically_known_true

import foveal
from foveal._plain import SAMPLES
from support import assert_near, random_rois, refused
from support.descriptions import Recorder, entries
from support.torchscript import script

each_entry = pytest.mark.parametrize("entry", entries(), ids=lambda entry: entry.name)
FUNCTIONS = [sample for sample in SAMPLES if inspect.isfunction(sample.function)]
each_function = pytest.mark.parametrize("sample", FUNCTIONS, ids=lambda sample: sample.name)
NOT_OPERATORS = {"Acceleration", "Report", "Tally", "accelerate", "cmake_prefix_path", "report"}
MODULE_ARGUMENTS = {
    "DeformConv2d": (2, 2, 3),
    "DeformConv3d": (2, 2, 3),
    "MultiScaleRoIAlign": (["a"], 2, 2),
    "PSRoIAlign": (2, 1.0, 2),
    "PSRoIPool": (2, 1.0),
    "RoIAlign": (2, 1.0, 2),
    "RoIAlignRotated": (2,),
    "RoIPool": (2, 1.0),
}


def arguments_of(sample):
    calls = []
    sample.call(lambda *x, **named: calls.append((x, named)) or sample.function(*x, **named), *sample.inputs(1))
    bound = inspect.signature(sample.function).bind(*calls[0][0], **calls[0][1])
    bound.apply_defaults()
    return bound.arguments


def valid_calls(name):
    """(callable, keyword arguments) for a public function, or for a module's constructor."""
    public = getattr(foveal, name)
    if inspect.isfunction(public):
        return [(public, arguments_of(sample)) for sample in FUNCTIONS if sample.function is public]
    bound = inspect.signature(public).bind(*MODULE_ARGUMENTS[name])
    bound.apply_defaults()
    calls = [(public, bound.arguments)]
    if public is foveal.MultiScaleRoIAlign:  # which has no function
        inputs = {"x": {"a": torch.ones(1, 1, 8, 8)}, "boxes": [torch.ones(1, 4)], "image_shapes": [(8, 8)]}
        calls.append((lambda **given: public(*MODULE_ARGUMENTS[name])(**given), inputs))
    return calls


def odd_values(value):
    yield from (None, "x", -1, 0, float("nan"), (), (1,), (1, 2, 3, 4), [None], [[1]], {}, {"a": None})
    yield from (torch.ones(()), torch.ones(0), torch.ones(3), torch.eye(4).to_sparse(), [torch.ones(2)])
    if torch.is_tensor(value):
        yield from (value.numpy(), value.to(torch.complex64), value[1:], value[..., 1:])


def error_of(function, arguments):
    try:
        function(**arguments)
    except RuntimeError as error:
        return str(error)
    return None


def test_every_public_function_has_a_sample():
    functions = {value for name in foveal.__all__ if inspect.isfunction(value := getattr(foveal, name))}
    assert functions - {foveal.accelerate, foveal.report} == {sample.function for sample in FUNCTIONS}


@each_entry
def test_calls_trace_under_fx(entry):
    inputs = entry.inputs(1)
    assert_near([torch.fx.symbolic_trace(entry.call)(*inputs)], [entry.call(*inputs)])


@each_function
def test_options_may_be_traced_too(sample):
    arguments, traced = arguments_of(sample), torch.fx.symbolic_trace(sample.function)
    if torch.__version__ >= "2.9":  # before, fx cannot store an annotation such as `int | None`
        traced = pickle.loads(pickle.dumps(traced))
    results = traced(**arguments), sample.function(**arguments)
    assert_near(*map(torch.utils._pytree.tree_leaves, results))


def test_modules_trace_under_fx_with_lists_and_dicts():
    class Head(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.pyramid = foveal.MultiScaleRoIAlign(["a"], 2, 2)
            self.pools = torch.nn.ModuleList(
                [foveal.RoIAlign(2, 1, 2), foveal.RoIPool(2, 1), foveal.PSRoIAlign(2, 1, 2), foveal.PSRoIPool(2, 1)]
            )

        def forward(self, levels, boxes, shapes):
            x = levels["a"]
            crops = [pool(x, given) for pool in self.pools for given in (boxes, [boxes[0]])]
            return *crops, self.pyramid(levels, boxes, shapes), self.pyramid({"a": x}, [boxes[0]], [(8, 8)])

    inputs, head = ({"a": torch.randn(1, 4, 8, 8)}, [random_rois(3, 1, 8, 8)[:, 1:]], [(8, 8)]), Head()
    assert_near(torch.fx.symbolic_trace(head)(*inputs), head(*inputs))


@pytest.mark.parametrize("name", [name for name in foveal.__all__ if name not in NOT_OPERATORS])
def test_a_wrong_call_raises_a_runtime_error_that_names_the_argument(name):
    for function, arguments in valid_calls(name):
        for argument, value in arguments.items():
            for wrong in [object(), *([2.5, (2, 2.5), 10**30] if type(value) in (int, tuple) else [])]:
                if argument == "canonical_scale" and isinstance(wrong, (int, float)):
                    continue
                with pytest.raises(RuntimeError, match=f"^{name}: {argument} must be .+, but is .+") as caught:
                    function(**arguments | {argument: wrong})
                copy = pickle.loads(pickle.dumps(caught.value))  # as from a worker process
                assert isinstance(copy, ValueError)
                assert (type(copy), str(copy)) == (caught.type, str(caught.value))

            # These are valid for some arguments. The message may blame another argument that no longer fits.
            for odd in odd_values(value):
                error = error_of(function, arguments | {argument: odd})
                assert error is None or re.match(f"{name}: .+ must .+, but .+", error), (argument, odd, error)


@pytest.mark.parametrize("name", [name for name in MODULE_ARGUMENTS if name != "MultiScaleRoIAlign"])
def test_a_wrong_call_of_a_module_is_named_after_its_function(name):
    with pytest.raises(RuntimeError, match=r"^[a-z_23]+: input must be a tensor, but is None"):
        getattr(foveal, name)(*MODULE_ARGUMENTS[name])(None, torch.ones(1, 5))


def test_a_missing_or_unknown_argument_stays_a_type_error():
    for call in (foveal.nms, foveal.RoIAlign, lambda: foveal.RoIPool(2, 1.0, unknown=1)):
        with pytest.raises(TypeError, match="argument"):
            call()


def test_errors_of_the_front_survive_compilation():
    def sample(x):
        return foveal.grid_sample(x, x, "area")

    with pytest.raises(ValueError, match="grid_sample: mode must be"):
        torch.compile(sample, backend="eager")(torch.ones(1, 1, 1, 2))
    with pytest.raises(torch.jit.Error, match="grid_sample: mode must be"):
        script(sample)(torch.ones(1, 1, 1, 2))


@each_function
def test_errors_use_the_callers_names(sample):
    for name, value in arguments_of(sample).items():
        if torch.is_tensor(value):
            misshapen = value.flatten() if name == "cost" else value[..., None, None, None]  # a cost has any batch axes
            with refused(f": {name} must"):
                sample.function(**arguments_of(sample) | {name: misshapen})


@each_function
def test_sizes_may_be_any_sequence(sample):
    arguments = arguments_of(sample)
    for name in {"output_size", "stride", "padding", "dilation"} & set(arguments) if "input" in arguments else ():
        sizes = torch.tensor(arguments[name]).expand(arguments["input"].dim() - 2)
        for size in (sizes, sizes.numpy(), collections.deque(sizes.tolist()), collections.UserList(sizes.numpy())):
            assert torch.equal(sample.function(**arguments | {name: size}), sample.function(**arguments))


@each_entry
def test_every_operator_runs_inside_forward_mode(entry):
    first, *others = entry.inputs(1)
    with Recorder() as recorder:
        entry.call(first.clone().requires_grad_(), *others)
    ((operator, arguments),) = recorder.calls
    with torch.autograd.forward_ad.dual_level():
        duals = torch.utils._pytree.tree_map_only(
            torch.Tensor, lambda x: torch.autograd.forward_ad.make_dual(x, x) if x.is_floating_point() else x, arguments
        )
        actual = torch.utils._pytree.tree_leaves(operator(*duals))
    assert_near(actual, torch.utils._pytree.tree_leaves(operator(*arguments)))


@each_entry
def test_fake_kernels_check_what_the_real_ones_do(entry):
    inputs = entry.inputs(1)
    for index, x in enumerate(inputs):
        for misfit in (x[..., None, None], x.to(torch.complex64)):
            with pytest.raises(RuntimeError) as real:
                entry.call(*inputs[:index], misfit, *inputs[index + 1 :])
            with (
                FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True) as mode,
                refused(str(real.value).splitlines()[0]),
            ):
                entry.call(*map(mode.from_tensor, (*inputs[:index], misfit, *inputs[index + 1 :])))


@pytest.mark.parametrize(("max_output", "most"), [(None, 9), (4, 4), (20, 9)])
def test_a_fake_result_is_no_longer_than_a_real_one_can_be(max_output, most):
    with FakeTensorMode(shape_env=ShapeEnv()):
        boxes, scores = torch.ones(9, 4), torch.ones(9)
        for kept in (
            foveal.nms(boxes, scores, 0.5, max_output),
            foveal.batched_nms(boxes, scores, scores, 0.5, max_output),
        ):
            assert statically_known_true(kept.size(0) <= most)
            assert not statically_known_true(kept.size(0) < most)


@pytest.mark.parametrize("entry", [entry for entry in entries() if entry.differentiable], ids=lambda entry: entry.name)
def test_compiled_autograd_captures_once_for_all_sizes(entry):
    torch._dynamo.reset()
    utils.counters.clear()
    for scale in (1, 4, 7):
        inputs = entry.inputs(scale)
        wanted = [inputs[index].requires_grad_() for index in entry.wrt(inputs)]
        expected, loss = torch.autograd.grad(entry.call(*inputs).sin().sum(), wanted), entry.call(*inputs).sin().sum()
        with compiled_autograd._enable(lambda graph: graph, dynamic=True):
            loss.backward()
        assert_near([x.grad for x in wanted], expected)
    assert utils.counters["compiled_autograd"]["captures"] == 1


@pytest.mark.parametrize("name", sorted(set(foveal.__all__) - NOT_OPERATORS))
def test_a_flag_is_no_other_number_than_0_or_1(name):
    for function, arguments in valid_calls(name):
        parameters = inspect.signature(function).parameters
        for flag in (own for own in parameters if parameters[own].annotation in (bool, bool | None)):
            assert error_of(function, arguments | {flag: numpy.bool_(arguments[flag])}) is None
            is_refused = error_of(function, arguments | {flag: int(bool(arguments[flag]))}) is not None
            assert is_refused == (flag == "diagonal")
            for number in (2, -1, 0.5, torch.tensor(4)):
                assert f"{flag} must be True or False" in error_of(function, arguments | {flag: number})
