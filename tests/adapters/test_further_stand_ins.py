"""The stand-ins whose originals run only on a GPU, against definitions that follow those kernels."""

import contextlib
import itertools
import sys
import tarfile

import pytest
import torch
import torchvision.ops
from torch.nn import functional

import foveal
from foveal._accelerate.acceleration import modules_with_stand_ins
from support import assert_near, random_rois, run, value_and_gradients
from support.adapters import in_plain_pytorch
from support.descriptions import randn


@pytest.fixture(params=[contextlib.nullcontext, in_plain_pytorch], ids=["kernels", "plain"])
def extension(request):
    """From a stand-in's name, its functions."""
    with request.param():
        yield lambda name: next(own.members for own in modules_with_stand_ins() if own.module == name)


def expecting(definition, *inputs, wrt=None):
    """The result, its cotangent, and the gradients."""
    value, *gradients = value_and_gradients(definition, inputs, wrt)
    cotangent = torch.randint(-16, 17, value.shape, generator=torch.Generator().manual_seed(1)) / 8
    return value, cotangent.to(value), gradients


def test_dcnv2(extension):
    functions, sizes = extension("_ext"), (3, 2, 2, 1, 1, 0, 1, 2, 2)
    x, weight, bias, offset, mask = inputs = (
        randn(2, 4, 7, 6),
        randn(3, 4, 3, 2),
        randn(3),
        randn(2, 24, 4, 4),
        randn(2, 12, 4, 4),
    )

    def definition(x, offset, mask, weight, bias):
        return torchvision.ops.deform_conv2d(x, offset, weight, bias, (2, 1), (1, 0), (1, 2), mask)

    value, grad, gradients = expecting(definition, x, offset, mask, weight, bias)
    assert_near([functions["dcn_v2_forward"](*inputs, *sizes)], [value])
    assert_near(functions["dcn_v2_backward"](*inputs, grad, *sizes), gradients)


@pytest.mark.parametrize("sizes", [(4, 1, 4, 1, 2), (3, 1, 2, 2, 1), (1, 1, 3, 1, 2), (5, 3, 3, 2, 2)])
def test_flownet2s_correlation(extension, sizes):
    (padding, kernel, reach, stride, step), functions, maps = sizes, extension("correlation_cuda"), randn(2, 2, 3, 9, 8)

    def definition(first, second):
        half, margin = kernel // 2, 9  # beyond its padding, the original reads what happens to lie there
        first, second = (functional.pad(own, [padding + margin] * 4) for own in (first, second))
        rows, columns = (torch.arange(0, n + 2 * (padding - reach - half), stride) + reach + margin for n in (9, 8))
        steps, window = (
            range(-(reach // step) * step, reach + 1, step),
            list(itertools.product(range(-half, half + 1), repeat=2)),
        )

        def product(dy, dx, j, i):
            return (first[:, :, rows + j][..., columns + i] * second[:, :, rows + j + dy][..., columns + i + dx]).mean(
                1
            )

        return (
            torch.stack([sum(product(*own, *tap) for tap in window) for own in itertools.product(steps, steps)], 1)
            / kernel**2
        )

    value, grad, gradients = expecting(definition, *maps)
    output, *results = (maps.new_empty(0) for _ in range(3))
    functions["forward"](*maps, None, None, output, *sizes, 1)
    functions["backward"](*maps, None, None, grad, *results, *sizes, 1)
    assert_near([output, *results], [value, *gradients])


def test_flownet2s_resampling(extension):
    functions, x, flow = extension("resample2d_cuda"), randn(2, 3, 4, 8), 2 * randn(2, 2, 4, 8)
    flow[0] = 0

    def definition(x, flow):
        along_x, along_y = flow[:, 0] + torch.arange(8), flow[:, 1] + torch.arange(4)[:, None]
        total = 0
        for dy, dx in itertools.product((0, 1), repeat=2):
            rows, columns = (along_y.floor() + dy).clamp(0, 3).long(), (along_x.floor() + dx).clamp(0, 7).long()
            shares = [own - own.floor() if d else 1 - own + own.floor() for own, d in ((along_y, dy), (along_x, dx))]
            total = (
                total
                + x[torch.arange(2)[:, None, None], :, rows, columns].movedim(3, 1) * (shares[0] * shares[1])[:, None]
            )
        return total

    value, grad, (for_input, for_flow) = expecting(definition, x, flow)
    output, *results = torch.empty_like(x), torch.empty_like(x), torch.empty_like(flow)
    functions["forward"](x, flow, output, 1, True)
    functions["backward"](x, flow, grad, *results, 1, True)
    assert_near([output, *results], [value, for_input, for_flow])
    functions["forward"](x, torch.full_like(flow, 0.5), output, 1, False)
    assert torch.equal(output[..., :-1, :-1], x[..., 1:, 1:])


def test_flownet2s_norm(extension):
    functions, x = extension("channelnorm_cuda"), randn(2, 3, 4, 5)
    value, grad, gradients = expecting(lambda x: x.norm(dim=1, keepdim=True), x)
    output, result = torch.empty_like(value), torch.empty_like(x)
    functions["forward"](x, output, 2)
    functions["backward"](x, output, grad, result, 2)
    assert_near([output, result], [value, *gradients], 1e-7)


def test_raft_stereos_sampler(extension):
    functions, volume, coords = extension("corr_sampler"), randn(2, 3, 4, 6), 3 + 4 * randn(2, 1, 3, 4)

    def definition(volume):
        places = coords + torch.arange(-2, 3)[:, None, None]
        return (volume[:, None] * (1 - (places[..., None] - torch.arange(6)).abs()).relu()).sum(4)

    value, grad, gradients = expecting(definition, volume)
    assert_near(
        [*functions["forward"](volume, coords, 2), *functions["backward"](volume, coords, grad, 2)], [value, *gradients]
    )


def test_sparse4d(extension):
    functions, shapes = (
        extension(".deformable_aggregation_ext"),
        torch.tensor([[[3, 4], [2, 2]]] * 3, dtype=torch.int32),
    )
    starts = torch.tensor([[0, 12], [16, 28], [32, 44]], dtype=torch.int32)
    x, points, weights = randn(2, 48, 6), 0.5 + 0.4 * randn(2, 5, 4, 3, 2), randn(2, 5, 4, 3, 2, 2)

    def definition(x, points, weights):
        total = 0
        for camera, scale in itertools.product(range(3), range(2)):
            size, own = shapes[camera, scale].tolist(), points[:, :, :, camera]
            plane = x.narrow(1, starts[camera, scale], size[0] * size[1]).mT.unflatten(2, size)
            samples = functional.grid_sample(plane, 2 * own - 1, align_corners=False).movedim(1, 3)
            shares = weights[:, :, :, camera, scale].repeat_interleave(3, 3) * ((own > 0) & (own < 1)).all(3, True)
            total = total + (samples * shares).sum(2)
        return total

    value, grad, gradients = expecting(definition, x, points, weights)
    results = [torch.zeros_like(own) for own in (x, points, weights)]
    functions["deformable_aggregation_backward"](x, shapes, starts, points, weights, grad, *results)
    assert_near(
        [functions["deformable_aggregation_forward"](x, shapes, starts, points, weights), *results], [value, *gradients]
    )


def test_maskrcnn_benchmarks_boxes_include_their_high_corners(extension):
    functions, scores = extension("maskrcnn_benchmark._C"), torch.tensor([0.5, 0.9, 0.7])
    boxes = torch.tensor([[7.0, 7, 9, 9], [0, 0, 1, 1], [0, 0, 1, 0]])
    assert functions["nms"](boxes, scores, 0.4).tolist() == [0, 1]
    for labels, kept in (([1.0, 1, 2], [0, 1, 2]), ([1.0, 2, 2], [0, 1])):
        assert extension("adet._C")["ml_nms"](boxes, scores, torch.tensor(labels), 0.4).tolist() == kept


def test_maskrcnn_benchmarks_regions(extension):
    functions, x, rois = extension("maskrcnn_benchmark._C"), randn(2, 3, 8, 9), random_rois(5, 2, 16, 18)
    value, grad, gradients = expecting(lambda x: torchvision.ops.roi_align(x, rois, (2, 3), 0.5, 2), x)
    backward = functions["roi_align_backward"](grad, rois, 0.5, 2, 3, *x.shape, 2)
    assert_near([functions["roi_align_forward"](x, rois, 0.5, 2, 3, 2), backward], [value, *gradients])
    value, grad, gradients = expecting(lambda x: torchvision.ops.roi_pool(x, rois, (2, 3), 0.5), x)
    pooled, argmax = functions["roi_pool_forward"](x, rois, 0.5, 2, 3)
    assert_near(
        [pooled, functions["roi_pool_backward"](grad, x, rois, argmax, 0.5, 2, 3, *x.shape)], [value, *gradients]
    )


def test_maskrcnn_benchmarks_focal_loss(extension):
    functions, logits, labels = extension("maskrcnn_benchmark._C"), randn(4, 3), torch.tensor([0, 3, -1, 1]).int()
    targets = torch.tensor([[0.0, 0, 0], [0, 0, 1], [0, 0, 0], [1, 0, 0]]).double()
    value, grad, gradients = expecting(
        lambda x: torchvision.ops.sigmoid_focal_loss(x, targets) * (labels >= 0)[:, None], logits
    )
    backward = functions["sigmoid_focalloss_backward"](logits, labels, grad, 3, 2.0, 0.25)
    assert_near([functions["sigmoid_focalloss_forward"](logits, labels, 3, 2.0, 0.25), backward], [value, *gradients])


def test_mmcvs_softmax_focal_loss(extension):
    functions, logits, classes, weights = extension("mmcv._ext"), randn(4, 3), torch.tensor([0, 2, -1, 1]), randn(3)

    def definition(logits):
        truth = logits.softmax(1)[torch.arange(4), classes]
        return -0.3 * (1 - truth) ** 1.5 * truth.log() * weights[classes] * (classes >= 0)

    value, grad, (gradient,) = expecting(definition, logits)
    output, result, given = torch.empty_like(value), torch.empty_like(logits), (logits.softmax(1), classes, weights)
    functions["softmax_focal_loss_forward"](*given, output, gamma=1.5, alpha=0.3)
    functions["softmax_focal_loss_backward"](*given, None, result, gamma=1.5, alpha=0.3)
    assert_near([output, result * grad[:, None]], [value, gradient])


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [0, 2])
def test_mmcvs_greatest_samples(extension, aligned, ratio):
    functions, x, rois = (
        extension("mmcv._ext"),
        randn(2, 3, 8, 9),
        random_rois(5, 2, 16, 18) + torch.tensor([0, 0, 0, 2, 2]),
    )

    def crop(x, roi):
        counts = [ratio] * 2 if ratio else ((roi[3:] - roi[1:3]).flip(0) / 4).ceil().int().tolist()
        return functional.max_pool2d(
            torchvision.ops.roi_align(x, roi[None], [2 * n for n in counts], 0.5, 1, aligned), counts
        )

    value, grad, gradients = expecting(lambda x: torch.cat([crop(x, roi) for roi in rois]), x)
    (output, *argmax), result = torch.empty(3, *value.shape).double(), torch.empty_like(x)
    options = {"spatial_scale": 0.5, "sampling_ratio": ratio, "pool_mode": 0, "aligned": aligned}
    functions["roi_align_forward"](x, rois, output, *argmax, **options)
    functions["roi_align_backward"](grad, rois, *argmax, result, **options)
    assert_near([output, result], [value, *gradients])


def test_mmcv_1_has_other_arguments(extension):
    functions, x, rois = extension("mmcv._ext"), randn(1, 4, 6, 6), torch.tensor([[0, 3, 3, 4, 2, 0.4]]).double()
    boxes = torch.tensor([[5.0, 5, 4, 4, 0.1], [5, 5, 4, 4, 0.12], [50, 50, 4, 4, 0]])
    assert functions["nms_rotated"](boxes, torch.tensor([0.9, 0.8, 0.7]), None, None, 0.5, False).tolist() == [0, 2]
    old, new = torch.empty(2, 1, 4, 2, 2).double()
    for output, ratio in ((old, "sample_num"), (new, "sampling_ratio")):
        functions["roi_align_rotated_forward"](
            x, rois, output, spatial_scale=1.0, aligned=True, clockwise=False, **{ratio: 3}
        )
    assert torch.equal(old, new)
    functions["riroi_align_rotated_forward"](x, rois, old, 2, 2, 1.0, 3, 4, False)
    functions["riroi_align_rotated_forward"](
        x, rois, new, spatial_scale=1.0, num_samples=3, num_orientations=4, clockwise=False
    )
    assert torch.equal(old, new)


def in_project(folder, program, files=(), options=None):
    """Its output, under `foveal run` if there are options for that."""
    for name, text in {**dict(files), "main.py": program}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return run(sys.executable, *([] if options is None else ["-m", "foveal", "run", *options]), "main.py", cwd=folder)


def test_names(tmp_path):
    files = {
        "vendor/__init__.py": "",
        "vendor/groundingdino/__init__.py": "",
        "ops/__init__.py": "from . import deformable_aggregation_ext",
        "dcn_v2.py": "import _ext",
        "tool.py": "import importlib.util\nfound = importlib.util.find_spec('_ext')",
        "DCNv3.py": "raise RuntimeError('no kernel image')",
    }
    program = """
import DCNv3, my_attention, dcn_v2, tool, ops
from vendor.groundingdino import _C
assert tool.found is None
assert my_attention.ms_deform_attn_forward.__wrapped__ is _C.ms_deform_attn_forward.__wrapped__
print(DCNv3.__doc__, dcn_v2._ext.__doc__, ops.deformable_aggregation_ext.__doc__)
"""
    output = in_project(tmp_path, program, files, ["--replace", "DCNv3,my_attention=MultiScaleDeformableAttention"])
    assert output.count("foveal's stand-in") == 3


def test_the_report_says_to_restart(tmp_path):
    tries = "try:\n    {}\nexcept ImportError:\n    pass"
    files = {
        "groundingdino/__init__.py": "",
        "groundingdino/layer.py": tries.format("from . import _C"),
        "corr.py": tries.format("import alt_cuda_corr"),
        "sam2/__init__.py": "def later():\n    from sam2 import _C",
    }
    program = "import corr, foveal, groundingdino.layer, sam2\nprint(foveal.accelerate().report())"
    lines = [line.split()[0] for line in in_project(tmp_path, program, files).splitlines() if "Restart" in line]
    assert lines == ["alt_cuda_corr", "groundingdino"]


@pytest.mark.parametrize("replace", ["torchvision", {"a b": "DCNv3"}, {"mine": "flownet2"}, 3])
def test_replace_must_name_stand_ins(replace):
    with pytest.raises(ValueError, match="replace"):
        foveal.accelerate(replace=replace)


def test_torch_jit_gets_back_its_names_for_a_while(monkeypatch):
    monkeypatch.delattr(torch.jit, "script", raising=False)
    with foveal.accelerate(skip="torch.jit"):
        assert not hasattr(torch.jit, "script")
    with foveal.accelerate() as acceleration:
        assert torch.jit.script is torch.jit._script.script
    assert "script" in acceleration.report().adapters["torch.jit"]
    assert not hasattr(torch.jit, "script")


SETUP = """
from setuptools import Extension, setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
extensions = [CUDAExtension("sam2._C", ["broken.cu"]), Extension("sam2.other", ["other.c"])]
setup(name="sam2", version="0.1", packages=["sam2"], ext_modules=extensions)
"""


def test_install_compiles_only_what_has_no_stand_in(tmp_path):
    (tmp_path / "sam2").mkdir()
    for name, text in {
        "sam2/__init__.py": "",
        "broken.cu": "#error",
        "other.c": "int other;",
        "setup.py": SETUP,
    }.items():
        (tmp_path / name).write_text(text)
    output = run(
        sys.executable, "-m", "foveal", "install", "--no-deps", "--no-index", "--target", "site", ".", cwd=tmp_path
    )
    assert "did not compile sam2._C." in output
    assert [own.name.partition(".")[0] for own in (tmp_path / "site/sam2").glob("*.so")] == ["other"]


def test_install_leaves_no_incomplete_wheel_for_pip_to_reuse(tmp_path, monkeypatch):
    pytest.importorskip("setuptools.command.bdist_wheel")  # which, with no index, foveal cannot fetch
    with tarfile.open(tmp_path / "sam2-1.0.tar.gz", "w:gz") as archive:
        script = tmp_path / "setup.py"
        script.write_text(
            "from setuptools import Extension, setup\n"
            "setup(name='sam2', version='1.0', py_modules=[], ext_modules=[Extension('sam2._C', ['absent.c'])])"
        )
        archive.add(script, "sam2-1.0/setup.py")
    monkeypatch.setenv("PIP_CACHE_DIR", str(tmp_path / "cache"))
    options = "--use-pep517", "--no-index", "--find-links", tmp_path, "--target", tmp_path / "site"
    assert "did not compile sam2._C." in run(sys.executable, "-m", "foveal", "install", *options, "sam2")
    assert list(tmp_path.glob("cache/**/*.whl")) == []
