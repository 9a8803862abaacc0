"""Every Python under `foveal run` imports this as it starts, so it must parse on any, from 2.7."""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _folder]

if sys.version_info >= (3, 10) and "FOVEAL_RUN" in os.environ:
    from importlib.machinery import SourceFileLoader

    _loader = SourceFileLoader("foveal._accelerate.run.process", os.path.join(os.path.dirname(_folder), "process.py"))
    _process = type(sys)(_loader.name)
    _process.__file__ = _loader.path
    _loader.exec_module(_process)
    _process.join(os.environ["FOVEAL_RUN"])

# Steps aside for the sitecustomize that Python would have imported.
_own = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as _error:
    if getattr(_error, "name", str(_error).split(" ")[-1]) != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _own)
