"""What a result's storage holds, and how much scratch memory unusual shapes take."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

import foveal
from foveal import _plain
from support import MB, assert_near, value_and_gradients, watching
from support.descriptions import Recorder, entries
from support.memory import scratch_bytes
from support.regions import map_and_boxes

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("entry", entries(), ids=lambda entry: entry.name)
def test_a_storage_holds_nothing_but_its_result(entry):
    """torch.save writes all of it."""
    inputs = entry.inputs(1)
    with Recorder() as recorder:
        value_and_gradients(entry.call, inputs, entry.wrt(inputs))
    assert recorder.calls
    for operator, arguments in recorder.calls:
        for result in (x for x in tree_leaves(operator(*arguments)) if x is not None):
            stored = torch.Size(size for size, stride in zip(result.shape, result.stride(), strict=True) if stride)
            assert result.untyped_storage().nbytes() <= stored.numel() * result.element_size(), operator


def map_gradient(pool, memory_format=torch.contiguous_format):
    x = few(1, 4, 300, 300).contiguous(memory_format=memory_format).requires_grad_()
    return torch.autograd.grad(pool(x).sum(), x)[0]


FROM_THE_C_LIBRARY = {
    "roi_align": lambda library: map_gradient(lambda x: library.roi_align(x, BOX, (2, 2))),
    "roi_pool": lambda library: map_gradient(lambda x: library.roi_pool(x, BOX, (2, 2))),
    "warp": lambda library: map_gradient(lambda x: library.warp(x, torch.eye(2, 3) * 0.7, (3, 3)), torch.channels_last),
    "paste_masks": lambda library: library.paste_masks(few(1, 3, 3), BOX[:, 1:], (2048, 4096)),
}


@pytest.mark.parametrize("name", FROM_THE_C_LIBRARY)
def test_a_large_sparse_result_is_an_ordinary_tensor(name):
    """Its memory does not come from torch's allocator."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        result = FROM_THE_C_LIBRARY[name](foveal)
    expected = FROM_THE_C_LIBRARY[name](_plain)
    assert max(event.cpu_memory_usage for event in profile.events()) >= result.nbytes
    assert result.data_ptr() % 64 == 0
    assert result.is_contiguous(memory_format=torch.channels_last if name == "warp" else torch.contiguous_format)
    copy = torch._lazy_clone(result)
    result.zero_()
    assert_near([copy], [expected])
    assert not result.resize_(2 * copy.numel())[: copy.numel()].any()


LONG = 2**21
BOX, TURNED, CUBOID = (
    torch.tensor([row]) for row in ([0.0, 0, 0, 5, 5], [0.0, 4, 4, 5, 5, 30], [0.0, 0, 0, 0, 5, 5, 5])
)
POOLS = {
    "roi_align": lambda x, size: foveal.roi_align(x, BOX, size),
    "roi_pool": lambda x, size: foveal.roi_pool(x, BOX, size),
    "roi_align_rotated": lambda x, size: foveal.roi_align_rotated(x, TURNED, size),
    "volume": lambda x, size: foveal.roi_align(x[:, :, None].expand(-1, -1, 8, -1, -1), CUBOID, (size[0], 1, size[1])),
    "pyramid": lambda x, size: foveal.MultiScaleRoIAlign(["a"], size, 2)({"a": x}, [BOX[:, 1:]], [(8, 8)]),
    "paste_masks": lambda x, size: foveal.paste_masks(x[0], torch.tensor([[0.0, 0, *size[::-1]]]), size),
    "warp": lambda x, size: foveal.warp(x, torch.eye(2, 3) / LONG, size),
}


@pytest.mark.memory
@pytest.mark.parametrize("size", [(LONG, 1), (1, LONG)])
@pytest.mark.parametrize("name", POOLS)
def test_a_long_result_takes_little_more(name, size):
    x = torch.rand(1, 1, 8, 8, requires_grad=True)
    assert scratch_bytes(lambda: POOLS[name](x.detach(), size)) < 8 * MB
    result = POOLS[name](x, size)
    grad = torch.ones_like(result)
    assert scratch_bytes(lambda: torch.autograd.grad(result, x, grad, retain_graph=True)) < 8 * MB


@pytest.mark.memory
@pytest.mark.parametrize("channels", [1, 20])
@pytest.mark.parametrize("slabs", [False, True])
@pytest.mark.parametrize("name", ["roi_align", "roi_pool", "roi_align_rotated", "volume"])
def test_tiles_of_bins_make_up_the_whole(name, slabs, channels):
    x, rois = map_and_boxes(2, channels)
    if name == "volume":
        x, rois = torch.stack([x, -x, 2 * x], 2), torch.cat([rois[:, :3], rois[:, :1], rois[:, 3:], rois[:, :1] + 3], 1)
    elif name == "roi_align_rotated":
        rois = torch.cat([rois, 20 * rois[:, 1:2]], 1)

    def outcomes():
        pool = foveal.roi_align if name == "volume" else getattr(foveal, name)
        return value_and_gradients(lambda *t: pool(*t, (2, 5, 3)[name != "volume" :], 0.5), [x, rois])

    expected = outcomes()
    with watching({"small tiles": True, "slabs": slabs, "in place": slabs}):
        assert_near(outcomes(), expected)


@pytest.mark.memory
def test_a_very_wide_mask_is_pasted_in_pieces():
    masks, boxes = (
        torch.rand(2, 3, 5).double(),
        torch.tensor([[900.5, 0, 69_000, 3], [40_000, 1, 50_000, 2.5]]).double(),
    )
    results = [
        value_and_gradients(lambda x, paste=paste: paste(x, boxes, (3, 70_000)), [masks])
        for paste in (foveal.paste_masks, _plain.paste_masks)
    ]
    assert_near(*results, 1e-9)


def few(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


READS = {
    "correlation": lambda x: foveal.correlation(few(1, 16, 8, 8), x, 2, few(1, 2, 8, 8) * 9),
    "correlation, backward": lambda x: value_and_gradients(
        lambda a, c: foveal.correlation(a, x, 2, c), [few(1, 16, 8, 8), few(1, 2, 8, 8) * 9]
    ),
    "grid_sample": lambda x: foveal.grid_sample(x, few(1, 8, 8, 2)),
    "warp": lambda x: foveal.warp(x, torch.eye(2, 3), 8),
    "roi_align": lambda x: foveal.roi_align(x, torch.tensor([[0.0, 0, 0, 900, 900]] * 9), 7),
    "roi_pool": lambda x: foveal.roi_pool(x, torch.tensor([[0.0, 0, 0, 900, 900]] * 9), 7),
    "roi_align_rotated": lambda x: foveal.roi_align_rotated(x, torch.tensor([[0.0, 500, 500, 400, 400, 9]]), 7),
    "deform_conv2d": lambda x: foveal.deform_conv2d(x, few(1, 2, 4, 4), few(3, 16, 1, 1), stride=256),
    "deform_conv3d": lambda x: foveal.deform_conv3d(x[:, :, None], few(1, 3, 1, 4, 4), few(3, 16, 1, 1, 1), stride=256),
    "deform_aggregate": lambda x: foveal.deform_aggregate(
        x.movedim(1, 3), few(1, 4, 4, 1, 1, 2), few(1, 4, 4, 1, 1), 1, 256
    ),
}


@pytest.mark.memory
@pytest.mark.parametrize("stored", [(1, 1, 1, 1), (1, 16, 1, 1), (1, 16, 1024, 1), (1, 1, 1024, 1024)], ids=str)
@pytest.mark.parametrize("name", READS)
def test_an_expanded_map_is_not_materialised(name, stored):
    if name.startswith("deform") and stored[2] > 1 and (stored[1] == 1 or name == "deform_aggregate"):
        pytest.skip("these copy one image of a map that is expanded only in part")
    x = torch.rand(stored).expand(1, 16, 1024, 1024)
    assert scratch_bytes(lambda: READS[name](x)) < 12 * MB
    assert_near(tree_leaves(READS[name](x)), tree_leaves(READS[name](x.contiguous())))


def attend(locations):
    weights = torch.ones(()).expand(locations.shape[:-1])
    return foveal.deform_attn(few(16, 16, 8, 1), torch.tensor([[2, 2]] * 4), torch.arange(4) * 4, locations, weights)


REPEATS = {
    "linear_assignment": (foveal.linear_assignment, (4, 1, 200, 20), (4, 1000, 200, 20)),
    "connected_components": (lambda x: foveal.connected_components(x), (1, 512, 512), (96, 512, 512)),
    "deform_attn": (attend, (16, 3000, 8, 1, 4, 2), (16, 3000, 8, 4, 4, 2)),
    "deform_conv2d": (
        lambda x: foveal.deform_conv2d(few(16, 1, 100, 100), x, few(1, 1, 5, 5), padding=2),
        (16, 50, 1, 100),
        (16, 50, 100, 100),
    ),
    **{
        f"multiclass_nms of {fmt}": (
            lambda x, fmt=fmt: foveal.multiclass_nms(x, few(1, 5000, 1).expand(400, -1, -1), 0.99, 0.5, 9, fmt),
            (1, 5000, 4),
            (400, 5000, 4),
        )
        for fmt in ("xyxy", "xywh")
    },
}


@pytest.mark.memory
@pytest.mark.parametrize("name", REPEATS)
def test_other_expanded_arguments_are_copied_a_part_at_a_time(name):
    torch.set_num_threads(2)
    call, stored, shape = REPEATS[name]
    x = torch.rand(stored).expand(shape)
    assert scratch_bytes(lambda: call(x)) < 12 * MB
    torch.testing.assert_close(call(x), call(x.contiguous()), rtol=0, atol=0)
