"""Every Python under `foveal run` or `foveal install` imports this as it starts, so it must parse on any, from 2.7."""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _folder]

for _variable, _name in (("FOVEAL_RUN", "process"), ("FOVEAL_INSTALL", "building")):
    if sys.version_info >= (3, 10) and _variable in os.environ:
        from importlib.machinery import SourceFileLoader

        _loader = SourceFileLoader(
            "foveal._accelerate.run." + _name, os.path.join(os.path.dirname(_folder), _name + ".py")
        )
        _process = type(sys)(_loader.name)
        _process.__file__ = _loader.path
        _loader.exec_module(_process)
        _process.join(os.environ[_variable])

# Steps aside for the sitecustomize that Python would have imported.
_own = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as _error:
    if getattr(_error, "name", str(_error).split(" ")[-1]) != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _own)
