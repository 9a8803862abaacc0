import functools
import io
import sys

import pytest
import torch
import torchvision.ops

import foveal
from deform_attn.calls import uneven_inputs
from support import MB, assert_near, random_rois, run
from support.boxes import MEASURES, PENALISED, random_boxes
from support.descriptions import Wrapper, entries
from support.exports import export
from support.memory import scratch_bytes
from support.regions import map_and_boxes
from support.sampling import near_identity, photo
from support.torchscript import trace

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)
both = pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])


@pytest.fixture(scope="module", autouse=True)
def _read_torchlib_once():
    """The exporter lists torch's own operators anew for each model, which is over half of a small export's time."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ONNXRegistry, "from_torchlib", staticmethod(functools.cache(ONNXRegistry.from_torchlib)))
        yield


def floats(inputs):
    return tuple(x.float() if x.is_floating_point() else x for x in inputs)


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript", "program"])
@pytest.mark.parametrize("entry", entries(), ids=lambda entry: entry.name)
def test_every_operator_on_other_sizes(entry, exporter):
    traced, other = floats(entry.inputs(1)), floats(entry.inputs(2))
    if not entry.has_onnx_form:
        with pytest.raises(Exception, match=r"foveal::\w+ cannot be exported to ONNX"):
            export(entry.call, traced, other, exporter)
        return
    exported = export(entry.call, traced, other, exporter)
    calls = [other]
    if entry.per_box:
        calls.append(tuple(x[:0] if index in entry.per_box else x for index, x in enumerate(other)))
    for inputs in calls:
        assert_near(exported(*inputs), [entry.call(*inputs)])


@both
def test_whole_numbers_where_rounding_decides(exporter):
    def model(x, rois):
        return (
            foveal.ps_roi_align(x, rois, 3, 0.5),
            foveal.ps_roi_pool(x, rois, 3, 0.5),
            foveal.roi_pool(x, rois, 7, 0.5),
        )

    x, rois = floats(map_and_boxes(20, channels=9))
    inputs = x[:, :18], torch.cat([rois[:, :3], rois[:, 3:] + 1], dim=1).round()
    assert_near(export(model, inputs, inputs, exporter)(*inputs), model(*inputs), 3e-4)


@pytest.mark.parametrize("pool", [foveal.ps_roi_pool, foveal.ps_roi_align])
def test_bins_of_whole_sizes_in_openvino(pool):
    openvino = pytest.importorskip("openvino")
    x, sides = torch.rand(1, 49, 60, 60) + 100, torch.arange(1.0, 57)
    rois = torch.stack([0 * sides, 0 * sides + 2, 0 * sides + 1, sides + 2, sides.flip(0) + 1], dim=1)
    model, file = Wrapper(lambda x, rois: pool(x, rois, 7)).eval(), io.BytesIO()
    torch.onnx.export(model, (x, rois), file, dynamo=False, input_names=["x", "rois"])
    core = openvino.Core()
    compiled = core.compile_model(core.read_model(file.getvalue()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    result = torch.tensor(compiled({"x": x.numpy(), "rois": rois.numpy()})[0])
    torch.testing.assert_close(result, pool(x, rois, 7), rtol=0, atol=1e-3)


@both
def test_nms_at_its_edges(exporter):
    def model(boxes, scores, classes):
        return (
            foveal.nms(boxes, scores, 0.3),
            foveal.batched_nms(boxes, scores, classes, 0.3),
            foveal.nms(boxes, scores, 0.5, 3),
        )

    boxes = torch.tensor(
        [[0.0, 0, 10, 1], [0, 0, 3, 1], [10, 1, 0, 0], [-9, -9, -1, -1], [-9, -9, -1, -1], [4, 4, 4, 4]]
    )
    inputs = boxes, torch.tensor([0.9, 0.8, -0.5, -2, -2, 0.9]), torch.tensor([7, 7, 7, -1, 2**40, 7])
    assert_near(export(model, inputs, inputs, exporter)(*inputs), model(*inputs))


def test_box_iou_in_every_format_and_mode():
    def model(*lists):
        return [
            foveal.box_iou(x, x[:7] + 0.3, *measure) for x, measure in zip(lists, MEASURES + PENALISED, strict=True)
        ]

    inputs = floats(random_boxes(fmt, 30) for fmt, _ in MEASURES + PENALISED)
    assert_near(export(model, inputs, inputs, "torchscript")(*inputs), model(*inputs), 1e-4)


def test_flags_of_pasted_masks():
    def model(masks, boxes):
        return foveal.paste_masks(masks, boxes, (20, 30), 0.5)

    inputs = torch.rand(3, 5, 4), torch.tensor([[2.5, 3, 17, 26], [9, 9, 3, 15], [4, 4, 4, 9]])
    assert torch.equal(export(model, inputs, inputs, "dynamo")(*inputs)[0], model(*inputs))


def test_adaptive_sampling_of_rotated_boxes_is_refused():
    inputs = torch.rand(1, 1, 5, 5), torch.zeros(1, 6)
    with pytest.raises(Exception, match=r"roi_align_rotated .* sampling_ratio above 0"):
        export(foveal.RoIAlignRotated(2), inputs, inputs, "torchscript")


@both
def test_modules_with_parameters_and_lists_of_boxes(exporter):
    class Head(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.convolve = foveal.DeformConv2d(3, 4, 1, bias=False)
            self.pyramid = foveal.MultiScaleRoIAlign(["fine", "coarse"], 2, 2, canonical_scale=16)
            self.pool = foveal.RoIPool(2, 0.125)

        def forward(self, x, offset, boxes):
            fine = self.convolve(x, offset)
            return self.pyramid({"fine": fine, "coarse": fine[:, :, ::2, ::2]}, [boxes], [(64, 64)]), self.pool(
                fine, [boxes]
            )

    head, maps = Head(), (torch.randn(1, 3, 8, 8), torch.randn(1, 2, 8, 8))
    traced, other = ((*maps, floats(map_and_boxes(scale))[1][:, 1:]) for scale in (1, 4))
    assert_near(export(head, traced, other, exporter)(*other), head(*other))


@both
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample_options(exporter, mode):
    def model(x, grid):
        return [
            foveal.grid_sample(x, grid, mode, p, c) for p in ("zeros", "border", "reflection") for c in (False, True)
        ]

    inputs = torch.randn(1, 2, 5, 6), torch.randn(1, 9, 9, 2)
    assert_near(export(model, inputs, inputs, exporter, opset_version=18)(*inputs), model(*inputs))


@pytest.mark.parametrize(
    ("exporter", "name", "opset", "needed"),
    [
        ("torchscript", "roi_align", 15, 16),
        ("torchscript", "deform_conv2d", 18, 19),
        ("dynamo", "deform_conv2d", 18, 19),
        ("dynamo", "grid_sample_volume", 19, 20),
    ],
)
def test_a_low_opset_is_refused_by_name(exporter, name, opset, needed):
    entry = next(entry for entry in entries() if entry.name == name)
    with pytest.raises(Exception, match=f"needs opset_version {needed} or higher, but this is {opset}"):
        export(entry.call, floats(entry.inputs(1)), entry.inputs(1), exporter, opset_version=opset)


@both
def test_a_negative_threshold_is_refused(exporter):
    inputs = torch.rand(3, 4), torch.rand(3)
    with pytest.raises(Exception, match="iou_threshold of at least 0"):
        export(lambda boxes, scores: foveal.nms(boxes, scores, -1.0), inputs, inputs, exporter)


@pytest.mark.parametrize("imports", ["foveal, torch", "torch.onnx, onnxscript.function_libs.torch_lib.ops, foveal"])
def test_any_order_of_imports(imports, tmp_path):
    program = f"""
import {imports}
inputs = torch.ones(1, 1, 4, 4), torch.ones(2, 5) / 2
for dynamo in (False, True):
    torch.onnx.export(foveal.RoIAlign(2, 1.0, 2), inputs, "file.onnx", dynamo=dynamo)
print("exported")
"""
    assert run(sys.executable, "-c", program, cwd=tmp_path).endswith("exported\n")


@both
def test_a_bicubic_volume_is_refused(exporter):
    def model(x, grid):
        return foveal.grid_sample(x, grid, "bicubic")

    inputs = torch.randn(1, 2, 4, 5, 6), torch.randn(1, 2, 3, 3, 3)
    with pytest.raises(Exception, match='a volume needs mode="bilinear"'):
        export(model, inputs, inputs, exporter)


@both
def test_inverted_boxes(exporter):
    def model(x, rois):
        return foveal.roi_align(x, rois, 2, aligned=True), foveal.ps_roi_align(x, rois, 2)

    inputs = torch.randn(1, 4, 9, 9), torch.tensor([[0.0, 8, 1, 1, 7], [0, 8, 8, 0, 0], [0, 1, 1, 6, 7]])
    assert_near(export(model, inputs, inputs, exporter)(*inputs), model(*inputs))


@pytest.mark.parametrize("sizes", [[25] * 1200, [9000, 600, 70] + [1] * 5000], ids=["even", "skewed"])
def test_batched_nms_takes_memory_linear_in_the_boxes(sizes):
    def model(boxes, scores, classes):
        return foveal.batched_nms(boxes, scores, classes, 0.5)

    classes = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    inputs = random_rois(len(classes), 1, 300, 300)[:, 1:].float(), torch.rand(len(classes)), classes
    exported = export(model, tuple(x[:9] for x in inputs), inputs, "torchscript")
    assert_near(exported(*inputs), [model(*inputs)])
    assert scratch_bytes(lambda: export(model, tuple(x[:9] for x in inputs), inputs, "torchscript")(*inputs)) < 40 * MB


@both
def test_torchvision_exports_under_accelerate(exporter):
    def model(x, offset, weight, rois):
        kept = torchvision.ops.batched_nms(rois[:, 1:], rois[:, 1], rois[:, 0].long(), 0.5)
        convolved = torchvision.ops.deform_conv2d(x, offset, weight)
        return convolved, torchvision.ops.roi_align(convolved, rois, 2, 1.0, 2), kept

    def inputs(images, count):
        maps = torch.randn(images, 4, 9, 9), torch.randn(images, 16, 8, 8), torch.randn(6, 2, 2, 2)
        return *maps, random_rois(count, images, 8, 8).float() + torch.tensor([0, 2, 2, 2, 2])

    other = inputs(3, 1500)
    with foveal.accelerate():
        assert_near(export(model, inputs(2, 9), other, exporter)(*other), model(*other))


def test_other_exports_stay_quiet():
    program = """
import os, foveal, torch
os.dup2(1, 2)
torch.onnx.export(torch.nn.ReLU().eval(), (torch.ones(2),), dynamo=True, verbose=False)
"""
    output = run(sys.executable, "-c", program)
    assert "ERROR" not in output
    assert "foveal" not in output


@both
def test_integer_pictures(exporter):
    def model(x, labels, flow, matrix, rois):
        return (
            foveal.warp(x, matrix, (7, 9), fill=[3, 250, 70]),
            foveal.roi_align(x, rois, 3, 1.0, 2),
            foveal.flow_warp(labels, flow, "nearest", fill=-100),
            foveal.flow_warp(labels > 2**53 + 9, flow, "nearest", "reflection"),
            foveal.grid_sample(x[:1], flow.movedim(1, 3) / 2),
        )

    x, labels = photo(2, 3, 6, 8), 2**53 + torch.arange(96).view(2, 1, 6, 8)
    inputs = x, labels, 2 * torch.randn(2, 2, 5, 7), near_identity(2, 2).float(), random_rois(4, 2, 6, 8).float()
    for actual, expected in zip(export(model, inputs, inputs, exporter)(*inputs), model(*inputs), strict=True):
        assert actual.dtype == expected.dtype
        assert (actual != expected).float().mean() <= (0.01 if actual.dtype == torch.uint8 else 0)


@both
def test_named_padding_and_uneven_points(exporter):
    def model(x, offset, weight, *attention):
        return foveal.deform_conv2d(x, offset, weight, padding="same"), foveal.deform_attn(*attention, [3, 1])

    inputs = torch.randn(1, 2, 5, 6), torch.randn(1, 12, 5, 6), torch.randn(3, 2, 2, 3), *floats(uneven_inputs(1))
    assert_near(export(model, inputs, inputs, exporter)(*inputs), model(*inputs))


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_a_fill_reaches_only_the_points_with_taps_off_the_map(mode):
    def model(x, flow):
        labels = [foveal.flow_warp((9 * x).to(torch.int8), flow, "nearest", fill=300).float()]
        return [foveal.flow_warp(x, flow, mode, fill=fill) for fill in (-32768.0, 1e30, [torch.nan, 3.0])] + labels

    inputs = torch.rand(1, 2, 9, 11), torch.randn(1, 2, 9, 11) * (torch.rand(1, 1, 9, 11) < 0.5)
    for got, want in zip(export(model, inputs, inputs, "torchscript")(*inputs), model(*inputs), strict=True):
        is_small = want.abs() < 10
        assert_near([got[is_small], got], [want[is_small], want], 1e-4)


@both
def test_sizes_follow_the_picture(exporter):
    def model(x):
        masks = foveal.paste_masks(x[:, 0, :4, :4], torch.tensor([[1.0, 1, 9, 9]]), x.shape[-2:])
        return (
            masks,
            foveal.warp(x, 1e-20 * torch.eye(3), (2 * x.size(2), x.size(3))),
            foveal.warp(x, torch.eye(2, 3), x.size(2)),
        )

    traced, other = (torch.rand(1, 3, 20, 30),), (torch.rand(1, 3, 41, 50),)
    assert_near(export(model, traced, other, exporter)(*other), model(*other))


@pytest.mark.parametrize(
    ("argument", "model"),
    [
        ("pooled_height", lambda x, rois: foveal.roi_align(x, rois, x.size(2) // 4)),
        ("spatial_scale", lambda x, rois: foveal.roi_pool(x, rois, 2, x.size(2) / 64)),
        ("max_output", lambda x, rois: foveal.nms(rois[:, 1:], rois[:, 1], 0.5, x.size(2))),
    ],
)
def test_a_number_that_must_be_constant_is_never_frozen_silently(argument, model):
    traced, other = ((torch.rand(1, 1, side, 9), random_rois(5, 1, 9, 9).float().abs()) for side in (8, 16))
    with pytest.raises(RuntimeError, match=f"{argument} must be a constant"):
        export(model, traced, other, "torchscript")
    assert_near(export(model, traced, traced, "torchscript")(*traced), [model(*traced)])
    assert_near([trace(model, traced)(*other)], [model(*other)])


@both
@pytest.mark.parametrize(
    ("rank", "dtype", "options"),
    [
        (2, torch.int64, ("nearest",)),
        (3, torch.float32, ("area",)),
        (3, torch.float32, ("bicubic", True)),
        (2, torch.uint8, ("bicubic",)),
        (3, torch.float32, ("bilinear", False, True)),
    ],
)
def test_resize_to_the_size_of_another_input(exporter, rank, dtype, options):
    def call(x, like):
        return foveal.resize(x, like.shape[2:], *options)

    def inputs(*sizes):
        return tuple((255 * torch.rand(2, 3, *own[:rank])).to(dtype) for own in sizes)

    other = inputs((13, 9, 6), (39, 4, 11))
    (actual,) = export(call, inputs((5, 6, 7), (8, 3, 4)), other, exporter, opset_version=18)(*other)
    assert actual.dtype == dtype
    assert (actual.double() - call(*other)).abs().max() <= (1 if dtype == torch.uint8 else 2e-3)


@both
@pytest.mark.parametrize("corners", [False, True])
def test_mirror_padding(exporter, corners):
    def call(x, grid):
        return foveal.grid_sample(x, grid, "bilinear", "mirror", corners)

    inputs = torch.rand(2, 3, 5, 7), 2 * torch.randn(2, 4, 4, 2)
    assert_near(export(call, inputs, inputs, exporter)(*inputs), [call(*inputs)])


@pytest.mark.parametrize("mode", ["label", "spline"])
def test_a_warp_in_a_mode_that_onnx_lacks_is_refused(mode):
    inputs = torch.rand(1, 1, 4, 4), torch.rand(1, 2, 4, 4)
    with pytest.raises(RuntimeError, match="neither the label mode nor the spline mode"):
        export(lambda *t: foveal.flow_warp(*t, mode), inputs, inputs, "torchscript")
