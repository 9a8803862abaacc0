import sys
from math import nan

import pytest
import torch
import torchvision.ops

import foveal
from support import MB, assert_near, random_rois, refused, run, value_and_gradients, with_layout
from support.draws import AROUND_VECTORS, LAYOUTS, assert_rounded, maps, seeded, spoil
from support.memory import scratch_bytes
from support.torchscript import reloaded, script


def pyramid(height=192, width=256, counts=(40, 25), channels=20):
    levels = {
        str(stride): torch.randn(len(counts), channels, height // stride, width // stride) for stride in (4, 8, 16, 32)
    }
    boxes = [random_rois(count, 1, height, width)[:, 1:].float() for count in counts]
    return levels, boxes, [(height - 9, width), (height - 2, width - 30)][: len(counts)]


def pool(library=foveal, names=("4", "8", "16", "32")):
    return library.MultiScaleRoIAlign(list(names), (3, 4), 2, canonical_scale=64)


@pytest.mark.kernels
@pytest.mark.parametrize("names", [("4", "8", "16", "32"), ("16", "8", "absent"), ("8",), ("4", "32")])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_same_as_torchvision(names, layout):
    levels, boxes, shapes = pyramid()
    # Boxes on the borders between levels, an empty one and two inverted ones.
    boxes[0][:6] = torch.tensor(
        [[0, 0, 32, 32], [0, 0, 64, 64], [8, 0, 72, 256], [5, 5, 5, 5], [9, 1, 1, 9], [90, 90, 1, 1]]
    )
    used = [name for name in levels if name in names]

    def evaluate(library):
        return value_and_gradients(
            lambda *maps: pool(library, names)(levels | dict(zip(used, maps, strict=True)), boxes, shapes),
            [with_layout(levels[name], layout) for name in used],
        )

    assert_near(evaluate(foveal), evaluate(torchvision.ops))
    assert repr(pool(foveal, names)) == repr(pool(torchvision.ops, names))


@pytest.mark.parametrize("compiles", [False, True])
def test_scales_are_those_of_the_first_call(compiles):
    ours, theirs = torch.compile(pool(), backend="eager", disable=not compiles), pool(torchvision.ops)
    levels, boxes, shapes = pyramid()
    for image_shapes in (shapes, [(100, 100)] * 2):
        assert_near([ours(levels, boxes, image_shapes)], [theirs(levels, boxes, image_shapes)])
    assert ours.scales == theirs.scales


def test_one_graph_for_any_boxes():
    first, second = pyramid(), pyramid(256, 320, (7, 90))
    expected = pool()(*second)
    assert_near([reloaded(script(pool()))(*second)], [expected])

    compiled = torch.compile(pool(), fullgraph=True, dynamic=True, backend="aot_eager")
    with torch.fx.experimental._config.patch(use_duck_shape=False):
        compiled(*first), compiled(*first)  # the first call stores the scales
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_near([compiled(*second)], [expected])

    free = torch.export.Dim.DYNAMIC
    sizes = ({name: {2: free, 3: free} for name in first[0]}, [{0: free}] * 2, [(free, free)] * 2)
    assert_near([torch.export.export(pool(), first, dynamic_shapes=sizes).module()(*second)], [expected])


@pytest.mark.kernels
def test_levels_of_mixed_types():
    levels, boxes, shapes = pyramid()
    levels["8"] = levels["8"].bfloat16()
    assert_near([pool()(levels, boxes, shapes)], [pool()({k: x.float() for k, x in levels.items()}, boxes, shapes)])


@pytest.mark.kernels
def test_nan_huge_and_no_boxes():
    levels, boxes, shapes = pyramid(counts=(3,))
    boxes[0][0, 0], boxes[0][1] = nan, torch.tensor([-1e30, -1e30, 1e30, 1e30])
    result = pool()(levels, boxes, shapes)
    assert result[0].isnan().all()
    assert result[1:].isfinite().all()
    levels["4"].requires_grad_()
    pool()(levels, [boxes[0][:0]], shapes).sum().backward()
    assert not levels["4"].grad.any()


@pytest.mark.kernels
@pytest.mark.memory
def test_only_the_wanted_levels_get_memory():
    levels, boxes, shapes = pyramid(800, 800, (200,), channels=128)
    levels["32"].requires_grad_()
    assert scratch_bytes(lambda: torch.autograd.grad(pool()(levels, boxes, shapes).sum(), levels["32"])) < 6 * MB


@pytest.mark.kernels
@pytest.mark.repeatable
def test_second_derivative_through_some_levels():
    levels, boxes, shapes = pyramid(64, 64, (6,), channels=1)
    levels = {name: level.double() for name, level in levels.items()}
    inputs = (levels["8"].requires_grad_(), boxes[0].double().requires_grad_())
    assert torch.autograd.gradgradcheck(
        lambda level, corners: pool()(levels | {"8": level}, [corners], shapes),
        inputs,
        check_fwd_over_rev=True,
        fast_mode=True,
    )


def test_bad_arguments():
    levels, boxes, shapes = pyramid()
    with refused("MultiScaleRoIAlign", "'pool'", "'4'"):
        pool(names=["pool"])(levels, boxes, shapes)
    with refused("MultiScaleRoIAlign", "image_shapes", 0):
        pool()(levels, boxes, [])
    with refused("MultiScaleRoIAlign", "boxes", "2 images", "holds 4"):
        pool()(levels, boxes * 2, shapes)
    with refused("multi_scale_roi_align", "level", "[2, 20, 24, 32]", "[2, 3, 24, 32]"):
        pool()(levels | {"8": levels["8"][:, :3]}, boxes, shapes)
    with refused("multi_scale_roi_align", "batch index", "row 0"):
        torch.ops.foveal.multi_scale_roi_align([levels["4"]], torch.full((1, 5), 2), [0.25], 2, 2, 2, 224, 4)


@pytest.mark.kernels
def test_a_pyramid_reads_each_box_from_one_level():
    for draw in seeded(40):
        fine = maps(draw, draw.choice(AROUND_VECTORS), smallest=4)
        levels = [with_layout(x, draw.choice(LAYOUTS)) for x in (fine, torch.randn_like(fine[..., ::2, ::2]))]
        rois = random_rois(draw.choice(AROUND_VECTORS), len(fine), *fine.shape[2:]).float()
        rois[:, 1:] = spoil(draw, rois[:, 1:])
        pooled = torch.ops.foveal.multi_scale_roi_align(levels, rois, [1, 0.5], 2, 2, 2, 4, 1)
        area = (rois[:, 3:] - rois[:, 1:3]).prod(1).view(-1, 1, 1, 1)
        alone = [foveal.roi_align(x, rois, 2, scale, 2) for x, scale in zip(levels, (1, 0.5), strict=True)]
        expected = torch.where(area < 16, *alone).masked_fill((area < 0) & ~alone[0].isnan(), 0)
        assert_rounded([pooled], [expected])


@pytest.mark.parametrize(
    ("image", "padded"), [((40, 1333), (64, 1344)), ((1333, 33), (1344, 64)), ((800, 801), (800, 832))]
)
def test_strides_of_an_oblong_padded_image(image, padded):
    levels, module = pyramid(*padded, counts=(1,), channels=1)[0], pool()
    module(levels, [torch.tensor([[0.0, 0, 9, 9]])], [image])
    assert module.scales == [1 / 4, 1 / 8, 1 / 16, 1 / 32]


def test_map_levels_is_that_of_torchvision_and_can_be_replaced():
    (levels, boxes, shapes), ours, theirs = pyramid(), pool(), pool(torchvision.ops)
    assert ours.map_levels is None
    ours(levels, boxes, shapes), theirs(levels, boxes, shapes)
    assert vars(ours.map_levels) == vars(theirs.map_levels)
    assert torch.equal(ours.map_levels(boxes), theirs.map_levels(boxes))
    ours.map_levels = theirs.map_levels = torchvision.ops.poolers.LevelMapper(2, 4, 20, 3)
    assert_near([ours(levels, boxes, shapes)], [theirs(levels, boxes, shapes)])


@pytest.mark.parametrize("imports", ["foveal, torchvision", "torchvision, foveal"])
def test_torchvisions_detectors_take_it(imports):
    program = f"""
import torch, {imports}
from torchvision.models import detection
backbone = torch.nn.Conv2d(3, 4, 16, 16)
backbone.out_channels = 4
pools = {{f"{{head}}_roi_pool": foveal.MultiScaleRoIAlign(["0"], 7, 2) for head in ("box", "mask")}}
anchors = detection.rpn.AnchorGenerator(((32,),), ((1.0,),))
model = detection.MaskRCNN(backbone, 2, min_size=64, rpn_anchor_generator=anchors, box_detections_per_img=3, **pools)
print(len(model.eval()([torch.rand(3, 64, 64)])[0]["masks"]))
"""
    assert run(sys.executable, "-c", program) == "3\n"


def test_autocast_takes_levels_of_two_types():
    fine, coarse = torch.randn(1, 3, 16, 16).bfloat16(), torch.randn(1, 3, 8, 8)
    pool, boxes = foveal.MultiScaleRoIAlign(["a", "b"], 2, 2), [torch.tensor([[1.0, 1, 20, 20], [0, 0, 200, 200]])]
    with torch.autocast("cpu"):
        actual = pool({"a": fine, "b": coarse}, boxes, [(64, 64)])
    assert torch.equal(actual, pool({"a": fine.float(), "b": coarse}, boxes, [(64, 64)]).bfloat16())
