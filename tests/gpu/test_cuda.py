"""The CUDA back end: on a simulated GPU everywhere, and on a real one where there is one."""

import itertools
import os
import re
import sys
from pathlib import Path

import pytest
import torch
from cuda_build import kernel_resources, simulator_environment

import foveal
from deform_attn.calls import attention_inputs
from foveal._check.operators import disagreements, outcomes
from support import ROOT, assert_near, run, value_and_gradients
from support.descriptions import entries
from support.gpu import needs_gpu

BUILD = Path(os.environ.get("FOVEAL_BUILD", ROOT / "build"))
needs_nvcc = pytest.mark.skipif(not torch.ops.foveal._has_cuda(), reason="this build has no CUDA back end")
needs_torch_with_cuda = pytest.mark.skipif(torch.version.cuda is None, reason="this torch is for the CPU only")


@pytest.fixture
def simulated():
    """The environment in which calls on CPU tensors run on the simulated GPU."""
    if not (BUILD / "tests/simulator").exists():
        pytest.skip("needs the library that `make test` builds")
    return simulator_environment(BUILD) | {"PYTHONPATH": str(ROOT / "tests")}


def test_kernels_agree_with_the_cpu_and_can_be_deterministic(simulated, tmp_path):
    program = """
import torch
from foveal._check.operators import outcomes
runs = [outcomes("cpu"), outcomes("cpu")]
torch.use_deterministic_algorithms(True)
torch.save([*runs, outcomes("cpu"), outcomes("cpu")], "runs.pt")
"""
    run(sys.executable, "-c", program, cwd=tmp_path, **simulated)
    runs, expected = torch.load(tmp_path / "runs.pt"), outcomes("cpu")
    assert [disagreements(actual, expected) for actual in runs] == [[]] * 4
    torch.testing.assert_close(runs[2], runs[3], rtol=0, atol=0)
    with pytest.raises(AssertionError):  # which shows that the order of the threads does change
        torch.testing.assert_close(runs[0], runs[1], rtol=0, atol=0)


def test_a_missing_barrier_is_noticed(simulated):
    program = """
from foveal._check.operators import SAMPLES, disagreements, outcomes
from support import watching
# Others keep offsets in shared memory, and would write out of bounds.
SAMPLES[:] = [sample for sample in SAMPLES if sample.function.__name__ in ("grid_sample", "nms", "roi_align")]
expected = outcomes("cpu")
with watching({"without the first barrier": True}):
    print(*{name.split()[0].strip(",") for name in disagreements(outcomes("cpu"), expected)})
"""
    assert {"grid_sample", "nms", "roi_align"} == set(run(sys.executable, "-c", program, **simulated).split())


def test_device_assertions_fire(simulated):
    program = """
import foveal, torch
from deform_attn.calls import attention_inputs
from support import refused, watching
x, rois = torch.ones(1, 4, 6, 6), torch.tensor([[1.0, 0, 0, 4, 4]])
for pool in (foveal.roi_align, foveal.roi_pool, foveal.ps_roi_align, foveal.ps_roi_pool):
    with refused("device-side assertion", "batch index"):
        pool(x, rois, 2)
with refused("device-side assertion", "argmax"):
    torch.ops.foveal.roi_pool_at(x, 0 * rois, torch.full((1, 4, 2, 2), 36))
value, shapes, *others = attention_inputs(1, 3, 2, 4, [(3, 3)], 2)
with watching({"levels as arguments": False}), refused("device-side assertion", "level"):
    foveal.deform_attn(value, shapes + 1, *others)
with watching({"levels as arguments": False}), refused("device-side assertion", "add up"):
    foveal.deform_attn(value, shapes - 1, *others)
print("all fired")
"""
    assert run(sys.executable, "-c", program, **simulated) == "all fired\n"


@needs_nvcc
@needs_torch_with_cuda
def test_lean_kernels_keep_their_arrays_in_registers():
    """Spills fail the build. An array that is indexed at run time goes to local memory without being one."""
    general = "General", "double", "VoteOnLabels", "CopyPixels"  # labels have no lean variant
    lean = {name: usage for name, usage in kernel_resources().items() if not any(word in name for word in general)}
    if not lean:
        pytest.skip("this build has no code for sm_90")
    assert len(lean) > 100
    assert {name for name, usage in lean.items() if usage.stack_bytes > 0} == set()


@pytest.mark.parametrize(
    ("wanted", "visible", "expected"),
    [
        ("", "", "75-real;80-real;90-real;90-virtual"),
        ("", "8.6;7.5;8.6", "75-real;86-real;86-virtual"),
        ("native", "12.0", "75-real;80-real;90-real;90-virtual"),
        ("Ampere 9.0a", "7.5", "80-real;86-real;86-virtual;90a-real"),
        ("7.5;9.0+PTX", "", "75-real;90-real;90-virtual"),
    ],
)
def test_choice_of_architectures(wanted, visible, expected, tmp_path):
    (tmp_path / "choose.cmake").write_text(f"""
cmake_minimum_required(VERSION 3.25)
include("{ROOT}/cmake/CudaArchitectures.cmake")
foveal_cuda_architectures("{wanted}" "{visible}" "7.0;7.5;8.0;8.6;9.0" chosen)
message(STATUS "${{chosen}}")
""")
    assert run("cmake", "-P", tmp_path / "choose.cmake") == f"-- {expected}\n"


@needs_nvcc
@needs_torch_with_cuda
@pytest.mark.parametrize(("version", "reason"), [("11.8", "needs 12.0"), ("99.0", "torch was built with CUDA")])
def test_an_unsuitable_nvcc_gives_a_cpu_build(version, reason, tmp_path):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {version}, V{version}.0'\n")
    nvcc.chmod(0o755)
    options = ["-DFOVEAL_CUDA=AUTO", f"-DPython_EXECUTABLE={sys.executable}"]
    output = run("cmake", "-S", ROOT, "-B", tmp_path / "build", *options, CUDACXX=str(nvcc))
    assert re.search(f"Building without CUDA, because .* version {version}.*{reason}", output)


@needs_gpu
@pytest.mark.parametrize("entry", [entry for entry in entries() if entry.differentiable], ids=lambda entry: entry.name)
def test_capture_in_a_cuda_graph(entry):
    inputs = [x.to("cuda", torch.float32) if x.is_floating_point() else x for x in entry.inputs(2)]
    wanted = [inputs[index].requires_grad_() for index in entry.wrt(inputs)]

    def step():
        result = entry.call(*inputs)
        return [result.detach(), *torch.autograd.grad(result, wanted, result.detach())]

    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = step()
    inputs[0].detach().normal_()
    graph.replay()
    assert_near(captured, step())


@needs_gpu
def test_attention_with_levels_on_the_host_compiles():
    inputs = [x.cuda() if x.is_floating_point() else x for x in attention_inputs(1, 3, 2, 4, [(3, 3), (2, 2)], 2)]
    compiled = torch.compile(foveal.deform_attn, backend="aot_eager", fullgraph=True)
    assert_near(value_and_gradients(compiled, inputs), value_and_gradients(foveal.deform_attn, inputs))


@needs_gpu
def test_autocast_promotes_as_in_pytorch():
    for input_type, grid_type in itertools.product([torch.float16, torch.float32], repeat=2):
        inputs = torch.rand(1, 2, 4, 4).to("cuda", input_type), torch.rand(1, 3, 3, 2).to("cuda", grid_type)
        with torch.autocast("cuda"):
            assert (
                foveal.grid_sample(*inputs).dtype == torch.nn.functional.grid_sample(*inputs, align_corners=False).dtype
            )


@needs_gpu
def test_more_than_two_to_the_31_elements_on_a_gpu():
    if torch.cuda.mem_get_info()[0] < 6 << 30:
        pytest.skip("needs 6 GB on the GPU")
    x = torch.zeros(2, 4, 16_400, 16_400, dtype=torch.bfloat16, device="cuda")
    x[1, :, -32:, -32:] = 3
    rois = torch.tensor([[1.0, 16_380, 16_380, 16_395, 16_395]], device="cuda")
    for pool in (foveal.roi_align, foveal.roi_pool, foveal.ps_roi_align, foveal.ps_roi_pool):
        assert (pool(x, rois, 2) == 3).all()
    assert (foveal.grid_sample(x, torch.full((2, 1, 1, 2), 0.999, device="cuda"))[1] == 3).all()


def test_check_command():
    briefly = "import runpy, foveal._check.operators as c; c.SECONDS_PER_TIMING = 0\n"
    briefly += "runpy.run_module('foveal', None, '__main__')"
    output = run(sys.executable, "-c", briefly, "check", "--time")
    assert f"torch {torch.__version__}" in output
    assert ("Back ends: CPU, CUDA" in output) == torch.ops.foveal._has_cuda()
    assert "cuda: skipped, because" in output or "agree with the CPU" in output
    assert re.search(r"roi_align +torchvision +forward .* ms +[\d.]+x +with backward .* ms +[\d.]+x", output)


@pytest.mark.parametrize("supported", [12020, 13020])
@needs_nvcc
def test_accelerate_says_when_the_driver_is_too_old(supported, tmp_path):
    """With a driver that knows nothing but its version. torch runs its queued calls when it starts CUDA."""
    source = f'extern "C" int cuDriverGetVersion(int* version) {{ *version = {supported}; return 0; }}'
    (tmp_path / "driver.cpp").write_text(source)
    run("g++", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", tmp_path / "libcuda.so.1", tmp_path / "driver.cpp")
    program = f"""
import ctypes, foveal, torch
ctypes.CDLL("{tmp_path}/libcuda.so.1")
torch.version.cuda, torch.cuda._queued_calls[:] = "12.6", []
foveal.accelerate()
assert "cuda" not in foveal.report().adapters
for call, _ in torch.cuda._queued_calls:
    call()
print(foveal.report().adapters.get("cuda"))
"""
    output = run(sys.executable, "-c", program)
    if supported < 12040:
        assert re.match(r"left alone: the NVIDIA driver supports CUDA 12\.2.* Install driver 5[58]0 or newer", output)
    else:
        assert output == "None\n"
