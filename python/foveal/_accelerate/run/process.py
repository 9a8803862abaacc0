"""What each Python process under `foveal run` does as it starts. Nothing heavy happens until torch is imported.

It is loaded by its path, because the process may be of another environment, which has no foveal.
"""

import atexit
import contextlib
import importlib
import importlib.util
import os
import sys
import threading
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


def _load(name: str) -> ModuleType:
    """One of foveal's modules that need only the standard library."""
    path = os.path.join(os.path.dirname(__file__), os.pardir, os.pardir, f"{name}.py")
    spec = importlib.util.spec_from_file_location(f"foveal.{name}", path)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _accelerate(ledger: str, is_first: bool, only: str, skip: str, replace: dict[str, str]) -> None:
    try:
        join_run = importlib.import_module("foveal._accelerate.acceleration").join_run
        join_run(ledger, is_first, *(names.split(",") if names else None for names in (only, skip)), replace)
    except Exception as error:  # as in an environment without foveal
        if _load("_features").is_user_exception(error):
            raise
        # The program's own streams are not the place for this. The report prints what follows the ledger's table.
        with contextlib.suppress(OSError), open(os.open(ledger, os.O_WRONLY | os.O_APPEND), "wb") as file:
            file.write(f"{sys.executable} was not accelerated: {error}\n".encode(errors="replace"))


def _have_report_printed(first: int, channel: int, inode: int) -> None:
    # If this fails, the report comes when the process has ended.
    with contextlib.suppress(AttributeError, OSError, ValueError, KeyboardInterrupt):
        if os.getpid() == first and os.fstat(channel).st_ino == inode:  # the program may have reused the descriptor
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os.write(channel, b"!")
            os.read(channel, 1)


def _keep_script_path() -> None:
    """Python drops a script's __file__ after its last line, though not after sys.exit(). An exit handler that saves
    beside the script would lose its work to that."""
    main = vars(sys.modules["__main__"])
    if path := getattr(main.get("__loader__"), "path", None):
        main.setdefault("__file__", path)


def _can_accelerate(checked_torch: str) -> bool:
    """Whether it is certain, without importing anything. `foveal run` itself has loaded foveal beside that torch."""
    torch = PathFinder.find_spec("torch") if "torch" not in sys.modules else None
    return torch is not None and torch.origin == checked_torch and importlib.util.find_spec("foveal") is not None


def join(settings: str) -> None:
    first, channel, inode, only, skip, pairs, stand_ins, checked_torch, ledger = settings.split("|", 8)
    replace = dict(pair.split("=") for pair in pairs.split())
    if ledger:
        atexit.register(_have_report_printed, int(first), int(channel), int(inode))  # the first handler runs last
    threading._register_atexit(_keep_script_path)  # type: ignore[attr-defined]  # before all exit handlers
    imports = sys.modules["foveal._imports"] = _load("_imports")

    def provide_after_torch(name: str, compiled: ModuleSpec | None) -> ModuleType:
        importlib.import_module("torch")
        provider = imports.provider_in(imports.replacements, name) or imports.provider_in(imports.providers, name)
        if provider in (None, provide_after_torch):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return provider(name, compiled)

    def start() -> None:
        for table in (imports.providers, imports.replacements):
            for name in [name for name, own in table.items() if own is provide_after_torch]:
                del table[name]
        _accelerate(ledger, os.getpid() == int(first), only, skip, replace)

    if (stand_ins or replace) and _can_accelerate(checked_torch):  # a program may import a stand-in before torch
        imports.providers.update(dict.fromkeys(stand_ins.split(), provide_after_torch))
        imports.replacements.update(dict.fromkeys(replace, provide_after_torch))
    # It may be foveal itself that is importing torch.
    imports.after_import("torch", lambda: imports.after_import("foveal", start) if "foveal" in sys.modules else start())
