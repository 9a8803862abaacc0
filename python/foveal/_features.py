"""Features that rest on private parts of torch or of an exporter. If a part has moved, only its feature is lost."""

import contextlib
import signal
import sys
import traceback
from collections.abc import Iterator

lost: dict[str, str] = {}
"""For each feature that is missing, the error that cost it."""

called_packages = {"foveal", "numpy", "onnx", "onnx_ir", "onnxscript", "scipy", "torch", *sys.stdlib_module_names}
"""Those whose code foveal calls. Each adapter adds its library."""

# The ways in which foveal's own call can lead into other code: a mode, a subclass, a lazy module or an import.
_CALLBACKS = "__torch_function__", "__torch_dispatch__", "__getattr__", "__getattribute__", "<module>"


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0]


def _is_foreign(module: object) -> bool:
    return str(module).partition(".")[0] not in called_packages


def is_user_exception(error: BaseException) -> bool:
    """Whether an error only passes through foveal, as a signal handler's does. Running the original would lose it."""
    if isinstance(error, TimeoutError) or type(error).__module__ == "torch.utils.checkpoint":  # its early stop
        return True
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
    if any(frame.f_code is code for frame in frames for code in handlers):  # torch installs some of its own
        return True
    for frame in frames:
        if frame.f_code.co_name in _CALLBACKS:
            return False
        if _is_foreign(frame.f_globals.get("__name__")):
            return True
    return _is_foreign(type(error).__module__)  # as when another thread has raised it in this one


@contextlib.contextmanager
def optional(feature: str) -> Iterator[None]:
    """Around a block, or as a function's decorator."""
    try:
        yield
    except Exception as error:
        if is_user_exception(error):
            raise
        lost[feature] = describe(error)
