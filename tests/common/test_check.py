"""`foveal check`."""

import dataclasses

import pytest
import torch

from foveal._check import operators as _check
from foveal._plain import SAMPLES


def test_it_passes_and_says_so_of_a_rocm_build(monkeypatch, capsys):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert _check.check()
    printed = capsys.readouterr().out
    assert "cpu: all cases agree with plain PyTorch" in printed
    assert "built for ROCm, and foveal has no kernels for it" in printed


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_it_notices_a_wrong_value_on_a_cpu(monkeypatch, sample):
    def call(function, *inputs):
        result = sample.call(function, *inputs)
        return result if function is sample.definition else result.roll(1, -1)

    monkeypatch.setattr(_check, "SAMPLES", [dataclasses.replace(sample, call=call)])
    assert len(_check.wrong_on_cpu()) == 2
