import importlib
import re
import sys
from pathlib import Path

import pytest
import torch

import foveal
from deform_attn.calls import attention_inputs
from foveal._accelerate.adapters.transformers import ATTENTION
from support import assert_near, run, value_and_gradients
from support.adapters import assert_left, assert_served, move_samples, with_gradients

pytest.importorskip("transformers")
LEVELS = [(6, 5), (3, 2)]


def test_every_model_with_deformable_attention_is_known():
    sources = Path(importlib.import_module("transformers").__file__).parent.glob("models/*/modeling_*.py")
    pattern = re.compile(r"^(class \w*DeformableAttention|def multi_scale_deformable)", re.MULTILINE)
    texts = {path.stem: path.read_text() for path in sources}
    found = {name for name, text in texts.items() if pattern.search(text) and "grid_sample(" in text}
    assert found == {patch.module.rpartition(".")[2] for patch in ATTENTION}


def attention_of(patch, method="default"):
    module = importlib.import_module(patch.module)
    if patch.name.endswith("forward"):
        layer = module.MultiScaleDeformableAttention()
        return lambda value, shapes, starts, *samples: layer(value, shapes, LEVELS, starts, *samples, 64)
    attend = getattr(module, patch.name)
    if not patch.name.endswith("v2"):
        return lambda value, shapes, starts, *samples: attend(value, LEVELS, *samples)
    return lambda value, shapes, starts, *samples: attend(
        value, LEVELS, *(x.flatten(3, 4) for x in samples), [1, 5], method
    )


@pytest.mark.parametrize("patch", ATTENTION, ids=lambda patch: patch.module.split(".")[2])
def test_each_copy_of_attention(patch):
    attend, inputs = attention_of(patch), attention_inputs(2, 7, 2, 4, LEVELS, 3)
    actual, expected = assert_served("deform_attn", lambda: value_and_gradients(attend, inputs))
    assert actual[0].stride() == expected[0].stride()


def test_discrete_sampling():
    attend, inputs = attention_of(ATTENTION[-1], "discrete"), attention_inputs(2, 7, 2, 4, LEVELS, 3)
    assert_served("deform_attn", lambda: value_and_gradients(attend, inputs, wrt=[0, 4]))


def test_autocast_and_mixed_types():
    attend = attention_of(ATTENTION[0])
    value, shapes, starts, locations, weights = attention_inputs(2, 7, 2, 4, LEVELS, 3)
    with torch.autocast("cpu"):
        assert_served(
            "deform_attn", lambda: attend(value.bfloat16(), shapes, starts, locations.float(), weights.float())
        )
    assert_left(
        "deform_attn", "several types", lambda: attend(value.float(), shapes, starts, locations.float(), weights), 1e-5
    )


def test_compile_takes_foveal_and_export_does_not():
    attend, inputs = attention_of(ATTENTION[0]), attention_inputs(2, 7, 2, 4, LEVELS, 3)
    graphs, model = [], torch.nn.Module()
    model.forward = lambda *tensors: attend(*tensors)
    torch._dynamo.reset()
    with foveal.accelerate():
        compiled = torch.compile(attend, backend=lambda graph, _: graphs.append(graph.code) or graph, fullgraph=True)
        actual, exported = compiled(*inputs), torch.export.export(model, tuple(inputs))
    assert_near([actual], [attend(*inputs)])
    assert "foveal.deform_attn" in graphs[0]
    assert "foveal" not in exported.graph_module.code


def tiny_model(name):
    import transformers as t

    stages = ["stage2", "stage3", "stage4"]
    backbone = t.ResNetConfig(embedding_size=8, hidden_sizes=[8, 8, 16, 16], depths=[1] * 4, out_features=stages)
    layers = {"encoder_layers": 1, "decoder_layers": 2, "num_queries": 9}
    if name == "deformable_detr":
        sizes = {"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
        return t.DeformableDetrModel(t.DeformableDetrConfig(backbone_config=backbone, **layers, **sizes))
    if name == "mask2former":
        backbone.out_features = ["stage1", *stages]
        sizes = dict.fromkeys(["feature_size", "mask_feature_size", "hidden_dim", "encoder_feedforward_dim"], 32)
        return t.Mask2FormerModel(t.Mask2FormerConfig(backbone_config=backbone, **layers, **sizes))
    sizes = dict.fromkeys(["d_model", "encoder_hidden_dim", "encoder_ffn_dim", "decoder_ffn_dim"], 32)
    channels = {"encoder_in_channels": [8, 16, 16], "decoder_in_channels": [32] * 3}
    return t.RTDetrV2Model(t.RTDetrV2Config(backbone_config=backbone, **layers, **sizes, **channels))


@pytest.mark.parametrize("name", ["deformable_detr", "mask2former", "rt_detr_v2"])
def test_a_model_made_before_trains_alike(name):
    model, images = move_samples(tiny_model(name)).train(), torch.rand(2, 3, 64, 96)

    def step():
        output = model(images)
        is_segmenter = name == "mask2former"
        return with_gradients(model, output.pixel_decoder_last_hidden_state if is_segmenter else output[0])

    assert_served("deform_attn", step, 2e-3)


def test_imported_afterwards_and_undone():
    program = """
import foveal, sys, torch
acceleration = foveal.accelerate()
print("transformers" in sys.modules, acceleration.report().adapters["transformers"])
import transformers
print(acceleration.report().adapters["transformers"])
from transformers.models.mask2former.modeling_mask2former import multi_scale_deformable_attention as attend
inputs = torch.rand(1, 4, 1, 2, requires_grad=True), [(2, 2)], torch.rand(1, 3, 1, 1, 2, 2), torch.rand(1, 3, 1, 1, 2)
print(attend(*inputs).grad_fn.name(), acceleration.report().adapters["transformers"])
acceleration.undo()
print("foveal" in attend(*inputs).grad_fn.name(), vars(attend))
"""
    lines = run(sys.executable, "-c", program).splitlines()
    assert lines == [
        "False not imported",
        "imported, but no part that foveal serves",
        "foveal::deform_attnBackward active",
        "False {}",
    ]


def test_a_solver_that_was_replaced_before_the_import_stays(monkeypatch):
    def in_order(cost):
        return (list(range(min(cost.shape))),) * 2

    module = importlib.import_module("transformers.loss.loss_for_object_detection")
    monkeypatch.setattr("scipy.optimize.linear_sum_assignment", in_order)
    monkeypatch.setattr(module, "linear_sum_assignment", in_order)
    outputs = {"logits": torch.rand(4, 100, 5), "pred_boxes": torch.rand(4, 100, 4)}
    targets = [{"class_labels": torch.randint(4, (20,)), "boxes": torch.rand(20, 4)}] * 4
    with foveal.accelerate():
        assert module.HungarianMatcher()(outputs, targets)[0][0].tolist() == list(range(20))
