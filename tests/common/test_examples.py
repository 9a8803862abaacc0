import re
import sys

import PIL.Image
import pytest

from support import ROOT, run


def number_after(words, text):
    return float(re.search(rf"{words}\D*([\d.e+-]+\d)", text)[1])


def test_find_patch(tmp_path):
    output = run(sys.executable, ROOT / "examples/find_patch.py", "--output", tmp_path / "found.png")
    assert number_after("after refining", output) < 0.2 < number_after("before refining", output)
    assert PIL.Image.open(tmp_path / "found.png").width > 1000


def test_register_images(tmp_path):
    output = run(sys.executable, ROOT / "examples/register_images.py", "--output", tmp_path / "registered.png")
    assert number_after("after", output) < 0.4 * number_after("before", output)
    assert PIL.Image.open(tmp_path / "registered.png").width > 800


def test_gradient_penalty():
    steps = run(sys.executable, ROOT / "examples/gradient_penalty.py").splitlines()
    assert number_after("penalty", steps[-1]) < number_after("penalty", steps[0]) / 2


def test_penalty_through_boxes():
    steps = run(sys.executable, ROOT / "examples/penalty_through_boxes.py").splitlines()
    assert number_after("distance", steps[-1]) < 0.1 < 1 < number_after("distance", steps[0])


def test_fit_rotated_boxes(tmp_path):
    output = run(sys.executable, ROOT / "examples/fit_rotated_boxes.py", "--output", tmp_path / "fitted.png")
    assert number_after("before", output) < 0.5 < 0.99 < number_after("after", output)
    assert PIL.Image.open(tmp_path / "fitted.png").width > 1000


def test_halfway_frame(tmp_path):
    output = run(sys.executable, ROOT / "examples/halfway_frame.py", "--output", tmp_path / "halfway.png")
    assert number_after("after", output) < 0.3 * number_after("before", output)
    assert PIL.Image.open(tmp_path / "halfway.png").width > 800


def test_resample_scan(tmp_path):
    output = run(sys.executable, ROOT / "examples/resample_scan.py", "--output", tmp_path / "scan.png")
    assert number_after("in the image", output) < 1e-5
    assert number_after("that differ", output) < 1e-4
    assert PIL.Image.open(tmp_path / "scan.png").width > 1000


def test_fine_tune_detr(tmp_path):
    """With a tiny model from a folder, in place of the trained one."""
    transformers = pytest.importorskip("transformers")
    backbone = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"]
    )
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    config = transformers.DetrConfig(backbone_config=backbone, **sizes)
    transformers.DetrForObjectDetection(config).save_pretrained(tmp_path)
    transformers.DetrImageProcessor().save_pretrained(tmp_path)
    output = run(sys.executable, ROOT / "examples/fine_tune_detr.py", "--model", tmp_path, "--steps", "1")
    _, plain, accelerated, *_ = map(float, output.splitlines()[2].split())
    assert accelerated == pytest.approx(plain, rel=1e-4)
    assert re.search(r"foveal served.*\n +box_iou +[1-9]", output)
