"""What each Python under `foveal install` does as it starts: it drops the extensions that have stand-ins."""

import os
import runpy
import sys
from collections.abc import Callable
from typing import Any


def join(settings: str) -> None:
    stand_ins, folder = settings.split("|", 1)
    if sys.orig_argv[1:3] == ["-m", "pip"]:
        return
    sys.path.insert(0, os.path.join(folder, "tools"))
    imports = runpy.run_path(os.path.join(os.path.dirname(__file__), os.pardir, os.pardir, "_imports.py"))

    def is_skipped(name: str, sources: Any) -> bool:
        for key, _, importer in (own.partition(":") for own in stand_ins.split()):
            if imports["stands_for"](key, name) and (not importer or any(importer in str(own) for own in sources)):
                with open(os.path.join(folder, "skipped"), "a") as log:
                    print(name, file=log)
                return True
        return False

    def filter_setup() -> None:
        setuptools: Any = sys.modules["setuptools"]
        setup = setuptools.setup

        def without_extensions(**options: Any) -> Any:
            kept = [own for own in options.get("ext_modules") or () if not is_skipped(own.name, own.sources)]
            if options.get("ext_modules") and not kept:  # torch's command would still look for the compilers
                options["cmdclass"] = {
                    name: own for name, own in options.get("cmdclass", {}).items() if name != "build_ext"
                }
            return setup(**options | {"ext_modules": kept})

        setuptools.setup = without_extensions

    def filter_extensions() -> None:
        """CUDAExtension raises without a toolkit, before setup() is reached."""
        module: Any = sys.modules["torch.utils.cpp_extension"]
        original: Callable[..., Any] = module.CUDAExtension

        def extension(name: str, sources: Any, *arguments: Any, **keywords: Any) -> Any:
            if is_skipped(name, sources):
                return sys.modules["setuptools"].Extension(name, sources)
            return original(name, sources, *arguments, **keywords)

        module.CUDAExtension = extension

    imports["after_import"]("setuptools", filter_setup)
    imports["after_import"]("torch.utils.cpp_extension", filter_extensions)
