"""`foveal run X` is `python X`."""

import ast
import os
import re
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import torchvision

from support import ROOT
from support.adapters import needs_box_iou

FOVEAL = sys.executable, "-m", "foveal"
SURROUNDINGS = """
import atexit, os, pickle, sys
class Model: pass
atexit.register(lambda: print("saved", len(pickle.dumps(Model())) > 0))
print(__name__, __file__, sys.argv, sys.path, sys.flags, sys.stdin.read(), "torch" in sys.modules)
print(sys.modules["sitecustomize"].__file__)
try:
    print(os.wait())
except ChildProcessError:
    raise KeyError("the end") from None
"""
WORK = """
import torch
def work():
    x = torch.ones(1, 100, 100, 2, requires_grad=True)
    torch.nn.functional.grid_sample(x, x, align_corners=True).sum().backward()
"""


@pytest.fixture
def start(tmp_path):
    """Runs a command in a folder with the given files. Nothing may stay in its folder for temporary files."""
    (tmp_path / "tmp").mkdir()

    def run(*command, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(text)
        paths = {"PYTHONPATH": str(tmp_path / "site"), "TMPDIR": str(tmp_path / "tmp")}
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | paths, input="in", capture_output=True, text=True)
        assert not list((tmp_path / "tmp").glob("foveal*"))
        return done

    return run


def counts(done, operator):
    """The forward and the backward calls in the one report."""
    (row,) = re.findall(rf"^  {operator} +(\d+) +[\d.]+ +(\d+) ", done.stderr, re.MULTILINE)
    return tuple(map(int, row))


@pytest.mark.parametrize("program", [["train.py"], ["-m", "train"]], ids=" ".join)
def test_a_program_sees_no_difference(start, tmp_path, program):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").touch()
    words = *program, "--", "--only", "-h", ""
    plain = start(sys.executable, "-B", *words, train=SURROUNDINGS)
    done = start(sys.executable, "-Bm", "foveal", "run", *words)
    assert "saved True" in plain.stdout
    assert (done.returncode, done.stdout) == (plain.returncode, plain.stdout)
    assert done.stderr == plain.stderr + "foveal served no calls: no process was accelerated\n"


def test_an_exit_handler_still_knows_the_scripts_path(start, tmp_path):
    done = start(*FOVEAL, "run", "train.py", train="import atexit; atexit.register(lambda: print(__file__))")
    assert done.stdout == f"{tmp_path / 'train.py'}\n"


@pytest.mark.parametrize(
    ("end", "status"), [("os.kill(os.getpid(), 15)", -signal.SIGTERM), ("raise KeyboardInterrupt", -signal.SIGINT)]
)
def test_a_signal_ends_it_and_there_is_still_a_report(start, end, status):
    done = start(*FOVEAL, "run", "-c", f"import foveal, os{WORK}work()\n{end}")
    assert (done.returncode, counts(done, "grid_sample")) == (status, (1, 1))


def test_one_report_covers_spawned_workers_and_what_they_import(start):
    script = f"""{WORK}
import atexit, multiprocessing, sys
def suppress():
    import torchvision
    torchvision.ops.box_iou(torch.ones(1, 4), torch.ones(1, 4))
    torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)
if __name__ == "__main__":
    atexit.register(work)
    with multiprocessing.get_context("spawn").Pool(1) as pool:  # which terminates its worker
        pool.apply(work), pool.apply(suppress)
    import foveal
    print(foveal.report().operators["nms"].calls)
    sys.exit(3)
"""
    done = start(*FOVEAL, "run", "--skip", "box_iou,kornia", "train.py", train=script)
    assert (done.returncode, done.stdout) == (3, "1\n")
    assert (counts(done, "grid_sample"), counts(done, "nms")) == ((2, 2), (1, 0))
    rows = [line.split() for line in done.stderr.splitlines()]
    if torchvision.__version__ < "0.26":  # the row goes on to say that its elastic field is left alone
        rows = [["torchvision", "active"] if row[:2] == ["torchvision", "active,"] else row for row in rows]
    assert [row for row in rows if row[0] in ("kornia", "torchvision")] == [
        ["kornia", "skipped"],
        ["torchvision", "active"],
    ]
    assert "box_iou" not in done.stderr
    assert "and 1 worker." in done.stderr


@needs_box_iou
def test_the_command_reaches_the_ranks_of_a_command(start, tmp_path):
    """The ranks import torch by way of torchvision, which is then only half there."""
    launcher = tmp_path / "launch"
    launcher.write_text(f"#!/bin/sh\n{sys.executable} rank.py & {sys.executable} rank.py; wait; exit 7\n")
    launcher.chmod(0o755)
    rank = "import torchvision, torch; torchvision.ops.box_iou(torch.ones(1, 4), torch.ones(1, 4))"
    done = start(Path(sys.executable).with_name("foveal"), "run", "./launch", rank=rank)
    assert (done.returncode, counts(done, "box_iou")) == (7, (2, 0))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.py"], "there is no script or command absent.py"),
        (["--only=nsm", "x"], "'nsm'"),
        (["-u", "-sE", "x"], "-E"),
    ],
)
def test_a_wrong_command_line(start, words, message):
    done = start(*FOVEAL, "run", *words)
    assert (done.returncode, message in done.stderr) == (2, True)


def test_the_program_keeps_its_cores_and_its_environment(start, monkeypatch):
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    script = """
import os
cores = getattr(os, "sched_getaffinity", int)(0)
print(cores, sorted(item for item in os.environ.items() if item[0] not in ("FOVEAL_RUN", "PYTHONPATH")))
"""
    assert start(*FOVEAL, "run", "train.py", train=script).stdout == start(sys.executable, "train.py").stdout != ""


@pytest.mark.parametrize("closing", ["<&-", ">&-", "<&- >&-"])
def test_closed_streams_stay_closed(start, closing):
    shell = "sh", "-c", f'exec "$@" {closing}', "sh"
    script = "import sys; print(1); sys.exit(10 + (sys.stdin is None) + 2 * (sys.stdout is None))"
    plain = start(*shell, sys.executable, "train.py", train=script)
    assert start(*shell, *FOVEAL, "run", "train.py").returncode == plain.returncode > 10


def test_an_executable_script_runs_in_this_python(start, tmp_path):
    (tmp_path / "train").write_text("#!/absent/python3\nimport sys; print(sys.executable)")
    (tmp_path / "train").chmod(0o755)
    assert start(*FOVEAL, "run", "train").stdout == f"{sys.executable}\n"


@pytest.mark.parametrize("blocks", [0, 100])
def test_without_room_there_is_no_report(start, blocks):
    shell = "sh", "-c", f'ulimit -f {blocks} && exec "$@"', "sh"
    if blocks == 0 and "libomp.so" in Path("/proc/self/maps").read_text():
        pytest.skip("LLVM's OpenMP needs a file itself")
    done = start(*shell, *FOVEAL, "run", "-c", f"import foveal{WORK}work(); print(*foveal.report().operators)")
    assert (done.returncode, done.stdout) == (0, "grid_sample\n")
    assert done.stderr.count("\n") == done.stderr.count("there will be no report") == 1


def test_the_report_waits_for_the_first_process_and_no_other(start):
    done = start(*FOVEAL, "run", "sh", "-c", "sleep 600 > /dev/null 2>&1 < /dev/null & echo $!")
    os.kill(int(done.stdout), signal.SIGKILL)
    done = start(*FOVEAL, "run", "-c", f"import os; os.closerange(3, 1000){WORK}work()")
    assert counts(done, "grid_sample") == (1, 1)


def test_an_environment_without_foveal_is_left_alone(start, tmp_path):
    venv.create(tmp_path / "other")
    script = """
import importlib.util, sys
print(importlib.util.find_spec("DCNv3"))
sys.path.append("empty")
import torch
"""
    (tmp_path / "empty/torch").mkdir(parents=True)
    done = start(*FOVEAL, "run", "sh", "-c", "other/bin/python child.py 2>&1", child=script)
    assert done.stdout == "None\n"
    assert done.stderr.splitlines()[-1].endswith("other/bin/python was not accelerated: No module named 'foveal'")


def test_sitecustomize_has_the_syntax_of_the_oldest_pythons():
    tree = ast.parse((ROOT / "python/foveal/_accelerate/run/site/sitecustomize.py").read_text(), feature_version=(3, 4))
    assert not [node for node in ast.walk(tree) if isinstance(node, (ast.JoinedStr, ast.FunctionDef))]
