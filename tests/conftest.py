"""Runs each test of the kernels on every route, and on the back end that --backend names."""

import gc
import os
import zlib

import pytest
import torch

from support import old_torch, watching
from support.adapters import keep_libraries_offline
from support.descriptions import descriptions
from support.gpu import send_cpu_calls_to_gpu

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # for repeatable products
old_torch.capture_dynamic_lengths()
keep_libraries_offline()
gc.set_threshold(50_000)  # importing, tracing and exporting make many objects, and little garbage


def pytest_addoption(parser):
    parser.addoption("--backend", choices=["cpu", "simulated", "gpu"], default="cpu", help="what serves CPU tensors")
    parser.addoption("--deterministic", action="store_true", help="under torch.use_deterministic_algorithms")
    parser.addoption("--third", type=int, choices=range(3), help="one test in three, for a slow back end")
    parser.addoption("--all-on-usual-route", action="store_true", help="with --third, thin only the other routes")
    parser.addoption("--only", choices=list(descriptions()), help="the tests of one operator's folder and description")


def pytest_configure(config):
    if config.getoption("--backend") == "gpu":
        send_cpu_calls_to_gpu()
    with watching() as choices:
        torch.ops.foveal.box_iou(torch.ones(1, 4), torch.ones(1, 4))
    if any("simulated GPU" in name for name in choices) != (config.getoption("--backend") == "simulated"):
        raise pytest.UsageError("--backend=simulated and the preloaded simulator go together: use tools/run_tests.py")


def pytest_itemcollected(item):
    if reason := old_torch.limit_for(item.name):
        item.add_marker(pytest.mark.xfail(reason=reason, run=False))


def pytest_collection_finish():
    """Memory tests collect garbage, which takes a second if it must look through all the imported libraries."""
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # or triton reports its frozen objects as leaks


def pytest_ignore_collect(collection_path, config):
    """The adapters' tests import large libraries, which a run of the kernel tests need not wait for."""
    return (collection_path.name == "adapters" and config.getoption("markexpr") == "kernels") or None


def owner_of(path, parameters):
    """The folder of the operator that a test is about, if it is about one."""
    for folder, description in descriptions().items():
        calls = [entry.call for entry in description.entries]
        is_described = (
            getattr(parameters.get("entry"), "call", None) in calls or parameters.get("name") in description.draws
        )
        if folder == path.parent.name or is_described:
            return folder
    return None


def pytest_generate_tests(metafunc):
    """Every kernel test gets as many route numbers as any operator has. The spare ones are dropped below."""
    test, backend = metafunc.definition, metafunc.config.getoption("--backend")
    if test.get_closest_marker("kernels") and not test.get_closest_marker("memory"):
        most = max(len(description.routes_on(backend)) for description in descriptions().values())
        metafunc.parametrize("route", range(most), indirect=True, ids=lambda number: f"route{number}")


def pytest_collection_modifyitems(config, items):
    backend, only = config.getoption("--backend"), config.getoption("--only")

    def is_wanted(item):
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        owner = owner_of(item.path, parameters)
        is_about_the_cpu = item.get_closest_marker("memory") or item.get_closest_marker("cpu_only")
        is_elsewhere = getattr(parameters.get("entry"), "device", "cpu") != "cpu"
        item.routes = descriptions()[owner].routes_on(backend) if owner and not is_elsewhere else [{}]
        fits_backend = backend == "cpu" or not (is_about_the_cpu or is_elsewhere)
        return parameters.get("route", 0) < len(item.routes) and fits_backend and only in (None, owner)

    items[:] = filter(is_wanted, items)
    if (third := config.getoption("--third")) is not None:
        spares_usual = config.getoption("--all-on-usual-route")
        items[:] = [
            item
            for item in items
            if zlib.crc32(item.nodeid.encode()) % 3 == third or (spares_usual and "route0" in item.name)
        ]


@pytest.fixture(autouse=True)
def route(request):
    choices = request.node.route = request.node.routes[getattr(request, "param", 0)]
    if choices:
        request.node.add_report_section("setup", "route", str(choices))  # shown if the test fails
        with watching(choices):
            yield
    else:
        yield


@pytest.fixture(autouse=True)
def _fresh_state(request):
    entry = getattr(getattr(request.node, "callspec", None), "params", {}).get("entry")
    is_on_gpu = request.config.getoption("--backend") != "cpu" or getattr(entry, "device", "cpu") != "cpu"
    must_repeat = is_on_gpu and request.node.get_closest_marker("repeatable") is not None
    torch._C._set_deterministic_algorithms(must_repeat or request.config.getoption("--deterministic"))
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
