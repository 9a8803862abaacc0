"""Tests the last back end where there are no kernels to compare with: recorded.py (write | check) FILE

`write` records the kernels' results. `check` needs only torch and pytest, on any system.
"""

import contextlib
import io
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import torch

import foveal
from plain.options import CALLS
from support import value_and_gradients
from support.draws import seeded

PROGRAM = """
import multiprocessing, sys
import corr_sampler, torch
def read():
    return corr_sampler.forward(torch.arange(4.0).view(1, 1, 1, 4), torch.full((1, 1, 1, 1), 1.5), 0)[0].item()
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(read(), pool.apply(read), sys.argv[1])
    sys.exit(3)
"""
SETUP = "from setuptools import *; setup(name='sam2', version='1', ext_modules=[Extension('sam2._C', ['missing.c'])])"


def outcomes(recorded_inputs=None):
    found = {}
    for name, make in CALLS.items():
        with contextlib.redirect_stdout(io.StringIO()):
            calls = [make(draw) for draw in seeded(40)]
        for seed, (function, inputs) in enumerate(calls):
            inputs = recorded_inputs[name, seed][0] if recorded_inputs else inputs
            is_differentiable = function(
                *(x.clone().requires_grad_(x.is_floating_point()) for x in inputs)
            ).requires_grad
            found[name, seed] = inputs, value_and_gradients(function, inputs, None if is_differentiable else [])
    return found


def check_commands(folder):
    def command(*words):
        return subprocess.run([sys.executable, "-m", "foveal", *words], cwd=folder, capture_output=True, text=True)

    Path(folder, "main.py").write_text(PROGRAM)
    done = command("run", "main.py", "two words")
    assert (done.returncode, done.stdout.strip()) == (3, "1.5 1.5 two words"), done
    assert "Back end: plain PyTorch" in done.stderr, done.stderr
    Path(folder, "setup.py").write_text(SETUP)
    done = command("install", "--no-deps", "--no-index", "--target", "site", ".")
    assert "did not compile sam2._C" in done.stdout, done
    assert command("check").returncode == 0


def check(path):
    warnings.filterwarnings("ignore", "foveal runs in plain PyTorch")
    recorded = torch.load(path)
    for key, (_, results) in outcomes(recorded).items():
        for got, want in zip(results, recorded[key][1], strict=True):
            error = 1 if got.dtype in (torch.uint8, torch.int16) else 1e-5
            torch.testing.assert_close(
                got, want, rtol=1e-5, atol=error, equal_nan=True, msg=lambda words, k=key: f"{k}: {words}"
            )
    with tempfile.TemporaryDirectory() as folder:
        check_commands(folder)
    print(
        f"foveal {foveal.__version__}: {len(recorded)} calls agree on {sys.platform} beside torch {torch.__version__}"
    )


if __name__ == "__main__":
    check(sys.argv[2]) if sys.argv[1] == "check" else torch.save(outcomes(), sys.argv[2])
