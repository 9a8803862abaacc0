"""What every operator does, wherever PyTorch runs it."""

import io
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint

from support import FLOATS, assert_near, refused, value_and_gradients, watching, with_layout
from support.descriptions import Recorder, Wrapper, descriptions, dynamic_sizes, entries
from support.gpu import needs_gpu, operator_names
from support.memory import heap_bytes
from support.torchscript import reloaded, script, trace


def on_each_device(entries):
    on_gpu = [pytest.param(entry.on("cuda"), id=f"{entry.name}-cuda", marks=needs_gpu) for entry in entries]
    return pytest.mark.parametrize("entry", [pytest.param(entry, id=entry.name) for entry in entries] + on_gpu)


every = on_each_device(entries())
differentiable = on_each_device([entry for entry in entries() if entry.differentiable])


def evaluate(entry, inputs, function=None):
    return value_and_gradients(function or entry.call, inputs, entry.wrt(inputs))


def cast(inputs, dtype):
    return [x.to(dtype) if x.is_floating_point() else x for x in inputs]


def of_floats(entry, scale=0):
    """The operator as a function of its floating inputs alone, and a point at which to try it."""
    inputs = entry.inputs(scale)
    wrt = entry.wrt(inputs)

    def function(*floats):
        given = dict(zip(wrt, floats, strict=True))
        return entry.call(*[given.get(i, x) for i, x in enumerate(inputs)])

    return function, tuple(inputs[i].requires_grad_() for i in wrt)


def loss_of(function):
    return lambda *inputs: function(*inputs).sin().sum()


def gradient_of(function):
    return lambda *inputs: torch.autograd.grad(loss_of(function)(*inputs), inputs, create_graph=True)


@pytest.mark.kernels
@differentiable
@pytest.mark.repeatable
def test_first_derivatives(entry):
    assert gradcheck(*of_floats(entry), check_forward_ad=True, check_batched_grad=True)


@pytest.mark.kernels
@differentiable
@pytest.mark.repeatable
def test_second_derivatives(entry):
    assert gradgradcheck(*of_floats(entry), check_fwd_over_rev=True, fast_mode=True)


@differentiable
@pytest.mark.kernels
@pytest.mark.repeatable
def test_third_and_fourth_derivatives(entry):
    function, point = of_floats(entry)
    options = {"fast_mode": True, "check_undefined_grad": False}
    assert gradgradcheck(gradient_of(function), point, check_fwd_over_rev=True, **options)
    second = gradient_of(lambda *inputs: torch.cat([g.flatten() for g in gradient_of(function)(*inputs)]) / 10)
    assert gradgradcheck(second, point, **options)


@differentiable
@pytest.mark.kernels
def test_each_gradient_alone_is_the_same(entry):
    inputs = entry.inputs(1)
    together = evaluate(entry, inputs)[1:]
    alone = [value_and_gradients(entry.call, inputs, [i])[1] for i in entry.wrt(inputs)]
    assert_near(alone, together)


@differentiable
def test_func_transforms(entry):
    function, point = of_floats(entry)
    every_input = tuple(range(len(point)))
    loss = loss_of(function)
    assert_near(torch.func.grad(loss, every_input)(*point), torch.autograd.grad(loss(*point), point))

    jacobian = torch.autograd.functional.jacobian(function, point)
    assert_near(torch.func.jacrev(function, every_input)(*point), jacobian)
    assert_near(torch.func.jacfwd(function, every_input)(*point), jacobian)
    tangents = tuple(torch.randn_like(x) for x in point)
    pushed = sum(torch.tensordot(j, t, t.dim()) for j, t in zip(jacobian, tangents, strict=True))
    assert_near([torch.func.jvp(function, point, tangents)[1]], [pushed])

    hessian = sum(torch.autograd.functional.hessian(loss, point), ())
    assert_near(sum(torch.func.hessian(loss, every_input)(*point), ()), hessian)
    assert_near(sum(torch.func.jacfwd(torch.func.jacfwd(loss, every_input), every_input)(*point), ()), hessian)


@differentiable
def test_vmap_calls_each_operator_once(entry):
    function, first = of_floats(entry)
    points = [first, of_floats(entry)[1], of_floats(entry)[1]]

    def value_and_grad(*inputs):
        return function(*inputs), *torch.func.grad(loss_of(function), tuple(range(len(inputs))))(*inputs)

    with Recorder() as single:
        value_and_grad(*first)
    for dims in itertools.product([None, 1], repeat=len(first)):
        if not any(dims):
            continue
        chosen = [[first[i] if dim is None else point[i] for i, dim in enumerate(dims)] for point in points]
        stacked = [first[i] if dim is None else torch.stack([p[i] for p in points], dim) for i, dim in enumerate(dims)]
        with Recorder() as mapped:
            actual = torch.vmap(value_and_grad, dims)(*stacked)
        looped = zip(*[value_and_grad(*inputs) for inputs in chosen], strict=True)
        assert_near(actual, [torch.stack(results) for results in looped])
        assert len(mapped.calls) == len(single.calls)


@differentiable
def test_checkpointing(entry):
    inputs = entry.inputs(1)
    recomputed = evaluate(entry, inputs, lambda *x: checkpoint(entry.call, *x, use_reentrant=False))
    assert_near(recomputed, evaluate(entry, inputs))


@every
def test_opcheck_of_every_operator_involved(entry):
    with Recorder() as recorder:
        if entry.differentiable:
            function, point = of_floats(entry)
            gradient_of(gradient_of_first(function))(*point)
        else:
            entry.call(*entry.inputs(0))

    def trainable(x):
        return x.detach().clone().requires_grad_(x.is_floating_point() and entry.differentiable)

    for operator, arguments in dict(recorder.calls).items():
        torch.library.opcheck(operator, torch.utils._pytree.tree_map_only(torch.Tensor, trainable, arguments))
    assert recorder.calls


def gradient_of_first(function):
    return lambda *inputs: sum(gradient.square().sum() for gradient in gradient_of(function)(*inputs))


@every
def test_compile_once_for_all_sizes(entry):
    torch._dynamo.reset()
    compiled = torch.compile(entry.call, fullgraph=True, dynamic=True)
    with torch.fx.experimental._config.patch(use_duck_shape=False):
        for scale in (1, 2):
            inputs = cast(entry.inputs(scale), torch.float32)
            with torch.compiler.set_stance("default" if scale == 1 else "fail_on_recompile"):
                assert_near(evaluate(entry, inputs, compiled), evaluate(entry, inputs))


@differentiable
def test_compiled_autograd(entry):
    torch._dynamo.reset()
    for scale in (0, 1):
        function, point = of_floats(entry, scale)
        expected = torch.autograd.grad(loss_of(function)(*point), point)
        loss = loss_of(function)(*point)
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
            loss.backward()
        assert_near([x.grad for x in point], expected)


@every
def test_export_for_other_sizes(entry):
    traced, other = entry.inputs(1), entry.inputs(2)
    sizes = dynamic_sizes(traced, other)
    file = io.BytesIO()
    torch.export.save(torch.export.export(Wrapper(entry.call), tuple(traced), dynamic_shapes=(sizes,)), file)
    assert_near([torch.export.load(file).module()(*other)], [entry.call(*other)])


@every
def test_script_and_trace(entry):
    inputs = entry.inputs(2)
    for function in (script(entry.call), trace(entry.call, entry.inputs(1))):
        assert_near(evaluate(entry, inputs, reloaded(function)), evaluate(entry, inputs))


@differentiable
def test_meta_tensors_give_the_layout(entry):
    inputs = [with_layout(x, "channels_last") for x in entry.inputs(1)]
    for shaped, real in zip(evaluate(entry, [x.to("meta") for x in inputs]), evaluate(entry, inputs), strict=True):
        assert (shaped.shape, shaped.stride(), shaped.dtype) == (real.shape, real.stride(), real.dtype)


@pytest.mark.kernels
@differentiable
@pytest.mark.parametrize("layout", ["contiguous", "channels_last", "reversed", "sliced"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_types_and_strides(entry, dtype, layout):
    for scale in (0, 4):
        inputs = [with_layout(x, layout) for x in cast(entry.inputs(scale), dtype)]
        actual = evaluate(entry, inputs)
        assert actual[0].dtype == (torch.promote_types(dtype, torch.float32) if entry.has_wide_result else dtype)
        assert {x.dtype for x in actual[1:]} == {dtype}
        # 16-bit types are computed in float32, so there they make the same choices at every border.
        reference = cast([x.contiguous() for x in inputs], torch.float64 if dtype.itemsize > 2 else torch.float32)
        assert_near(actual, evaluate(entry, reference))


@differentiable
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.kernels
def test_coordinates_keep_their_precision(entry, autocast):
    inputs = cast(entry.inputs(2), torch.float32)
    mixed = [x if i in entry.coordinates else cast([x], torch.bfloat16)[0] for i, x in enumerate(inputs)]
    with torch.autocast(entry.device, torch.bfloat16, enabled=autocast):
        actual = evaluate(entry, mixed)
    is_wide = entry.has_wide_result or (autocast and entry.autocasts_to_float32)
    assert actual[0].dtype == (torch.float32 if is_wide else torch.bfloat16)
    assert [gradient.dtype for gradient in actual[1:]] == [mixed[i].dtype for i in entry.wrt(mixed)]
    assert_near(actual, evaluate(entry, cast(mixed, torch.float32)))


@pytest.mark.kernels
@every
@pytest.mark.repeatable
def test_any_number_of_threads_gives_the_same_bits(entry, request):
    inputs = cast(entry.inputs(13), torch.float32)
    # Suppression is sequential, except in strips.
    route = request.node.route
    is_sequential = entry.name in ("nms", "batched_nms", "nms_rotated", "soft_nms") and not route.get("strips")
    results = []
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        with watching(route | {"all threads": True}) as counts:
            results.append(evaluate(entry, inputs))
        if request.config.getoption("--backend") == entry.device == "cpu" and not is_sequential:
            assert (counts.get("turns of further threads", 0) > 0) == (threads > 1)
    torch.testing.assert_close(results[1:], results[:-1], rtol=0, atol=0)


@every
@pytest.mark.repeatable
def test_eight_callers_at_once(entry):
    calls = [cast(entry.inputs(3 + i % 4), torch.float32) for i in range(24)]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda inputs: evaluate(entry, inputs), calls))
    torch.testing.assert_close(together, [evaluate(entry, inputs) for inputs in calls], rtol=0, atol=0)


@every
def test_memory_is_flat_over_ten_thousand_calls(entry):
    inputs = cast(entry.inputs(0), torch.float32)
    wanted = [inputs[i].requires_grad_() for i in entry.wrt(inputs)]
    seed = torch.ones_like(entry.call(*inputs))

    def heap_after(calls):
        for _ in range(calls):
            result = entry.call(*inputs)
            if wanted:
                torch.autograd.grad(result, wanted, seed)
        return heap_bytes() if entry.device == "cpu" else torch.cuda.memory_allocated()

    warm = heap_after(100)
    assert heap_after(10_000) - warm < 100_000  # malloc's smallest block, lost in each call, would make 320,000


def calls_of_all_orders(entry, scale=0, layout="contiguous"):
    inputs = [with_layout(x, layout) for x in cast(entry.inputs(scale), torch.float32)]
    wanted = [inputs[index].requires_grad_() for index in entry.wrt(inputs)]
    with torch.no_grad():
        entry.call(*inputs)
    if wanted:
        slopes = torch.autograd.grad(entry.call(*inputs).sin().sum(), wanted, create_graph=True)
        sum(slope.square().sum() for slope in slopes).backward()


def test_every_registered_operator_is_described():
    with Recorder() as recorder:
        for entry in entries():
            calls_of_all_orders(entry)
    assert {operator._opname for operator, _ in recorder.calls} == set(operator_names())


@pytest.mark.parametrize("folder", descriptions())
def test_the_described_routes_are_taken_and_leave_no_choice_out(folder):
    description, seen = descriptions()[folder], set()
    for choices, entry in itertools.product(description.routes_on("cpu"), description.entries):
        with watching(choices) as counts:
            calls_of_all_orders(entry, 2)
        seen |= set(counts)
    offered = {name.removeprefix("not ") for name in seen if " of " not in name}  # the others are tallies
    assert offered <= {name for own in descriptions().values() for choices in own.routes for name in choices} | {
        "all threads"
    }
    forced = {
        name if is_taken else f"not {name}" for choices in description.routes for name, is_taken in choices.items()
    }
    assert forced - {"not in place"} <= seen  # these inputs are planar


def test_a_route_that_does_not_exist_is_refused():
    with refused("no route named 'short cut'"), watching({"short cut": True}):
        pass
