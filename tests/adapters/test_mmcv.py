import importlib
import itertools
import math
import sys
from pathlib import Path

import pytest
import shapely
import torch
from torchvision.ops import deform_conv2d, sigmoid_focal_loss

import foveal
from adapters import mmcv_calls
from deform_attn.calls import attention_inputs
from foveal import _sampling_definitions
from foveal._adapters._mmcv_extension import focal_loss
from support import assert_near, random_rois, refused, run, value_and_gradients
from support.adapters import assert_served, move_samples
from support.gpu import needs_gpu

mmcv = pytest.importorskip("mmcv")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning")


@pytest.fixture(autouse=True)
def acceleration():
    with foveal.accelerate() as own:
        yield own


@pytest.fixture
def ops(acceleration):
    return importlib.import_module("mmcv.ops")


def test_values_are_those_of_compiled_mmcv(acceleration):
    record = torch.load(mmcv_calls.RECORD)
    torch.testing.assert_close(mmcv_calls.results(record["inputs"]), record["results"], rtol=1e-4, atol=1e-4)
    assert acceleration.report().operators["deform_conv2d"].calls == 3
    assert acceleration.report().operators["roi_align"].backward_calls == 2


def test_naive_soft_nms_with_no_least_score_keeps_all(ops):
    boxes = torch.tensor([[0.0, 0, 9, 9], [0, 0, 9, 8], [20, 20, 25, 25]])
    dets, kept = ops.soft_nms(boxes, torch.tensor([0.75, 0.5, 0.25]), min_score=0, method="naive")
    assert (kept.tolist(), dets[:, 4].tolist()) == ([0, 2, 1], [0.75, 0.25, 0])


def test_soft_nms_keeps_its_first_box_as_mmcv_does(ops):
    dets, kept = ops.soft_nms(
        torch.tensor([[0.0, 0, 9, 9], [20, 20, 25, 25]]), torch.tensor([0.25, 0.5]), min_score=0.75
    )
    assert (kept.tolist(), dets.tolist()) == ([1], [[20, 20, 25, 25, 0.5]])
    assert not torch.empty(0).set_(dets.untyped_storage())[5:].any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_boxes_are_not_rounded_again(ops, dtype):
    a, b = torch.tensor([[[64.0, 64, 320, 8, 3.0]], [[64.0, 64, 320, 8, 3.03125]]])
    x, rois = torch.rand(1, 2, 128, 128).to(dtype), torch.tensor([[0.0, 64, 64, 100, 8, 3.03125]])

    def results(own):
        overlaps = ops.box_iou_rotated(a.to(own), b.to(own)), ops.diff_iou_rotated_2d(a[None].to(own), b[None].to(own))
        return *overlaps, ops.roi_align_rotated(x.to(own), rois.to(own), 7, 1.0, 2)

    assert_near(results(dtype), results(torch.float32))


def test_a_larger_offset_is_read_from_its_start(ops):
    """DyHead and GLIP give a level the offsets of a finer one."""

    def start(planes):
        return planes.flatten(1)[:, : planes.size(1) * 20].view(2, -1, 4, 5)

    inputs = [torch.rand(shape) for shape in ((2, 3, 4, 5), (2, 18, 8, 9), (2, 9, 8, 9), (5, 3, 3, 3))]
    assert_near(
        value_and_gradients(lambda *t: ops.modulated_deform_conv2d(*t, None, 1, 1), inputs),
        value_and_gradients(lambda x, o, m, w: deform_conv2d(x, start(o), w, padding=1, mask=start(m)), inputs),
    )
    with refused("offset"):
        ops.modulated_deform_conv2d(inputs[0], inputs[1][:, :, :2, :2], *inputs[2:], None, 1, 1)


@pytest.mark.parametrize("is_modulated", [False, True])
def test_an_offset_has_no_slope_from_minus_one_down(ops, is_modulated):
    x, weight, mask = torch.rand(1, 2, 6, 7) + 1, torch.rand(3, 2, 3, 2) + 1, torch.ones(1, 12, 3, 9)
    offset, window = torch.randint(-1, 2, (1, 24, 3, 9)).float(), ((2, 1), (1, 2), (1, 2))

    def convolve(offset):
        if is_modulated:
            return ops.modulated_deform_conv2d(x, offset, mask, weight, None, *window, 1, 2)
        return ops.deform_conv2d(x, offset, weight, *window, 1, 2)

    expected = value_and_gradients(lambda offset: deform_conv2d(x, offset, weight, None, *window), [offset])[1]
    for tap, row, column in itertools.product(range(12), range(3), range(9)):
        dy, dx = offset[0, 2 * tap : 2 * tap + 2, row, column]
        if min(2 * row - 1 + tap % 6 // 2 + dy, column - 2 + 2 * (tap % 2) + dx) <= -1:
            expected[0, 2 * tap : 2 * tap + 2, row, column] = 0
    assert_near(value_and_gradients(convolve, [offset])[1:], [expected])


# Compiled mmcv has the next four for GPUs alone, so they are compared with their definitions.


def pool_by_definition(features, rois, rows, columns, scale):
    def spans(low, high, bins, extent):
        size = ((high + 1) * scale - low * scale) / bins
        edges = [low * scale + size * i for i in range(bins + 1)]
        ends = [(math.floor(a), math.ceil(b)) if size > 0 else (0, 0) for a, b in itertools.pairwise(edges)]
        return [slice(*(min(max(end, 0), extent) for end in pair)) for pair in ends]

    maxima = []
    for image, x1, y1, x2, y2 in rois.tolist():
        for y, x in itertools.product(spans(y1, y2, rows, features.size(2)), spans(x1, x2, columns, features.size(3))):
            pixels = features[int(image), :, y, x].flatten(1)
            maxima.append(pixels.amax(1) if pixels.numel() else pixels.sum(1))
    return torch.stack(maxima).view(len(rois), rows, columns, -1).permute(0, 3, 1, 2)


@pytest.mark.parametrize("channels", [1, 19])
def test_roi_pool(ops, channels):
    features, rois = torch.randn(2, channels, 30, 70).double(), random_rois(40, 2, 60, 140)
    rois[0, 3], rois[1, 1:] = rois[0, 1] - 5, torch.tensor([3.3, 4.1, 3.4, 4.1])
    actual = value_and_gradients(lambda x: ops.roi_pool(x, rois, (3, 4), 0.5), [features])
    assert_near(actual, value_and_gradients(lambda x: pool_by_definition(x, rois, 3, 4, 0.5), [features]))


def test_attention(ops):
    module, inputs = ops.multi_scale_deform_attn, attention_inputs(2, 7, 2, 4, [(6, 5), (3, 2)], 3)
    expected = value_and_gradients(_sampling_definitions.deform_attn, inputs)
    assert_near(value_and_gradients(lambda *x: module.MultiScaleDeformableAttnFunction.apply(*x, 2), inputs), expected)

    def on_a_cpu(value, shapes, starts, *samples):
        return module.multi_scale_deformable_attn_pytorch(value, shapes, *samples)

    assert_near(assert_served("deform_attn", lambda: value_and_gradients(on_a_cpu, inputs))[0], expected)


@pytest.mark.parametrize("options", [(1, 2, 1, 0, 1, 1), (3, 1, 2, 2, 2, 3)])
def test_correlation(ops, options):
    kernel, radius, stride, padding, dilation, step = options

    def by_definition(first, second):
        padded, (height, width) = torch.nn.functional.pad(second, [radius * step] * 4), first.shape[2:]
        starts = itertools.product(range(0, 2 * radius * step + 1, step), repeat=2)
        ones = first.new_ones(1, first.size(1), kernel, kernel)
        products = [first * padded[:, :, y : y + height, x : x + width] for y, x in starts]
        sums = [torch.nn.functional.conv2d(own, ones, None, stride, padding, dilation) for own in products]
        return torch.cat(sums, 1).unflatten(1, [2 * radius + 1] * 2)

    maps = list(torch.randn(2, 2, 3, 9, 12).double())
    assert_near(value_and_gradients(ops.Correlation(*options), maps), value_and_gradients(by_definition, maps))


def test_differentiable_rotated_overlap(ops):
    first, second = (torch.rand(2, 1, 8, 5).double() * 2 + torch.tensor([0, 0, 2, 1, 0])).unbind()
    corners = sys.modules["mmcv.ops.diff_iou_rotated"].box2corners
    a, b = (shapely.polygons(corners(boxes).numpy()) for boxes in (first, second))
    expected = shapely.area(shapely.intersection(a, b)) / shapely.area(shapely.union(a, b))
    assert_near([ops.diff_iou_rotated_2d(first, second)], [torch.tensor(expected)], 1e-9)
    assert torch.autograd.gradcheck(ops.diff_iou_rotated_2d, (first.requires_grad_(), second.requires_grad_()))


def test_the_focal_loss_that_mmdetection_calls_on_a_gpu():
    logits, classes = torch.randn(9, 4).double() * 5, torch.randint(5, (9,))
    targets = torch.nn.functional.one_hot(classes, 5)[:, :4].double()
    expected = sigmoid_focal_loss(logits, targets, 0.3, 1.5)
    assert_near([focal_loss(logits, classes, torch.empty(0), 1.5, 0.3)], [expected])


@needs_gpu
def test_focal_loss_on_a_gpu(ops):
    logits, classes = torch.randn(9, 4).double(), torch.randint(5, (9,))
    targets = torch.nn.functional.one_hot(classes, 5)[:, :4].double()
    actual = value_and_gradients(
        lambda x: ops.sigmoid_focal_loss(x.cuda(), classes.cuda(), 2, 0.25, None, "none"), [logits]
    )
    assert_near(actual, value_and_gradients(lambda x: sigmoid_focal_loss(x, targets), [logits]))


def test_other_operators_say_that_foveal_lacks_them(ops):
    with pytest.raises(NotImplementedError, match=r"foveal .* lacks bbox_overlaps"):
        ops.bbox_overlaps(torch.rand(2, 4), torch.rand(2, 4))
    with pytest.raises(NotImplementedError, match="lacks roi_align with pool_mode='max'"):
        ops.RoIAlign(2, pool_mode="max")(torch.rand(1, 1, 4, 4), torch.zeros(1, 5))


def test_the_stand_in_goes_with_undo_and_spares_a_compiled_mmcv(tmp_path):
    program = """
import importlib.util, sys, foveal
with foveal.accelerate() as acceleration:
    import mmcv
    print(importlib.util.find_spec("mmcv._ext").origin is None, acceleration.report().adapters["mmcv"])
print("mmcv._ext" in sys.modules)
"""
    (tmp_path / "mmcv").mkdir()
    for name in ("__init__.py", "_ext.py"):
        (tmp_path / "mmcv" / name).touch()
    assert run(sys.executable, "-c", program) == "True active\nFalse\n"
    assert (
        run(sys.executable, "-c", program, cwd=tmp_path) == "False left alone: it has its compiled operators\nFalse\n"
    )


def with_few_boxes(settings):
    """And with no pretrained weights to fetch."""
    limits = {"nms_pre": 60, "max_per_img": 10, "num": 16, "num_queries": 20, "num_layers": 1, "score_thr": 0.0}
    limits["min_bbox_size"] = -1  # a fresh head predicts inverted boxes
    if isinstance(settings, dict):
        changes = {name: limit for name, limit in limits.items() if name in settings} | {"init_cfg": None}
        return {name: changes[name] if name in changes else with_few_boxes(value) for name, value in settings.items()}
    return settings


@pytest.mark.parametrize(
    ("configuration", "operators"),
    [
        ("faster_rcnn/faster-rcnn_r50_fpn_soft-nms_1x_coco", {"nms", "soft_nms", "roi_align"}),
        ("mask_rcnn/mask-rcnn_r50_fpn_1x_coco", {"nms", "roi_align"}),
        ("retinanet/retinanet_r18_fpn_1x_coco", {"nms"}),
        ("rtmdet/rtmdet_tiny_8xb32-300e_coco", {"nms"}),
        ("dcn/faster-rcnn_r50-dconv-c3-c5_fpn_1x_coco", {"nms", "roi_align", "deform_conv2d"}),
        ("dcnv2/faster-rcnn_r50-mdconv-c3-c5_fpn_1x_coco", {"nms", "roi_align", "deform_conv2d"}),
        ("deformable_detr/deformable-detr_r50_16xb2-50e_coco", {"deform_attn"}),
    ],
    ids=lambda value: value.split("/")[0] if isinstance(value, str) else "",
)
def test_mmdetection_infers_and_trains(acceleration, configuration, operators):
    mmdet = pytest.importorskip("mmdet")
    from mmdet.registry import MODELS
    from mmdet.structures import DetDataSample
    from mmdet.structures.mask import BitmapMasks
    from mmengine import Config, DefaultScope
    from mmengine.structures import InstanceData

    settings = Config.fromfile(Path(mmdet.__file__).parent / f".mim/configs/{configuration}.py").model.to_dict()
    sample = DetDataSample(metainfo={"img_shape": (96, 128), "ori_shape": (96, 128), "scale_factor": (1.0, 1.0)})
    sample.gt_instances = InstanceData(
        bboxes=torch.tensor([[5.0, 8, 60, 70], [40, 30, 120, 90]]),
        labels=torch.tensor([1, 2]),
    )
    if configuration.startswith("mask"):
        sample.gt_instances.masks = BitmapMasks((torch.rand(2, 96, 128) > 0.5).numpy(), 96, 128)
    batch = {"inputs": [torch.randint(256, (3, 96, 128), dtype=torch.uint8)], "data_samples": [sample]}
    with DefaultScope.overwrite_default_scope("mmdet"):
        model = move_samples(MODELS.build(Config(with_few_boxes(settings))._cfg_dict))
        if hasattr(model, "level_embed"):  # which a DETR leaves uninitialised until its training starts
            torch.nn.init.normal_(model.level_embed)
        with torch.no_grad():
            (found,) = model.eval().test_step(batch)
        loss, _ = model.parse_losses(model.train()(**model.data_preprocessor(batch, True), mode="loss"))
    loss.backward()
    gradients = {name: parameter.grad for name, parameter in model.named_parameters() if parameter.requires_grad}
    assert len(found.pred_instances) > 0
    assert all(gradient.isfinite().all() for gradient in gradients.values())
    assert all(gradient.any() for name, gradient in gradients.items() if "offset" in name or "layer4.0.conv1" in name)
    assert {name for name, tally in acceleration.report().operators.items() if tally.calls} >= operators
