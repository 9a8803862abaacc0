"""`foveal install`: pip's, beside the running torch, and without compiling the extensions that have stand-ins."""

import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

from foveal._accelerate.acceleration import modules_with_stand_ins
from foveal._accelerate.run import environment_with


def install(arguments: list[str]) -> int:
    """Returns pip's exit code."""
    pip = [sys.executable, "-m", "pip", "install"]
    with tempfile.TemporaryDirectory(prefix="foveal-") as folder:
        # Many setup scripts import pkg_resources, which setuptools has dropped. Only the builds see these versions.
        if "--no-index" not in arguments and not all(map(importlib.util.find_spec, ["pkg_resources", "wheel"])):
            subprocess.run(
                [*pip, "--quiet", "--target", str(Path(folder, "tools")), "setuptools<80", "wheel"], check=False
            )
        names = " ".join(f"{own.module}:{own.importer}" for own in modules_with_stand_ins())
        environment = environment_with(FOVEAL_INSTALL=f"{names}|{folder}")
        # From the cache, a later `pip install` would take the wheel that lacks its extension, and build nothing.
        options = ["--no-build-isolation", "--no-cache-dir"]
        code = subprocess.run([*pip, *options, *arguments], env=environment, check=False).returncode
        log = Path(folder, "skipped")
        skipped = ", ".join(dict.fromkeys(log.read_text().split())) if log.exists() else ""
    if code == 0:
        print(
            f"foveal did not compile {skipped}. It stands in under `foveal run`."
            if skipped
            else "foveal skipped nothing."
        )
    return code
