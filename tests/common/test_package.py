"""Loading the library, and building C++ programs against it."""

import inspect
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
import torchvision.ops

import foveal
from foveal._library import LAYER
from support import LIBTORCH, ROOT, run
from support.gpu import operator_names

FIRST_CALL = """
import foveal, torch, warnings
with warnings.catch_warnings(record=True) as caught:
    assert foveal.nms(torch.ones(1, 4), torch.ones(1), 0.5).tolist() == [0]
for warning in caught:
    print(warning.message)
"""


def copy_of_package(folder):
    return shutil.copytree(Path(foveal.__file__).parent, folder / "python" / "foveal")


def test_import_needs_no_working_directory_and_no_peer(tmp_path):
    program = (
        FIRST_CALL + "import sys; print({'torchvision', 'onnx', 'onnxscript', 'torch._dynamo'} & set(sys.modules))"
    )
    assert run(sys.executable, "-c", program, cwd=tmp_path) == "set()\n"


def test_unbuilt_source_tree_imports_and_explains(tmp_path):
    shutil.rmtree(copy_of_package(tmp_path) / "lib")
    (tmp_path / "CMakeLists.txt").touch()
    message = run(sys.executable, "-c", FIRST_CALL, cwd=tmp_path / "python")
    assert "not built" in message
    assert "make build" in message


@pytest.fixture
def for_other_torches(tmp_path):
    """A folder with a foveal whose layers are for other versions of torch."""
    layers = copy_of_package(tmp_path) / "lib"
    for layer in layers.glob("torch-*"):
        shutil.rmtree(layer)
    for version in ("2.9", "2.10"):
        (layers / f"torch-{version}").mkdir()
        (layers / f"torch-{version}" / LAYER.name).touch()
    return tmp_path / "python"


def test_other_torch_imports_and_explains(for_other_torches):
    message = run(sys.executable, "-c", FIRST_CALL, cwd=for_other_torches)
    assert "built for torch 2.9, 2.10, but" in message
    assert "pip install --force-reinstall" in message
    assert "pip install 'torch==2.10.*'" in message


def test_beside_another_torch_accelerate_leaves_libraries_alone(for_other_torches):
    program = """
import foveal, torch, torchvision
code, boxes = torchvision.ops.box_iou.__code__, torch.tensor([[0.0, 0, 2, 2]])
foveal.accelerate()
with foveal.accelerate(only="ps_roi_pool", skip="torchvision") as acceleration:
    assert torchvision.ops.box_iou.__code__ is code
    assert torchvision.ops.nms(boxes, torch.ones(1), 0.5).tolist() == [0]
print(foveal.report().backend, foveal.report().adapters["torchvision"], sep="\\n")
"""
    backend, state = run(sys.executable, "-c", program, cwd=for_other_torches).splitlines()
    assert re.match(r"plain PyTorch.* built for torch 2.9, 2.10.*pip install", backend)
    assert state.startswith("left alone")


def test_beside_another_torch_foveal_run_still_runs_the_program(for_other_torches):
    command = [sys.executable, "-m", "foveal", "run", "--only", "nms", "-c", "import torch; print('ran'); exit(3)"]
    done = subprocess.run(command, cwd=for_other_torches, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "ran\n")
    assert "Back end: plain PyTorch" in done.stderr


def test_an_editable_install_loads_the_library_from_its_second_folder(tmp_path):
    (tmp_path / "built").mkdir()
    shutil.move(copy_of_package(tmp_path) / "lib", tmp_path / "built")
    program = f"""
import importlib.util, sys
folders = ["{tmp_path}/python/foveal", "{tmp_path}/built"]
spec = importlib.util.spec_from_file_location("foveal", folders[0] + "/__init__.py", submodule_search_locations=folders)
spec.loader.exec_module(sys.modules.setdefault("foveal", importlib.util.module_from_spec(spec)))
"""
    output = run(sys.executable, "-c", program + FIRST_CALL + "print(foveal.cmake_prefix_path)")
    assert output == f"{tmp_path}/built\n"


def fake_torch(folder, version):
    (folder / "torch").mkdir(parents=True)
    (folder / "torch/__init__.py").touch()
    (folder / "torch/version.py").write_text(f"__version__ = '{version}'")
    return str(folder / "torch")


def wheel_metadata(folder, version, **environment):
    """With a torch of that version on the PYTHONPATH, which is then overwritten for the backend, as pip does."""
    fake_torch(folder, version)
    hook = f"import foveal_backend; foveal_backend.prepare_metadata_for_build_wheel('{folder}')"
    as_pip = f"""
import os, subprocess, sys
os.environ["PYTHONPATH"] = "/pip-build-env-1/site:tools"
print(subprocess.run([sys.executable, "-c", {hook!r}], capture_output=True, text=True).stderr)
"""
    errors = run(sys.executable, "-c", as_pip, cwd=ROOT, PYTHONPATH=str(folder), **environment)
    return "".join(path.read_text() for path in folder.glob("*.dist-info/METADATA")) or errors


def test_a_wheel_is_for_the_torch_that_its_user_imports(tmp_path):
    lines = wheel_metadata(tmp_path, "2.99.1+cpu").splitlines()
    assert {f"Version: {foveal.__version__}+torch2.99", "Requires-Dist: torch==2.99.*"} <= set(lines)


def test_a_wheel_with_several_layers_takes_any_torch(tmp_path):
    others = os.pathsep.join(fake_torch(tmp_path / version, version) for version in ("2.12.0", "2.11.0"))
    lines = wheel_metadata(tmp_path, "2.13.1", FOVEAL_OTHER_TORCH_ROOTS=others).splitlines()
    assert {f"Version: {foveal.__version__}", "Requires-Dist: torch>=2.0"} <= set(lines)


def test_beside_an_old_torch_the_wheel_is_plain_python(tmp_path):
    fake_torch(tmp_path, "2.3.0")

    def call(hook):  # each in a process of its own, as pip does
        program = f"import foveal_backend; print(foveal_backend.{hook})"
        return run(sys.executable, "-c", program, cwd=ROOT, PYTHONPATH=f"{tmp_path}{os.pathsep}tools")

    metadata = tmp_path / call(f"prepare_metadata_for_build_wheel('{tmp_path}')").split()[-1]
    assert "will run in plain PyTorch" in call(f"build_wheel('{tmp_path}', None, '{metadata}')")
    with zipfile.ZipFile(tmp_path / f"foveal-{foveal.__version__}-py3-none-any.whl") as wheel:
        assert b"Requires-Dist: torch>=2.0" in wheel.read(f"foveal-{foveal.__version__}.dist-info/METADATA")
        assert "foveal/_plain/operators/boxes.py" in wheel.namelist()
        assert not [name for name in wheel.namelist() if ".so" in name]


def test_progress_reaches_the_terminal(tmp_path):
    (tmp_path / "terminal").touch()
    program = f"""
import foveal_backend, os
with foveal_backend.showing_progress("{tmp_path}/terminal"):
    os.system("echo '[7/90] Building'; echo other")
"""
    assert run(sys.executable, "-c", program, cwd=ROOT / "tools") == "[7/90] Building\nother\n"
    assert (tmp_path / "terminal").read_text().endswith("Compiling foveal: 7/90 ")


def failed_configuration(folder, *options, **environment):
    command = [shutil.which("cmake"), "-S", ROOT, "-B", folder, *options]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode != 0
    return " ".join(done.stderr.split())


def test_a_build_without_a_compiler_says_what_to_do(tmp_path):
    assert "apt install g++" in failed_configuration(tmp_path, CXX=str(tmp_path / "absent"))


def test_a_build_without_torch_says_what_to_do(tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare")
    message = failed_configuration(tmp_path / "build", f"-DPython_EXECUTABLE={tmp_path / 'bare/bin/python'}")
    assert "pip install 'torch>=2.7'" in message


def test_a_build_finds_the_torch_of_conda(tmp_path):
    """Its Python package has no headers, and links to the libraries of the environment."""
    (tmp_path / "torch/lib").mkdir(parents=True)
    (tmp_path / "torch/lib/libc10.so").symlink_to(LIBTORCH / "lib/libc10.so")
    options = [f"-DFOVEAL_TORCH_ROOT={tmp_path / 'torch'}", "-DFOVEAL_CUDA=OFF"]
    assert f" in {LIBTORCH}\n" in run("cmake", "-S", ROOT, "-B", tmp_path / "build", *options)


def test_the_library_exports_its_public_functions_alone():
    package = Path(foveal.cmake_prefix_path)
    headers = "".join(header.read_text() for header in (package / "include/foveal").glob("*.h"))
    declared = re.findall(r"^FOVEAL_API [^(]*?(\w+)\(", headers, re.MULTILINE)
    symbols = run("nm", "--dynamic", "--defined-only", "--demangle", "--format=just-symbols", LAYER)
    assert "roi_align" in declared
    assert sorted(line.split("(")[0] for line in symbols.splitlines()) == sorted(f"foveal::{name}" for name in declared)


def test_the_kernels_need_nothing_of_torch_and_the_layer_nothing_of_cuda():
    def needed(library):
        return " ".join(re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "--dynamic", library)))

    kernels = LAYER.parents[1] / "libfoveal_kernels.so"
    assert "libc.so" in needed(kernels)
    assert not re.search("torch|c10|cuda", needed(kernels))
    assert not re.search(r" (at|c10|torch)::|Sleef", run("nm", "--dynamic", "--undefined-only", "--demangle", kernels))
    assert "libfoveal_kernels.so" in needed(LAYER)
    assert "cuda" not in needed(LAYER)


def test_an_exception_crosses_from_the_kernels_to_python():
    """In the wheel, each library has its own copy of a part of the C++ runtime. The sort's buffers do not fit here."""
    program = r"""
import re, resource, foveal, torch
scores = torch.arange(float(1 << 22))
boxes = scores[:, None] + torch.tensor([0.0, 0, 1, 1])  # apart, since a crowd gets its buffers from torch
foveal.nms(boxes[:9], scores[:9], 0.5)
size = int(re.search(r"VmSize:\s+(\d+)", open("/proc/self/status").read())[1]) << 10
limits = resource.getrlimit(resource.RLIMIT_AS)
resource.setrlimit(resource.RLIMIT_AS, (size + (4 << 20), limits[1]))
try:
    foveal.nms(boxes, scores, 0.5, 1)
except (MemoryError, RuntimeError) as error:
    print(error)
resource.setrlimit(resource.RLIMIT_AS, limits)
print(foveal.nms(boxes, scores, 0.5, 1).tolist())
"""
    assert run(sys.executable, "-c", program, OMP_NUM_THREADS="1") == f"std::bad_alloc\n[{(1 << 22) - 1}]\n"


@pytest.mark.parametrize("name", [name for name in foveal.__all__ if hasattr(torchvision.ops, name)])
def test_signature_extends_that_of_torchvision(name):
    def parameters(library):
        return [(p.name, p.default, p.kind) for p in inspect.signature(getattr(library, name)).parameters.values()]

    assert parameters(foveal)[: len(parameters(torchvision.ops))] == parameters(torchvision.ops)
    assert getattr(foveal, name).__doc__


def test_every_operator_has_all_its_kernels():
    assert "roi_align" in operator_names()
    for name in operator_names():
        for key in ("CPU", "Meta", "Autograd", "AutocastCPU"):
            assert torch._C._dispatch_has_kernel_for_dispatch_key(f"foveal::{name}", key), (name, key)


@pytest.mark.parametrize(("capability", "expected"), [("default", "baseline"), ("avx2", "avx2"), ("avx512", "avx512")])
def test_the_instruction_set_follows_that_of_torch(capability, expected):
    order = ["baseline", "avx2", "avx512"]
    best = torch.ops.foveal._cpu_instruction_set()
    if best not in order or order.index(expected) > order.index(best):
        pytest.skip(f"this processor lacks {expected}")
    program = "import foveal, torch; print(torch.ops.foveal._cpu_instruction_set())"
    assert run(sys.executable, "-c", program, ATEN_CPU_CAPABILITY=capability).strip() == expected


def test_cpp_example_builds_and_links_no_python(tmp_path):
    def configure(prefix):
        run("cmake", "--fresh", "-S", ROOT / "examples/cpp", "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")

    # The source package is made by `cmake --install`. A copy of its C++ half stands for a prefix with no Python in it.
    for part in ("include", "lib"):
        shutil.copytree(Path(foveal.cmake_prefix_path, part), tmp_path / "prefix" / part)
    # A source build remembers where its torch was. The wheel serves several, so away from Python it must be told.
    is_universal = len(list(LAYER.parents[1].glob("torch-*"))) > 1
    for prefix in (foveal.cmake_prefix_path, f"{tmp_path}/prefix" + (f";{LIBTORCH}" if is_universal else "")):
        configure(prefix)
        run("cmake", "--build", tmp_path / "build", "--target", "slide_box")
        assert run(tmp_path / "build/slide_box") == "The top is near (20, 12)\n"
    libraries = [line.split()[0] for line in run("ldd", tmp_path / "build/slide_box").splitlines()]
    assert "libfoveal.so" in libraries
    assert not [library for library in libraries if "python" in library]


def test_each_folder_includes_only_those_below_it():
    order = ["geometry", "core", "layer", "engines", "ops"]
    for path in (ROOT / "src").rglob("*.[hc]*"):
        own = path.relative_to(ROOT / "src").parts
        is_kernel = bool({"cpu", "cuda", "portable"} & set(own))
        assert ("FOVEAL_ISA" in path.read_text()) <= ("cpu" in own), own
        for included in (name.split("/") for name in re.findall(r'#include "(.*)"', path.read_text())):
            assert order.index(included[0]) <= order.index(own[0]), (own, included)
            assert included[0] != "ops" or included[1] == own[1], (own, included)
            assert not is_kernel or included[0] != "layer", (own, included)
            assert "cpu" not in included or "cpu" in own, (own, included)
            assert "cuda" not in included or "cuda" in own or own[-1] in ("backend.cpp", "on_gpu.cpp"), (own, included)
