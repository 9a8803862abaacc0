"""Every Python under `foveal run` imports this as it starts. Nothing heavy happens until torch is imported."""

import atexit
import functools
import importlib
import importlib.util
import os
import sys
import threading

_FOLDER = os.path.dirname(os.path.abspath(__file__))
# The stand-ins that a program may import before torch.
_TOP_LEVEL = "DCNv3", "MultiScaleDeformableAttention", "alt_cuda_corr", "spatial_correlation_sampler"


def _accelerate(ledger: str, is_first: bool, only: str, skip: str) -> None:
    try:
        join_run = importlib.import_module("foveal._accelerate").join_run
        join_run(ledger, is_first, *(names.split(",") if names else None for names in (only, skip)))
    except Exception as error:  # as in another environment, which has no foveal
        print(f"foveal run: {sys.executable} is not accelerated: {error}", file=sys.stderr)


def _have_report_printed(first: int, channel: int, inode: int) -> None:
    try:
        if os.getpid() == first and os.fstat(channel).st_ino == inode:  # the program may have reused the descriptor
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os.write(channel, b"!")
            os.read(channel, 1)
    except (AttributeError, OSError, ValueError):
        pass  # then the report comes when the channel closes


def _keep_script_path() -> None:
    """Python drops a script's __file__ after its last line, though not after sys.exit(). An exit handler that saves
    beside the script would lose its work to that."""
    main = vars(sys.modules["__main__"])
    if path := getattr(main.get("__loader__"), "path", None):
        main.setdefault("__file__", path)


def _join(settings: str) -> None:
    first, channel, inode, only, skip, ledger = settings.split(" ", 5)
    atexit.register(_have_report_printed, int(first), int(channel), int(inode))  # the first handler runs last
    threading._register_atexit(_keep_script_path)  # type: ignore[attr-defined]  # before all exit handlers
    spec = importlib.util.spec_from_file_location("foveal._imports", os.path.join(_FOLDER, "../../_imports.py"))
    assert spec is not None
    assert spec.loader is not None
    imports = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(imports)

    def import_after_torch(name: str, _installed: object) -> object:
        del imports.providers[name], sys.modules[name]
        importlib.import_module("torch")
        return importlib.import_module(name)

    imports.providers.update({name: functools.partial(import_after_torch, name) for name in _TOP_LEVEL})

    def start() -> None:
        for name in _TOP_LEVEL:
            if isinstance(imports.providers.get(name), functools.partial):  # and not a stand-in's own
                del imports.providers[name]
        _accelerate(ledger, os.getpid() == int(first), only, skip)

    # It may be foveal itself that is importing torch.
    imports.after_import("torch", lambda: imports.after_import("foveal", start) if "foveal" in sys.modules else start())


def _chain() -> None:
    """Steps aside for the sitecustomize that Python would have imported."""
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _FOLDER]
    own = sys.modules.pop("sitecustomize")
    try:
        if importlib.util.find_spec("sitecustomize") is not None:
            importlib.import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", own)


if "FOVEAL_RUN" in os.environ:
    _join(os.environ["FOVEAL_RUN"])
_chain()
