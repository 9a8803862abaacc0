import pytest

from foveal import _backend
from foveal._accelerate import gpu as _gpu
from foveal._check import probes
from support.gpu import on_real_cpu


@pytest.fixture
def gpu(request, monkeypatch):
    """The device of a GPU that has had no check yet. In the simulator's run, accelerate() takes the CPU for one."""
    monkeypatch.setattr(_gpu, "_checked", {})
    backend = request.config.getoption("--backend")
    if backend == "cpu" and not _gpu.why_no_gpu():
        return "cuda"
    if backend != "simulated":
        pytest.skip("needs a GPU, or the simulator")
    monkeypatch.setattr(_gpu, "is_cuda", lambda tensor: True)
    monkeypatch.setattr(_gpu, "why_no_gpu", lambda: None)
    monkeypatch.setattr(_gpu, "is_capturing", lambda device: False)
    monkeypatch.setattr(probes, "on_cpu", on_real_cpu(probes.on_cpu))
    monkeypatch.setattr(_backend, "on_cpu", on_real_cpu(_backend.on_cpu))
    return "cpu"


@pytest.fixture
def simulated(gpu):
    if gpu != "cpu":
        pytest.skip("needs the simulator")
