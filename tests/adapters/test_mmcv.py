import copy
import functools
import importlib
import itertools
import math
import sys
import sysconfig
from pathlib import Path
from unittest import mock

import pytest
import shapely
import torch
from torchvision.ops import deform_conv2d, sigmoid_focal_loss

import foveal
from adapters import mmcv_calls
from deform_attn.calls import attention_inputs
from foveal import _plain
from foveal._accelerate.stand_ins.mmcv.extension import EXTENSION
from support import assert_near, random_rois, refused, run, value_and_gradients
from support.adapters import assert_served, move_samples
from support.torchscript import trace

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


# Compiled mmcv has the next ones for GPUs alone, so they are compared with their definitions.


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
    expected = value_and_gradients(_plain.deform_attn, inputs)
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


def test_focal_loss(ops):
    logits, classes = torch.randn(9, 4).double() * 5, torch.randint(5, (9,))
    targets = torch.nn.functional.one_hot(classes, 5)[:, :4].double()
    actual = value_and_gradients(lambda x: ops.sigmoid_focal_loss(x, classes, 1.5, 0.3, None, "none"), [logits])
    assert_near(actual, value_and_gradients(lambda x: sigmoid_focal_loss(x, targets, 0.3, 1.5), [logits]))


def test_carafe(ops):
    def by_definition(x, kernels):
        windows = torch.nn.functional.unfold(x, 3, padding=1).view(2, 2, 3, 9, 4, 5)
        fine = windows.repeat_interleave(2, 4).repeat_interleave(2, 5)
        return (fine * kernels.view(2, 2, 1, 9, 8, 10)).sum(3).flatten(1, 2)

    inputs = [torch.randn(2, 6, 4, 5).double(), torch.randn(2, 18, 8, 10).double()]
    assert_near([ops.carafe_naive(*inputs, 3, 2, 2)], [by_definition(*inputs)])
    assert_near(
        value_and_gradients(lambda *t: ops.carafe(*t, 3, 2, 2), inputs), value_and_gradients(by_definition, inputs)
    )


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_deform_roi_pool(ops, ratio, dtype):
    """The first region's bins are exactly two pixels wide, so that rounding could change their numbers of samples."""
    rois = torch.tensor([[0, 21, 20, 33, 28], [1, 8.5, 11, 30.25, 33]], dtype=dtype)

    def by_definition(x, offset):
        bins = []
        for region, (image, *corners) in enumerate(rois.tolist()):
            low, extent = (torch.tensor(own) / 2 for own in (corners[:2], corners[2:]))
            extent, side = extent - low, (extent - low) / torch.tensor([3, 2])
            counts = [ratio or math.ceil(own) for own in side]
            inside = (_plain.own_places(counts[::-1], x) + 0.5) * (side / torch.tensor(counts))[:, None, None]
            for row, column in itertools.product(range(2), range(3)):
                start = low - 0.5 + side * torch.tensor([column, row]) + 0.1 * extent * offset[region, :, row, column]
                samples = _plain.read_at(x[int(image)][None], (start[:, None, None] + inside)[None])
                bins.append(samples.mean((0, 2, 3)))
        return torch.stack(bins).view(2, 2, 3, -1).movedim(3, 1)

    inputs = [torch.randn(2, 3, 22, 22, dtype=dtype), torch.randn(2, 2, 2, 3, dtype=dtype)]
    actual = value_and_gradients(lambda x, offset: ops.deform_roi_pool(x, rois, offset, (2, 3), 0.5, ratio), inputs)
    assert_near(actual, value_and_gradients(by_definition, inputs), 1e-4)
    assert_near(
        value_and_gradients(lambda x: ops.deform_roi_pool(x, rois, None, (2, 3), 0.5, ratio), inputs[:1]),
        value_and_gradients(lambda x: by_definition(x, 0 * inputs[1]), inputs[:1]),
        1e-4,
    )


@pytest.mark.parametrize("clockwise", [False, True])
def test_rotation_invariant_regions(ops, clockwise):
    """With four orientations, these angles shift them by 1.25 and by -0.5."""
    rois = torch.tensor([[0, 9, 8, 7, 5, 1.25 * math.pi / 2], [0, 6, 7, 4, 9, -0.5 * math.pi / 2]], dtype=torch.float64)

    def by_definition(x):
        first, second = ops.roi_align_rotated(x, rois, (2, 3), 1.0, 2, False, clockwise).unflatten(1, (2, 4))
        turned = [0.75 * first.roll(1, 1) + 0.25 * first, 0.5 * second.roll(-1, 1) + 0.5 * second.roll(-2, 1)]
        return torch.stack(turned).flatten(1, 2)

    inputs, layer = [torch.randn(1, 8, 16, 17).double()], ops.RiRoIAlignRotated((2, 3), 1.0, 2, 4, clockwise)
    assert_near(value_and_gradients(lambda x: layer(x, rois), inputs), value_and_gradients(by_definition, inputs))


def test_masked_convolution(ops):
    layer, x, mask = ops.MaskedConv2d(3, 4, (3, 5), padding=(1, 2)), torch.randn(1, 3, 6, 7), torch.rand(1, 6, 7) > 0.5
    with torch.no_grad():
        assert_near([layer(x, mask)], [layer(x) * mask])


def test_lidar_boxes(ops):
    boxes = torch.rand(30, 7) * torch.tensor([9, 9, 2, 4, 4, 2, 6]) + torch.tensor([0, 0, 0, 1, 1, 1, -3])
    scores, corners = torch.rand(30), sys.modules["mmcv.ops.diff_iou_rotated"].box2corners
    for suppress, turns in ((ops.nms3d_normal, 0), (ops.nms3d, 1)):
        shapes = shapely.polygons(
            corners(boxes[None, :, [0, 1, 3, 4, 6]] * torch.tensor([1, 1, 1, 1, turns]))[0].numpy()
        )
        common, own = (
            torch.tensor(shapely.area(shapely.intersection(shapes[:, None], shapes))),
            boxes[:, 3] * boxes[:, 4],
        )
        kept = []
        for box in scores.argsort(descending=True).tolist():
            kept += [] if (common[box, kept] / (own[box] + own[kept] - common[box, kept]) > 0.2).any() else [box]
        assert suppress(boxes, scores, 0.2).tolist() == kept
    assert_near([ops.boxes_overlap_bev(boxes, boxes)], [common.float()], 1e-4)
    low, high = boxes[:, 2] - boxes[:, 5] / 2, boxes[:, 2] + boxes[:, 5] / 2
    common = common.float() * (high[:, None].minimum(high) - low[:, None].maximum(low)).clamp(min=0)
    expected = common / ((own * boxes[:, 5])[:, None] + own * boxes[:, 5] - common)
    assert_near([ops.boxes_iou3d(boxes, boxes)], [expected], 1e-4)
    assert_near([ops.diff_iou_rotated_3d(boxes[None, 1:], boxes[None, :-1])[0]], [expected.diagonal(1)], 1e-4)


def test_synchronised_batch_normalisation(ops):
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        layers, x, found = (ops.SyncBatchNorm(3), torch.nn.BatchNorm2d(3)), torch.randn(2, 3, 4, 5), []
        for layer in layers:
            layer.load_state_dict({"weight": torch.arange(1.0, 4), "bias": torch.arange(3.0)}, strict=False)
            own = x.clone().requires_grad_()
            (result := layer(own)).sin().sum().backward()
            found.append([result, own.grad, layer.weight.grad, layer.bias.grad, layer.running_mean, layer.running_var])
    finally:
        torch.distributed.destroy_process_group()
    assert_near(*found, 1e-4)


def test_other_operators_say_that_foveal_lacks_them(ops):
    with pytest.raises(NotImplementedError, match=r"foveal .* lacks convex_iou"):
        ops.convex_iou(torch.rand(2, 18), torch.rand(2, 8))


def calls_of_the_extension(ops, count):
    """Of its forward functions, as (function, arguments, keywords), on so many boxes and maps that grow with them."""
    extension, calls, x = sys.modules["mmcv._ext"], [], mmcv_calls.draw_inputs()
    torch.manual_seed(count)
    for name in ("boxes", "turned", "scores", "labels", "corners", "rois", "turned rois"):
        x[name] = x[name][torch.randperm(len(x[name]))[: count if len(x[name]) > 6 else count // 10]]
    cuboids, rois, maps = torch.rand(count, 7) * 4, x["rois"], torch.rand(2, 4, count // 8, 6)

    def record(function, *arguments, **keywords):
        calls.append((function, copy.deepcopy(arguments), keywords))
        return function(*arguments, **keywords)

    functions = {name: own for name, own in EXTENSION.members.items() if "backward" not in name}
    with mock.patch.dict(vars(extension), {name: functools.partial(record, own) for name, own in functions.items()}):
        mmcv_calls.results(x)
        for suppress in (ops.nms3d, ops.nms3d_normal):
            suppress(cuboids, x["scores"], 0.3)
        for method, least in itertools.product(("naive", "linear"), (0, count / 45)):
            ops.soft_nms(x["boxes"], x["scores"] * (count < 50 or 0.1), min_score=min(least, 0.5), method=method)
        ops.boxes_overlap_bev(cuboids, cuboids[1:])
        ops.roi_pool(maps, rois, 2)
        ops.deform_roi_pool(maps, rois, torch.rand(len(rois), 2, 2, 2), 2)
        ops.riroi_align_rotated(maps, x["turned rois"], 2, 1.0, 2, 2)
        ops.carafe(maps, torch.rand(2, 9, *maps.shape[2:]), 3, 1, 1)
        ops.Correlation(3, 1)(maps, maps)
        ops.sigmoid_focal_loss(x["boxes"], x["labels"])
        ops.MaskedConv2d(4, 2, 3, padding=1)(maps[:1], maps[:1, 0] > 0.5)
    return calls


def test_a_traced_function_is_right_for_other_inputs(ops):
    def of_tensors(function, arguments, keywords):
        def call(*tensors):
            copies = [own.clone() for own in tensors]
            rest = iter(copies)
            result = function(*(next(rest) if torch.is_tensor(own) else own for own in arguments), **keywords)
            return tuple(own.nan_to_num() for own in (*copies, result) if own is not None)

        return call

    for example, other in zip(calls_of_the_extension(ops, 60), calls_of_the_extension(ops, 40), strict=True):
        traced_on, given = (tuple(own.detach() for own in call[1] if torch.is_tensor(own)) for call in (example, other))
        if example[0].__name__ == "nms_match":
            with refused("nms_match", "trace"):
                trace(of_tensors(*example), traced_on)
            continue
        actual, expected = trace(of_tensors(*example), traced_on)(*given), of_tensors(*other)(*given)
        torch.testing.assert_close(actual, expected, msg=lambda words, name=example[0].__name__: f"{name}: {words}")


def test_the_stand_in_goes_with_undo_and_spares_a_compiled_mmcv(tmp_path):
    program = """
import importlib.util, sys, foveal
with foveal.accelerate() as acceleration:
    import mmcv
    print(importlib.util.find_spec("mmcv._ext").origin is None, acceleration.report().adapters["mmcv"])
print("mmcv._ext" in sys.modules)
"""
    (tmp_path / "mmcv").mkdir()
    for name in ("__init__.py", "_ext" + sysconfig.get_config_var("EXT_SUFFIX")):
        (tmp_path / "mmcv" / name).touch()
    assert run(sys.executable, "-c", program) == "True active\nFalse\n"
    assert (
        run(sys.executable, "-c", program, cwd=tmp_path) == "False left alone: it has its compiled operators\nFalse\n"
    )


def with_few_boxes(settings):
    """And with no pretrained weights to fetch."""
    limits = {"nms_pre": 60, "max_per_img": 10, "num": 16, "num_queries": 20, "num_layers": 1, "score_thr": 0.0}
    limits["loc_filter_thr"] = 0.0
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
        ("rtmdet/rtmdet_tiny_8xb32-300e_coco", {"nms"}),
        ("dcnv2/faster-rcnn_r50-mdconv-c3-c5_fpn_1x_coco", {"nms", "roi_align", "deform_conv2d"}),
        ("carafe/faster-rcnn_r50_fpn-carafe_1x_coco", {"deform_aggregate"}),
        ("dcn/faster-rcnn_r50_fpn_dpool_1x_coco", {"roi_align"}),
        ("guided_anchoring/ga-retinanet_r50_fpn_1x_coco", {"deform_conv2d", "masked_conv2d"}),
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
    assert all(
        gradient.any()
        for name, gradient in gradients.items()
        if "conv_offset" in name or "sampling_offsets" in name or "layer4.0.conv1" in name
    )
    assert {name for name, tally in acceleration.report().operators.items() if tally.calls} >= operators
