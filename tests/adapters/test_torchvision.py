"""The work that torchvision composes in Python."""

import copy
import pickle

import pytest
import torch
from torchvision import ops, tv_tensors
from torchvision.models.detection.roi_heads import paste_masks_in_image
from torchvision.models.optical_flow import raft, raft_small
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms import functional as v1

import foveal
from foveal._accelerate.adapters.torchvision import raft as raft_adapter
from support import MB, assert_near, random_rois, value_and_gradients
from support.adapters import assert_left, assert_served, both_ways, needs_box_iou, with_gradients
from support.memory import scratch_bytes
from support.torchscript import script

BILINEAR, NEAREST = InterpolationMode.BILINEAR, InterpolationMode.NEAREST
CORNERS = [[0, 0], [52, 0], [52, 36], [0, 36]]
DISPLACEMENT = torch.randn(1, 37, 53, 2, generator=torch.Generator().manual_seed(0)) / 10
TRANSFORMS = {
    "affine": lambda f, x, **o: f.affine(x, 17.0, [3, -2], 0.83, [5.0, -3.0], center=[20, 11], **o),
    "rotate": lambda f, x, **o: f.rotate(x, -33.0, **o),
    "expand": lambda f, x, **o: f.rotate(x, 71.0, expand=True, **o),
    "perspective": lambda f, x, **o: f.perspective(x, CORNERS, [[7, 3], [44, 8], [51, 30], [2, 35]], **o),
    "horizon": lambda f, x, **o: f.perspective(x, CORNERS, [[23, 17], [29, 16], [51, 35], [2, 33]], **o),
    "elastic": lambda f, x, **o: f.elastic_transform(x, DISPLACEMENT, **o),
}


@pytest.mark.parametrize("fill", [None, [0.0], [200.0, 10, 90]], ids=["plain", "black", "colour"])
@pytest.mark.parametrize("interpolation", [NEAREST, BILINEAR], ids=["nearest", "bilinear"])
@pytest.mark.parametrize("functions", [v1, v2.functional], ids=["v1", "v2"])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name, functions, interpolation, fill):
    photo = torch.randint(256, (3, 37, 53), dtype=torch.uint8)

    def transform(image, functions=functions):
        return TRANSFORMS[name](functions, image, interpolation=interpolation, fill=fill)

    def work():
        batch = torch.stack([photo, photo.flip(1)]).float()
        packed = photo.permute(1, 2, 0).contiguous().permute(2, 0, 1)
        results = transform(photo), transform(packed), transform(batch)
        if interpolation == NEAREST:
            return results
        return *results, value_and_gradients(
            lambda x: transform(x, v1), [batch]
        )  # with a fill, v2's own backward fails

    actual, expected, report = both_ways(work)
    tally = report.operators["flow_warp" if name == "elastic" else "warp"]
    is_left = name == "elastic" and interpolation == NEAREST
    assert (tally.calls, len(tally.left)) == ((0, 1) if is_left else (3 + (interpolation == BILINEAR), 0))
    for got, want in zip(actual, expected, strict=True):
        error = 1 if got.dtype == torch.uint8 else 1e-3 * want.abs().max()
        assert (got.double() - want).abs().max() <= (0 if interpolation == NEAREST else error)
    assert [x.stride() for x in actual[:3]] == [x.stride() for x in expected[:3]]


@pytest.mark.parametrize("scale", [0.3, 0.5, 0.7, 0.9, 1.1, 1.2, 2.0])
@pytest.mark.parametrize("angle", [0.0, 36.86989764584402, 11.0])
def test_nearest_picks_the_very_same_pixels(angle, scale):
    labels = torch.arange(400 * 333, dtype=torch.int32).view(1, 400, 333)
    assert_served("warp", lambda: v2.functional.affine(labels, angle, [3, 2], scale, [0.0, 0.0]))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["rotate", "perspective"])
def test_a_16_bit_picture_stays_sharp(name, dtype):
    image = torch.rand(1, 300, 600).to(dtype)
    for interpolation in (NEAREST, BILINEAR):
        expected = TRANSFORMS[name](v2.functional, image.float(), interpolation=interpolation, fill=[0.5])
        with foveal.accelerate():
            actual = TRANSFORMS[name](v2.functional, image, interpolation=interpolation, fill=[0.5])
        assert actual.dtype == dtype
        assert_near([actual], [expected])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.bool])
def test_a_pipeline_moves_images_masks_and_videos_alike(dtype):
    sample = (
        tv_tensors.Image(torch.rand(3, 30, 41)),
        tv_tensors.Mask(torch.randint(2, (30, 41)).to(dtype)),
        tv_tensors.Video(torch.rand(2, 2, 3, 30, 41)),
    )
    pipeline = v2.Compose([v2.RandomRotation(40, BILINEAR, fill=1), v2.RandomAffine(9, (0.2, 0.1), (0.8, 1.3))])
    actual, _ = assert_served("warp", lambda: pipeline(sample))
    assert [type(x) for x in actual] == [type(x) for x in sample]


def test_gradient_of_a_displacement():
    def transform(image, displacement):
        return v1.elastic_transform(image, displacement, fill=[0.5])

    inputs = torch.rand(2, 3, 37, 53), DISPLACEMENT
    assert_served("flow_warp", lambda: value_and_gradients(transform, inputs), 1e-4)


def test_transforms_that_are_left_to_torchvision():
    photo, affine = torch.randint(256, (3, 20, 30), dtype=torch.uint8), v2.functional.affine
    assert_left("warp", "float64", lambda: affine(photo.double(), 0, [0, 0], 0.5, [0, 0]))
    assert_left("warp", "too little work", lambda: v2.functional.rotate(photo, 180))
    assert_left("warp", "fill", lambda: v2.functional.rotate(photo, 10, fill=[300]))
    with foveal.accelerate(), pytest.raises(ValueError, match="cannot broadcast"):
        v2.functional.rotate(photo, 10, fill=[1, 2])


def test_a_transform_under_vmap_script_and_compile():
    images = torch.rand(2, 3, 20, 30)

    def turn(x):
        return v2.functional.rotate_image(x, 10.0, BILINEAR, fill=[0.5])

    expected = turn(images)
    torch._dynamo.reset()
    with foveal.accelerate():
        scripted = script(v2.functional.perspective_image)
        assert_near([torch.vmap(turn)(images), torch.compile(turn, backend="eager")(images)], [expected] * 2)
    assert "foveal" not in str(scripted.inlined_graph)


@pytest.mark.parametrize("count", [0, 40])
@pytest.mark.parametrize("padding", [1, 3])
def test_pasting(count, padding):
    masks, boxes = torch.rand(count, 1, 14, 14), random_rois(count, 1, 50, 60)[:, 1:].float().abs().sort(1)[0]
    boxes = boxes[:, [0, 1, 3, 2]].clamp(max=49)

    def paste(masks):
        return paste_masks_in_image(masks, boxes, (50, 60), padding)

    assert_served("paste_masks", lambda: value_and_gradients(paste, [masks], [0] if count else []))
    assert_left("paste_masks", "padding", lambda: paste_masks_in_image(masks, boxes, (50, 60), 0))


@needs_box_iou
def test_upright_overlaps_keep_their_bits():
    first, second = (random_rois(count, 1, 20, 20)[:, 1:].float() for count in (30, 200))
    first[0] = second[0] = 0
    assert_served("box_iou", lambda: ops.box_iou(first, second), 1e-30)
    assert_served("box_iou", lambda: value_and_gradients(ops.box_iou, [first[1:], second]))
    assert_left("box_iou", "neither float32", lambda: ops.box_iou(first.long(), second.long()))


@pytest.mark.skipif(not hasattr(torch.ops.torchvision, "box_iou_rotated"), reason="this torchvision lacks them")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("fmt", ["xywh", "cxcywh", "cxcywhr", "xywhr", "xyxyxyxy"])
def test_overlaps_in_other_formats(fmt, dtype):
    boxes = torch.rand(60, 5, dtype=dtype) * torch.tensor([20, 20, 9, 9, 180]) + 1
    boxes = ops.box_convert(boxes, "cxcywhr", fmt) if len(fmt) in (5, 7, 8) else boxes[:, :4]
    assert_served("box_iou", lambda: ops.box_iou(boxes[:20], boxes[20:], fmt), 1e-4)


def look_up(block, maps, centres, edit=lambda volumes: None):
    block.build_pyramid(*maps)
    edit(block.corr_pyramid)
    return block.index_pyramid(centres)


def test_raft_keeps_its_volume_to_train_on_a_small_map():
    maps, centres = torch.rand(2, 1, 4, 16, 16, requires_grad=True), torch.rand(1, 2, 16, 16) * 16
    assert_left("correlation", "a small map", lambda: look_up(raft.CorrBlock(), maps, centres))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_raft_builds_no_volume_under_autocast(dtype):
    maps, centres = torch.rand(2, 1, 8, 60, 70).to(dtype), torch.rand(1, 2, 60, 70) * 60
    with torch.autocast("cpu"):
        assert_served("correlation", lambda: look_up(raft.CorrBlock(radius=1), maps, centres), 2e-2)
        with foveal.accelerate():
            assert scratch_bytes(lambda: look_up(raft.CorrBlock(radius=1), maps, centres)) < 8 * MB


@pytest.mark.parametrize("name", ["in place", "assigned", "reversed", "features"])
def test_a_lookup_sees_what_torchvisions_would_of_an_edit(name):
    def work():
        maps = torch.rand(2, 1, 4, 8, 8)
        edits = {
            "in place": lambda volumes: volumes[0].mul_(2),
            "assigned": lambda volumes: volumes.__setitem__(1, torch.ones(64, 1, 4, 4)),
            "reversed": lambda volumes: volumes.reverse(),
            "features": lambda volumes: maps.zero_(),
        }
        return look_up(raft.CorrBlock(num_levels=2, radius=1), maps, torch.rand(1, 2, 8, 8) * 8, edits[name])

    assert_near(*both_ways(work)[:2])


def test_raft_trains_alike(monkeypatch):
    monkeypatch.setattr(raft_adapter, "_LEAST_PIXELS", 0)
    model, frames = raft_small().train(), torch.rand(2, 1, 3, 128, 152)
    assert_served("correlation", lambda: with_gradients(model, model(*frames, num_flow_updates=2)[-1]), 2e-3)


def test_a_pyramid_outlives_the_routing_in_either_direction():
    block, (first, second) = raft.CorrBlock(num_levels=3, radius=2), torch.randn(2, 2, 7, 9, 13).double()
    centres = torch.rand(2, 2, 9, 13).double() * 15 - 2
    block.build_pyramid(first, second)
    expected = block.index_pyramid(centres)
    with foveal.accelerate() as acceleration:
        results = [block.index_pyramid(centres)]
        block.build_pyramid(first, second)
        results.append(block.index_pyramid(centres))
    assert acceleration.report().operators["correlation"].left == {"the whole volume was built": 1}
    assert b"foveal" not in pickle.dumps(block)
    results += [block.index_pyramid(centres), copy.deepcopy(block).index_pyramid(centres)]
    assert_near(results, [expected] * 4)
    assert results[1].stride() == expected.stride()


def test_raft_scripts_after_an_accelerated_call():
    model, frames = raft_small().eval(), torch.rand(2, 1, 3, 128, 128)
    with foveal.accelerate(), torch.no_grad():
        expected = model(*frames, num_flow_updates=1)
        assert_near(script(model)(*frames, 1), expected, 1e-3)
