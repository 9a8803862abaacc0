"""What an ONNX export under accelerate() holds, and that it is right at other sizes than the traced ones."""

import pytest
import torch
from torchvision.models.detection import roi_heads
from torchvision.models.optical_flow.raft import CorrBlock
from torchvision.ops import MultiScaleRoIAlign

import foveal
from adapters.test_transformers import ATTENTION, attention_of, tiny_model
from deform_attn.calls import attention_inputs
from support import assert_near, random_rois
from support.adapters import move_samples
from support.exports import export
from support.torchscript import trace

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)


def checked_export(operator, model, traced, *others, exporter="torchscript", **options):
    """The kinds of the file's nodes."""
    with foveal.accelerate() as acceleration:
        exported = export(model, traced, others[0] if others else traced, exporter, **options)
    assert operator is None or acceleration.report().operators[operator].calls > 0
    for inputs in (traced, *others):
        assert_near(exported(*inputs), [model(*inputs)], 1e-4)
    return exported.kinds


def read_pyramid(fine, coarse, first, second):
    pool = MultiScaleRoIAlign(["0", "1"], 3, 2, canonical_scale=24, canonical_level=3)
    return pool({"0": fine, "1": coarse}, [first, second], [(4 * fine.size(2), 4 * fine.size(3))])


def pyramid_inputs(rows, columns, *counts):
    boxes = [random_rois(count, 1, 4 * rows, 4 * columns)[:, 1:].float() for count in counts]
    return torch.rand(2, 3, rows, columns), torch.rand(2, 3, rows // 2, columns // 2), *boxes


def test_a_pyramid():
    other = pyramid_inputs(20, 10, 30, 7)
    other[2][3] = torch.tensor([9.0, 2, 4, 8])  # a negative area, which has no level
    others = other, pyramid_inputs(8, 8, 0, 1), pyramid_inputs(8, 8, 0, 0)
    assert "ScatterND" not in checked_export(
        "multi_scale_roi_align", read_pyramid, pyramid_inputs(12, 16, 5, 4), *others
    )


@pytest.mark.filterwarnings("ignore:.*(opset|ROIAlign)")
def test_an_opset_below_the_mappings_keeps_torchvisions_steps():
    kinds = checked_export(None, read_pyramid, pyramid_inputs(12, 16, 5, 4), opset_version=11)
    assert kinds.count("ScatterElements") == 2


def test_a_trace_for_torchscript_keeps_the_original_operators():
    with foveal.accelerate():
        graph = str(trace(read_pyramid, pyramid_inputs(12, 16, 5, 4), check_trace=False).graph)
    assert "torchvision::roi_align" in graph
    assert "foveal::" not in graph


def test_pasted_masks():
    def paste(masks, boxes, image):
        return roi_heads.paste_masks_in_image(masks, boxes, image.shape)

    def inputs(count, rows, columns):
        boxes = random_rois(count, 1, rows, columns)[:, 1:].float().clamp(0, min(rows, columns))
        return torch.rand(count, 1, 6, 6), boxes, torch.zeros(rows, columns)

    assert "Loop" not in checked_export("paste_masks", paste, inputs(3, 20, 30), inputs(9, 41, 25), inputs(0, 9, 9))


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_rafts_lookup(exporter):
    def look_up(first, second, centres):
        block = CorrBlock(num_levels=2, radius=2)
        block.build_pyramid(first, second)
        return block.index_pyramid(centres)

    def inputs(images, *size):
        return *torch.randn(2, images, 4, *size).unbind(), 4 + 4 * torch.randn(images, 2, *size)

    assert "Tile" in checked_export(None, look_up, inputs(2, 8, 10), inputs(3, 13, 6), exporter=exporter)


def float_attention_inputs(images, queries, levels):
    return tuple(x.float() if x.is_floating_point() else x for x in attention_inputs(images, queries, 2, 4, levels, 3))


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_attention_follows_the_sizes_of_its_levels(exporter):
    from transformers.models.mask2former.modeling_mask2former import multi_scale_deformable_attention

    def attend(fine, coarse, centres, offsets, weights):
        value = torch.cat([x.flatten(1, 2) for x in (fine, coarse)], 1)
        locations = centres[:, :, None, None, None] + offsets / torch.tensor([9, 7]) * 0.5
        return multi_scale_deformable_attention(value, [fine.shape[1:3], coarse.shape[1:3]], locations, weights)

    def inputs(images, queries, *levels):
        maps, samples = (torch.randn(images, *level, 2, 4) for level in levels), (images, queries, 2, 2, 2)
        return *maps, torch.rand(images, queries, 2), torch.randn(*samples, 2), torch.rand(samples)

    traced, other = inputs(2, 7, (6, 5), (3, 2)), inputs(3, 11, (4, 9), (2, 4))
    assert checked_export(None, attend, traced, other, exporter=exporter).count("GridSample") == 4


def test_attention_with_a_tensor_of_sizes():
    from transformers.models.mask2former.modeling_mask2former import multi_scale_deformable_attention

    def attend(value, shapes, _, *samples):
        return multi_scale_deformable_attention(value, shapes, *samples)

    traced, other = float_attention_inputs(2, 7, [(6, 5), (3, 2)]), float_attention_inputs(1, 9, [(2, 7), (1, 3)])
    checked_export("deform_attn", attend, traced, other)


@pytest.mark.parametrize("method", ["default", "discrete"])
def test_attention_with_counts(method):
    traced, other = (float_attention_inputs(*sizes, [(6, 5), (3, 2)]) for sizes in ((2, 7), (1, 9)))
    checked_export("deform_attn", attention_of(ATTENTION[-1], method), traced, other)


@pytest.mark.parametrize("name", ["deformable_detr", "mask2former"])
def test_a_traced_model_loads(name):
    """At a fixed size the exporter makes their reference points float64, which onnxruntime's GridSample refuses."""
    model = move_samples(tiny_model(name)).eval().requires_grad_(False)
    part = model.pixel_level_module if name == "mask2former" else model
    key = "decoder_last_hidden_state" if name == "mask2former" else "last_hidden_state"
    checked_export("deform_attn", lambda images: part(images)[key], (torch.rand(1, 3, 128, 160),))
