import pytest
import torch


def pytest_addoption(parser):
    parser.addoption("--deterministic", action="store_true", help="under torch.use_deterministic_algorithms")


@pytest.fixture(autouse=True)
def _fresh_state(request):
    torch._C._set_deterministic_algorithms(request.config.getoption("--deterministic"))
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
