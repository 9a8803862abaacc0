"""What the random calls do not show of the resampling adapters: errors, reasons, memory and given outputs."""

import random
import tracemalloc

import numpy as np
import pytest
import skimage.transform
import torch
from scipy import ndimage
from torch.nn.functional import interpolate

import foveal
from adapters.comparison import metadata_of
from adapters.random_resampling import export_arguments, smooth
from support.adapters import assert_left, assert_served, import_monai

PICTURE = np.random.default_rng(0).random((240, 250), np.float32)


def on_arrays(function):
    return lambda: torch.from_numpy(function())


def test_scikit_image_is_served_through_scipy():
    assert_served("resize", on_arrays(lambda: skimage.transform.resize(PICTURE, (400, 300), order=3)))


def test_scipy_writes_to_a_given_output_and_no_further():
    def call():
        sheet = np.full((300, 300), -1.0)
        output = sheet[10:250, 20:270]
        assert ndimage.shift(PICTURE, (2.5, -7.25), output=output, order=1, cval=3) is output
        return sheet

    assert_served("warp", on_arrays(call))


def test_scipy_rounds_half_away_from_zero():
    levels = np.tile(np.array([0, 1, 4, -1, -4], np.int16), (200, 50))
    assert_served("warp", on_arrays(lambda: ndimage.shift(levels, (0, 0.5), order=1)))


def test_scipy_keeps_the_edge_that_its_rounding_cuts_off():
    for extent in range(236, 250):
        assert_served("resize", on_arrays(lambda n=extent: ndimage.zoom(PICTURE[:, :n], 1.37, order=1, cval=9)))


@pytest.mark.parametrize(
    ("reason", "call"),
    [
        ("too little work", lambda: ndimage.zoom(PICTURE[:9, :9], 2)),
        ("order 2, 4 or 5", lambda: ndimage.zoom(PICTURE, 1.1, order=2)),
        ("mode='wrap'", lambda: ndimage.zoom(PICTURE, 1.1, mode="wrap")),
        ("not finite", lambda: ndimage.zoom(np.where(PICTURE > 0.999, np.nan, PICTURE), 1.1, order=1)),
        ("prefilter=False", lambda: ndimage.zoom(PICTURE, 1.1, prefilter=False)),
    ],
)
def test_the_report_says_why_scipy_keeps_a_call(reason, call):
    assert_left("resize", reason, on_arrays(call))


@pytest.mark.parametrize(
    "call",
    [
        lambda: ndimage.zoom(PICTURE, (1, 2, 3)),
        lambda: ndimage.zoom(PICTURE, 2, mode="edge"),
        lambda: ndimage.zoom(PICTURE.astype(np.float16), 2),
        lambda: ndimage.shift(PICTURE, 1, output=np.empty((3, 3))),
        lambda: ndimage.affine_transform(PICTURE, np.ones((3, 3))),
        lambda: ndimage.rotate(PICTURE, 3, axes=(0, 5)),
        lambda: ndimage.map_coordinates(PICTURE, np.zeros((3, 9000))),
        lambda: interpolate(torch.ones(1, 3, 99, 99), (0, 200), mode="bilinear"),
        lambda: interpolate(torch.ones(1, 3, 99, 99, dtype=torch.int16), 200, mode="bilinear"),
    ],
)
def test_bad_input_gets_the_originals_error(call):
    with pytest.raises((RuntimeError, ValueError)) as expected:
        call()
    with foveal.accelerate(), pytest.raises(expected.type) as actual:
        call()
    assert str(actual.value) == str(expected.value)


def test_interpolate_keeps_its_autograd_graph():
    x = torch.rand(1, 3, 90, 90, requires_grad=True)
    with foveal.accelerate() as acceleration:
        resized = interpolate(x, scale_factor=2.3, mode="bicubic")
        resized.sum().backward()
    assert resized.grad_fn.name() == "UpsampleBicubic2DBackward0"
    assert (
        acceleration.report().operators["resize"].calls == acceleration.report().operators["resize"].backward_calls == 1
    )


def test_nnunets_export_holds_no_resampled_logits():
    export = pytest.importorskip("nnunetv2.inference.export_prediction")
    logits, others = (
        smooth(40, (20, 20, 20)).float(),
        export_arguments(random.Random(0), 40, (20, 20, 20), (90, 90, 90)),
    )
    with foveal.accelerate():
        assert others[1].resampling_fn_probabilities  # which imports its module
        tracemalloc.start()  # which sees NumPy's arrays
        export.convert_predicted_logits_to_segmentation_with_correct_shape(logits, *others, num_threads_torch=1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 4 * 90**3  # one class in float32


def test_monai_can_invert_what_was_served():
    monai = import_monai("monai")
    image = monai.data.MetaTensor(smooth(1, (50, 50, 40)).float(), torch.diag(torch.tensor([1, 1, 2.0, 1])))
    steps = monai.transforms.Compose([monai.transforms.Spacing([0.9] * 3), monai.transforms.RandAffine(1, [0.2] * 3)])
    actual, expected = assert_served("warp", lambda: steps.inverse(steps.set_random_state(1)(image)), 1e-4)
    assert metadata_of(vars(actual[0])) == metadata_of(vars(expected[0]))


@pytest.mark.parametrize(("name", "operator"), [("box_iou", "box_iou"), ("non_max_suppression", "nms")])
def test_monais_boxes_keep_their_metadata(name, operator):
    monai, low = import_monai("monai"), torch.rand(50, 3) * 20
    boxes = monai.data.MetaTensor(torch.cat([low, low + 8], 1), meta={"name": "scan"})
    others = [boxes] if name == "box_iou" else [torch.rand(50), 0.2]
    actual, expected = assert_served(operator, lambda: getattr(monai.data.box_utils, name)(boxes, *others))
    assert (type(actual[0]), actual[0].meta["name"]) == (type(expected[0]), "scan")
