"""The CUDA back end, as far as it can be checked without a GPU. test_matrix.py runs it on one, where there is one."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from support import ROOT, run

import foveal
from foveal._check import disagreements, outcomes

BUILD = Path(os.environ.get("FOVEAL_BUILD", ROOT / "build"))
ON_HOST = BUILD / "tests/cpp/libfoveal_cuda_on_host.so"


@pytest.fixture
def on_host(tmp_path):
    """The environment in which foveal's CPU calls run the CUDA threads."""
    if not ON_HOST.exists():
        pytest.skip("needs the library that `make test` builds")
    package = shutil.copytree(Path(foveal.__file__).parent, tmp_path / "foveal")
    shutil.copy(ON_HOST, package / "lib/libfoveal.so")
    return {"PYTHONPATH": str(tmp_path)}


def test_threads_agree_with_the_cpu_and_can_be_deterministic(on_host, tmp_path):
    program = """
import torch
from foveal._check import outcomes
runs = [outcomes("cpu"), outcomes("cpu")]
torch.use_deterministic_algorithms(True)
torch.save([*runs, outcomes("cpu"), outcomes("cpu")], "runs.pt")
"""
    run(sys.executable, "-c", program, cwd=tmp_path, **on_host)
    runs, expected = torch.load(tmp_path / "runs.pt"), outcomes("cpu")
    assert [disagreements(actual, expected) for actual in runs] == [[]] * 4
    torch.testing.assert_close(runs[2], runs[3], rtol=0, atol=0)
    with pytest.raises(AssertionError):  # which shows that the order of the threads does change
        torch.testing.assert_close(runs[0], runs[1], rtol=0, atol=0)


@pytest.mark.parametrize("deterministic", [False, True])
def test_threads_pass_the_kernel_tests(on_host, deterministic):
    # Left out: the CPU's own promises about memory and threads, and sizes that take minutes on one core.
    about_the_cpu = "scratch or threads or memory or few_points or is_made or no_slope or 70000 or zero_offsets"
    # gradcheck also wants a backward pass that repeats its bits.
    chosen = f"not ({about_the_cpu})" + ("" if deterministic else " and not derivatives")
    options = ["--deterministic"] if deterministic else []
    run(sys.executable, "-m", "pytest", "-n0", "-m", "kernels", "-k", chosen, *options, cwd=ROOT, **on_host)


def test_float32_kernels_spill_no_registers():
    report = BUILD / "src/cuda-registers.txt"
    if not report.exists():
        pytest.skip("this build has no CUDA back end")
    kernels = re.findall(
        r"Function properties for (\S*6kernel\S*)\s.*?(\d+) bytes spill stores", report.read_text(), re.DOTALL
    )
    in_float32 = {name: int(spilled) for name, spilled in kernels if re.search(r"(Thread|Sums)If", name)}
    assert len(in_float32) >= 14
    assert {name: spilled for name, spilled in in_float32.items() if spilled} == {}


def test_check_command():
    output = run(sys.executable, "-m", "foveal", "check")
    assert f"torch {torch.__version__}" in output
    assert ("Back ends: CPU, CUDA" in output) == torch.ops.foveal._has_cuda()
    assert "cuda: skipped, because" in output or "agree with the CPU" in output
