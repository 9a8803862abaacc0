"""`foveal run X` becomes `python X`, and leaves three things behind:

- `site/sitecustomize.py`, on the PYTHONPATH, by which `process.py` accelerates every Python that imports torch;
- a ledger, in which all of them count;
- `reporter.py`, which prints that ledger when the program ends, however it ends.
"""

import contextlib
import itertools
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import NoReturn

import torch

from foveal import _at_start
from foveal._accelerate.report import LEDGER_BYTES

if sys.platform == "win32":
    from foveal._accelerate.run import windows as system
else:
    from foveal._accelerate.run import posix as system

_FOLDER = Path(__file__).resolve().parent


def _interpreter() -> list[str]:
    """With the options that it was given, as in `python -u -m foveal`."""
    options = sys.orig_argv[1 : -len(sys.argv)]
    if options and options[-1].startswith("-") and options[-1].endswith("m"):
        options[-1] = options[-1].removesuffix("m")
    return [sys.executable, *(option for option in options if option != "-")]


def _is_script(path: Path) -> bool:
    """Whether it is for Python to run, and no program of its own."""
    if path.is_dir():
        return (path / "__main__.py").exists()
    if not path.is_file() or path.suffix == ".py" or not os.access(path, os.X_OK):
        return path.exists()
    with path.open("rb") as file:
        line = file.readline(256)
    return b"python" in line if line.startswith(b"#!") else not line.startswith((b"\x7fELF", b"MZ"))


def _shuts_foveal_out(words: list[str]) -> bool:
    options = itertools.takewhile(lambda word: re.match(r"-[^mc]", word), words)
    return any(re.match(r"-[bBdiOPqRsuvx]*[EIS]", option) for option in options)


def command_for(words: list[str]) -> list[str]:
    """Its first word is the path of a program."""
    first, *arguments = words
    if first.startswith("-") or _is_script(Path(first)):
        if _shuts_foveal_out(words) or _shuts_foveal_out(_interpreter()[1:]):
            raise ValueError("Python's options -E, -I and -S would keep foveal out of the program")
        return [*_interpreter(), *words]
    # A virtual environment that is not activated has its commands beside this Python, and not on the PATH.
    program = shutil.which(first) or shutil.which(first, path=sysconfig.get_path("scripts"))
    if program is None and os.access(first, os.X_OK) and os.path.isfile(first):
        program = os.path.abspath(first)
    if program is None:
        raise ValueError(f"there is no script or command {first}")
    return [program, *arguments]


def environment_with(**variables: str) -> dict[str, str]:
    """That of the user, in which every Python first runs site/sitecustomize.py."""
    path = os.pathsep.join(filter(None, [str(_FOLDER / "site"), _at_start.ENVIRONMENT.get("PYTHONPATH")]))
    return _at_start.ENVIRONMENT | variables | {"PYTHONPATH": path}


def run(
    command: list[str], only: list[str] | None, skip: list[str] | None, replace: dict[str, str], stand_ins: list[str]
) -> NoReturn:
    """`stand_ins` are those that the program may import before torch."""
    ledger, first = "", [os.getpid(), -1, 0]
    try:
        descriptor, ledger = tempfile.mkstemp(prefix="foveal-")
        os.close(descriptor)
        Path(ledger).write_bytes(
            bytes(LEDGER_BYTES)
        )  # a sparse file on a full disk would kill the process that maps it
        first = system.start_reporter(ledger)
    except (OSError, subprocess.CalledProcessError) as error:
        _remove(ledger)
        ledger = ""
        with contextlib.suppress(OSError):
            os.write(2, f"foveal run: there will be no report. {error}\n".encode())
    names = ",".join(only or ()), ",".join(skip or ()), " ".join(map("=".join, replace.items())), " ".join(stand_ins)
    try:
        system.become(
            command, environment_with(FOVEAL_RUN="|".join(map(str, [*first, *names, torch.__file__, ledger]))), ledger
        )
    except OSError as error:
        _remove(ledger)
        raise ValueError(f"{command[0]} cannot be run: {error.strerror}") from None


def _remove(ledger: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(ledger)
