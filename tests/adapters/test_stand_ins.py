"""The modules that stand in for compiled extensions. mmcv's has a file of its own."""

import importlib
import itertools
import pickle
import sys
import sysconfig
from types import ModuleType

import pytest
import scipy.ndimage
import torch
from torch.nn import functional
from torchvision.ops import deform_conv2d

import foveal
from adapters import detectron2_calls
from deform_attn.calls import attention_inputs
from foveal import _plain
from support import assert_near, run, value_and_gradients
from support.torchscript import trace

LEVELS = [(6, 5), (3, 2)]


@pytest.fixture
def provided(monkeypatch):
    """Imports a stand-in, into a package that is empty."""

    def provide(name):
        package = ModuleType(name.partition(".")[0])
        package.__path__ = []
        if "." in name:
            monkeypatch.setitem(sys.modules, package.__name__, package)
        with foveal.accelerate():
            return importlib.import_module(name)

    return provide


def assert_matches(forward, backward, definition, inputs):
    """`backward(grad)` returns the gradients of all the floating inputs."""
    leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    expected = definition(*leaves)
    grad = torch.randn_like(expected)
    gradients = torch.autograd.grad(expected, [x for x in leaves if x.requires_grad], grad, materialize_grads=True)
    actual = [forward(), *backward(grad)]
    assert_near(actual, [expected.detach(), *gradients])
    assert all(x.is_contiguous() for x in actual)


@pytest.mark.parametrize("name", ["MultiScaleDeformableAttention", "groundingdino._C"])
def test_attention(provided, name):
    module, inputs = provided(name), attention_inputs(2, 7, 2, 4, LEVELS, 3)
    assert_matches(
        lambda: module.ms_deform_attn_forward(*inputs, 64),
        lambda grad: module.ms_deform_attn_backward(*inputs, grad, 64),
        _plain.deform_attn,
        inputs,
    )


def test_attention_with_logits(provided):
    module, (value, shapes, starts, places, logits) = provided("DCNv4.ext"), attention_inputs(2, 7, 2, 4, LEVELS, 3)

    def by_definition(value, shapes, starts, joined):
        weights = joined[..., 12:].softmax(-1).view(logits.shape)
        return _plain.deform_attn(value, shapes, starts, joined[..., :12].view(places.shape), weights)

    inputs = [value, shapes, starts, torch.cat([places.flatten(3), logits.flatten(3)], 3)]
    assert_matches(
        lambda: module.flash_deform_attn_forward(*inputs, 64, 3, 8, 128),
        lambda grad: module.flash_deform_attn_backward(*inputs, grad, 64, 3, 1, 128),
        by_definition,
        inputs,
    )


WINDOW = 3, 5, 2, 1, 1, 2, 1, 2, 2, 3, 1.5  # the kernel, stride, padding and dilation, groups, depth and offset_scale


def aggregate(x, offset, mask, removes_centre):
    if removes_centre:
        offset, mask = (
            torch.cat([t[:, :, :, :, :7], 0 * t[:, :, :, :, :1], t[:, :, :, :, 7:]], 4) for t in (offset, mask)
        )
    return _plain.deform_aggregate(x, offset, mask, (3, 5), (2, 1), (1, 2), (1, 2), 1.5)


@pytest.mark.parametrize("last", [(), (0,), (1,)], ids=["version 1.0", "with centre", "without centre"])
def test_dcnv3(provided, last):
    module, taps = provided("DCNv3"), 15 - sum(last)
    inputs = [torch.randn(2, *shape).double() for shape in ((5, 9, 6), (3, 5, 4 * taps), (3, 5, 2 * taps))]
    assert_matches(
        lambda: module.dcnv3_forward(*inputs, *WINDOW, 256, *last),
        lambda grad: module.dcnv3_backward(*inputs, *WINDOW, grad, 256, *last),
        lambda x, o, m: aggregate(x, o.unflatten(3, (2, taps, 2)), m.unflatten(3, (2, taps)), any(last)),
        inputs,
    )


def test_a_dcnv3_sample_has_no_slope_from_minus_one_down(provided):
    x, window = torch.rand(1, 4, 5, 2) + 1, (3, 3, 1, 1, 1, 1, 1, 1, 1, 2, 1.0)
    inputs = x, torch.zeros(1, 4, 5, 18), torch.ones(1, 4, 5, 9)
    slopes = provided("DCNv3").dcnv3_backward(*inputs, *window, torch.ones_like(x), 256)[1].view(4, 5, 3, 3, 2)
    for row, column, dx, dy in itertools.product(range(3), range(4), range(3), range(3)):
        assert slopes[row, column, dx, dy].any() == (row + dy > 0 and column + dx > 0)


@pytest.mark.parametrize(("removes_centre", "is_logits"), [(0, False), (1, True)])
def test_dcnv4(provided, removes_centre, is_logits):
    module, taps = provided("DCNv4.ext"), 15 - removes_centre

    def by_definition(x, joined):
        offset, mask = joined[..., : 6 * taps].unflatten(3, (2, -1)).split([2 * taps, taps], 4)
        return aggregate(x, offset.unflatten(4, (-1, 2)), mask.softmax(4) if is_logits else mask, removes_centre)

    inputs, last = (
        [torch.randn(2, 5, 9, 6).double(), torch.randn(2, 3, 5, 96).double()],
        (removes_centre, 8, 64, is_logits),
    )
    assert_matches(
        lambda: module.dcnv4_forward(*inputs, *WINDOW, 256, *last),
        lambda grad: module.dcnv4_backward(*inputs, *WINDOW, 256, grad, *last),
        by_definition,
        inputs,
    )


def test_rafts_lookup(provided):
    def by_definition(a, b, places):
        sets = [
            _plain.correlation(a.movedim(3, 1), b.movedim(3, 1), 2, own.movedim(3, 1))
            for own in places.detach().unbind(1)
        ]
        return torch.stack(sets, 1).transpose(2, 3).flatten(2, 3)

    module = provided("alt_cuda_corr")
    inputs = [
        torch.randn(2, 5, 6, 8).double(),
        torch.randn(2, 3, 4, 8).double(),
        4 * torch.rand(2, 3, 5, 6, 2).double(),
    ]
    assert_matches(
        lambda: module.forward(*inputs, 2)[0], lambda grad: module.backward(*inputs, grad, 2), by_definition, inputs
    )


@pytest.mark.parametrize(
    "options",
    [
        ((1, 1), (5, 5), (1, 1), (0, 0), (1, 1), (1, 1)),
        ((1, 1), (1, 7), (2, 1), (0, 0), (1, 1), (3, 2)),
        ((3, 2), (4, 3), (2, 3), (2, 1), (2, 1), (2, 3)),
        ((2, 2), (1, 2), (1, 1), (1, 0), (1, 3), (1, 1)),
    ],
)
def test_correlation_sampler(provided, options):
    kernel, patch, stride, padding, dilation, spacing = options

    def by_definition(first, second):
        padded, ones = functional.pad(second, [20] * 4), first.new_ones(1, 3, *kernel)
        steps = [
            [20 + (i - (size - 1) // 2) * own for i in range(size)] for size, own in zip(patch, spacing, strict=True)
        ]
        products = [first * padded[:, :, y : y + 9, x : x + 12] for y, x in itertools.product(*steps)]
        sums = [functional.conv2d(own, ones, None, stride, padding, dilation) for own in products]
        return torch.cat(sums, 1).unflatten(1, patch)

    layer, maps = (
        provided("spatial_correlation_sampler").SpatialCorrelationSampler(*options),
        list(torch.randn(2, 2, 3, 9, 12).double()),
    )
    stored = pickle.dumps(layer)
    assert b"foveal" not in stored
    assert_near(value_and_gradients(pickle.loads(stored), maps), value_and_gradients(by_definition, maps))


def test_sam2s_components(provided):
    masks = (torch.rand(2, 1, 12, 14) > 0.6).byte()
    labels, areas = provided("sam2._C").get_connected_componnets(masks)
    expected = torch.from_numpy(scipy.ndimage.label(masks[1, 0], torch.ones(3, 3))[0])
    assert torch.equal(labels[1, 0], expected)
    assert torch.equal(areas[1, 0], (expected.flatten().bincount()[expected] * masks[1, 0]).int())


def test_detectron2s_values_are_those_of_its_compiled_operators(provided):
    provided("detectron2._C")
    record = torch.load(detectron2_calls.RECORD)
    actual = detectron2_calls.results(record["inputs"], torch.ops.detectron2)
    torch.testing.assert_close(actual, record["results"], rtol=1e-4, atol=1e-4)


def test_detectron2s_convolutions(provided):
    module, none = provided("detectron2._C"), torch.empty(0)
    shapes = (2, 4, 9, 11), (6, 2, 3, 2), (6,), (2, 24, 5, 13), (2, 12, 5, 13)
    x, weight, bias, offset, mask = inputs = [torch.randn(shape).double() for shape in shapes]
    window, output = ((2, 1), (1, 2), (1, 2)), torch.empty(2, 6, 5, 13).double()
    for_x, for_weight, for_bias, for_offset, for_mask = gradients = [torch.zeros_like(own) for own in inputs]
    x_first, y_first = (2, 3, 1, 2, 2, 1, 2, 1, 2, 2), (3, 2, 2, 1, 1, 2, 1, 2, 2, 2, True)

    def plain_backward(grad):
        module.deform_conv_backward_input(x, offset, grad, for_x, for_offset, weight, none, *x_first, 2)
        module.deform_conv_backward_filter(x, offset, grad, for_weight, none, none, *x_first, 1, 2)
        return for_x, for_weight, for_offset

    def modulated_backward(grad):
        module.modulated_deform_conv_backward(x, weight, bias, none, offset, mask, none, *gradients, grad, *y_first)
        return for_x, for_weight, for_bias, for_offset, for_mask

    module.deform_conv_forward(x, weight, offset, output, none, none, *x_first, 2)
    assert_matches(
        lambda: output, plain_backward, lambda x, w, o: deform_conv2d(x, o, w, None, *window), [x, weight, offset]
    )
    module.modulated_deform_conv_forward(x, weight, bias, none, offset, mask, output, none, *y_first)
    assert_matches(
        lambda: output, modulated_backward, lambda x, w, b, o, m: deform_conv2d(x, o, w, b, *window, m), inputs
    )


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_which_modules_are_replaced(tmp_path):
    """One that imports stays. One that fails, one that is missing, and a mere folder of sources get stand-ins."""
    broken = "MultiScaleDeformableAttention" + sysconfig.get_config_var("EXT_SUFFIX")
    write(tmp_path, {broken: "no library", "DCNv3.py": "own = 1", "alt_cuda_corr/setup.py": "", "sam2/__init__.py": ""})
    program = """
import foveal, importlib.util, sys
with foveal.accelerate(skip="spatial_correlation_sampler") as acceleration:
    import DCNv3, MultiScaleDeformableAttention, alt_cuda_corr
    from sam2 import _C
    assert importlib.util.find_spec("spatial_correlation_sampler") is None
    try:
        _C.fill_holes()
    except NotImplementedError as error:
        print(error)
assert DCNv3.own == 1 and DCNv3.__file__.endswith("DCNv3.py") and alt_cuda_corr.forward.__name__ == "forward"
assert sys.modules["sam2._C"] is _C and importlib.util.find_spec("spatial_correlation_sampler") is None
print(*map(acceleration.report().adapters.get, ["DCNv3", "sam2", "DCNv4", "MultiScaleDeformableAttention"]), sep="\\n")
"""
    *lines, last = run(sys.executable, "-c", program, cwd=tmp_path).splitlines()
    assert lines == [
        "foveal stands in for sam2._C, and lacks fill_holes. Build sam2 to use it.",
        "left alone: DCNv3 is Python code",
        "active, as a stand-in for sam2._C, which is not built",
        "not imported",
    ]
    assert last.startswith("active, as a stand-in for MultiScaleDeformableAttention, which failed to load (ImportError")


def test_a_program_under_foveal_run_finds_what_its_libraries_expect(tmp_path):
    """It imports an extension before torch, and has callers that ask as InternImage's and detectron2's do."""
    refusal = "def {}(*_): raise NotImplementedError\n"
    files = {
        "caller.py": "import DCNv3, pkg_resources\nversion = float(pkg_resources.get_distribution('DCNv3').version)",
        "detectron2/__init__.py": "",
        "detectron2/layers/deform_conv.py": refusal.format("deform_conv") + "from detectron2 import _C",
        "detectron2/evaluation/fast_eval_api.py": "from detectron2 import _C\nCOCOeval, COCOeval_opt = 'plain', 'fast'",
        "main.py": """
import caller, sys, torch
from detectron2.evaluation.fast_eval_api import COCOeval_opt
from detectron2.layers.deform_conv import deform_conv
x, offset, weight = torch.rand(1, 2, 4, 4) + 1, torch.zeros(1, 18, 4, 4, requires_grad=True), torch.ones(1, 2, 3, 3)
result = deform_conv(x, offset, weight, 1, 1, 1, 1, 1)
torch.testing.assert_close(result, torch.nn.functional.conv2d(x, weight, padding=1))
result.sum().backward()
assert not offset.grad[0, :6, 0].any() and offset.grad[0, 8:10, 0].all()
assert "pkg_resources" not in sys.modules or hasattr(sys.modules["pkg_resources"], "working_set")
print(caller.version, COCOeval_opt)
""",
    }
    write(tmp_path, files)
    assert run(sys.executable, "-m", "foveal", "run", "main.py", cwd=tmp_path) == "1.1 plain\n"


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"DCNv3/layers.py": "print('ok')", "main.py": "from DCNv3 import layers"}, ["main.py"]),
        ({"DCNv3/layers.py": "import sys; print('torch' in sys.modules or 'ok')"}, ["-m", "DCNv3.layers"]),
        ({"DCNv3.py": "print('ok')"}, ["-m", "DCNv3"]),
        ({"DCNv3.py": "import absent"}, ["-c", "import torch\ntry: import DCNv3\nexcept ImportError: print('ok')"]),
        (
            {"DCNv3.py": "import builtins\nif hasattr(builtins, 'seen'): print('ok')\nbuiltins.seen = 1"},
            ["-c", "import importlib, torch, DCNv3; importlib.reload(DCNv3)"],
        ),
        (
            {"alt_cuda_corr/setup.py": "print('ok')"},
            ["-c", "from alt_cuda_corr import forward, setup; import alt_cuda_corr as a; assert not hasattr(a, 'x')"],
        ),
        ({}, ["--skip=DCNv3", "-c", "import importlib.util; print(importlib.util.find_spec('DCNv3') or 'ok')"]),
        (
            {"spatial_correlation_sampler/__init__.py": "import spatial_correlation_sampler_backend as own"},
            ["-c", "import spatial_correlation_sampler as s; s.own.forward, s.own.backward; print('ok')"],
        ),
    ],
)
def test_python_code_keeps_its_place(tmp_path, files, words):
    write(tmp_path, files)
    assert run(sys.executable, "-m", "foveal", "run", *words, cwd=tmp_path) == "ok\n"


def test_a_sample_at_nan_is_skipped(provided):
    value, shapes, starts, places, weights = attention_inputs(1, 3, 2, 4, LEVELS, 2)
    x, mask, window = torch.rand(1, 4, 5, 2), torch.rand(1, 4, 5, 9), (3, 3, 1, 1, 1, 1, 1, 1, 1, 2, 1.0)
    attention, dcn, detectron2 = map(provided, ["MultiScaleDeformableAttention", "DCNv3", "detectron2._C"])

    def attend(places):
        result = attention.ms_deform_attn_forward(value, shapes, starts, places, weights, 1)
        return result, *attention.ms_deform_attn_backward(value, shapes, starts, places, weights, result, 1)

    def aggregate(offset):
        return dcn.dcnv3_forward(x, offset, mask, *window, 1), *dcn.dcnv3_backward(x, offset, mask, *window, x, 1)

    def convolve(offset):
        planes, weight, options = x.movedim(3, 1), torch.ones(2, 2, 3, 3), (3, 3, *[1] * 9)
        output, *gradients = map(torch.zeros_like, (planes, planes, offset))
        detectron2.deform_conv_forward(planes, weight, offset, output, None, None, *options)
        detectron2.deform_conv_backward_input(planes, offset, output, *gradients, weight, None, *options)
        return output, *gradients

    for call, points in ((attend, places), (aggregate, torch.rand(1, 4, 5, 18)), (convolve, torch.rand(1, 18, 4, 5))):
        is_lost = torch.rand(points.shape) < 0.2
        assert_near(call(points.masked_fill(is_lost, torch.nan)), call(points.masked_fill(is_lost, 99)))


def test_detectron2s_convolution_takes_what_autocast_gives_it(provided):
    module, options = provided("detectron2._C"), (3, 3, *[1] * 9)
    inputs = [torch.rand(shape).bfloat16().float() for shape in ((1, 2, 4, 5), (1, 18, 4, 5), (2, 2, 3, 3))]

    def results(x, offset, weight):
        output, for_x, for_offset, for_weight = map(torch.zeros_like, (x, x, offset, weight))
        module.deform_conv_forward(x, weight, offset, output, None, None, *options)
        module.deform_conv_backward_input(x, offset, x, for_x, for_offset, weight, None, *options)
        module.deform_conv_backward_filter(x, offset, x, for_weight, None, None, *options, 1)
        return output, for_x, for_offset, for_weight

    assert_near(results(inputs[0].bfloat16(), inputs[1].bfloat16(), inputs[2]), results(*inputs), 1e-2)


def test_traced_stand_ins_follow_their_inputs(provided):
    names = "MultiScaleDeformableAttention", "DCNv3", "DCNv4.ext", "alt_cuda_corr", "spatial_correlation_sampler"
    attention, v3, v4, raft, sampler, sam2 = map(provided, [*names, "sam2._C"])

    def results(x, moves, value, shapes, starts, places, weights):
        joined, window = torch.cat([places.flatten(3), weights.flatten(3)], 3), (3, 3, 1, 1, 1, 1, 1, 1, 1, 2, 1.0, 1)
        return (
            attention.ms_deform_attn_forward(value, shapes, starts, places, weights, 1),
            v4.flash_deform_attn_forward(value, shapes, starts, joined),
            v3.dcnv3_forward(x, moves[..., :16], moves[..., 16:24], *window, 1),
            v4.dcnv4_forward(x, moves, *window, 0, 8, 8, True),
            *raft.forward(x, x, moves[:, None, ..., :2], 1),
            sampler.spatial_correlation_sample(x, x, 1, 3, 1, 1),
            *sam2.get_connected_componnets(moves[:, :1] > 0.5),
        )

    example, other = (
        (torch.rand(n, 3 + n, 5, 2), torch.rand(n, 3 + n, 5, 32), *attention_inputs(n, 3 + n, 2, 4, LEVELS[:n], 2))
        for n in (2, 1)
    )
    assert_near(trace(results, example)(*other), results(*other))
