"""Routes the work of unmodified code to foveal."""

import contextlib
import functools
import importlib
import pkgutil
import threading
from collections.abc import Iterator
from types import ModuleType

import torch
import torch.compiler.config

import foveal._adapters
from foveal._imports import after_import
from foveal._library import require

_lock = threading.RLock()
_active: list["Acceleration"] = []  # the last one decides about boxes
_adapters: list[ModuleType] = []  # those whose libraries have been imported
_changes = contextlib.ExitStack()
_box_gradients = False


def gives_box_gradients() -> bool:
    return _box_gradients


def _add_adapter(adapter: ModuleType) -> None:
    with _lock:
        _adapters.append(adapter)
        if _active:
            _changes.enter_context(adapter.adapted())


@functools.cache
def _watch_libraries() -> None:
    """Each module of foveal._adapters has the name of its library."""
    for found in pkgutil.iter_modules(foveal._adapters.__path__):
        adapter = importlib.import_module(f"foveal._adapters.{found.name}")
        after_import(found.name, functools.partial(_add_adapter, adapter))


@contextlib.contextmanager
def _own_compiler_cache() -> Iterator[None]:
    """torch.compile's cache on disk cannot see the routing, so its keys get a tag.

    The setting itself belongs to the user, and to one thread. A property in front of it holds for all.
    """
    config = torch.compiler.config

    def tag(_: object) -> str:
        return f"{config.__getattr__('cache_key_tag')}+foveal-{foveal.__version__}-{_box_gradients}"

    type(config).cache_key_tag = property(tag)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        del type(config).cache_key_tag  # type: ignore[attr-defined]


def _switch() -> None:
    global _box_gradients
    _box_gradients = bool(_active and _active[-1].box_gradients)
    torch.ops.foveal._switch_redirections(bool(_active), _box_gradients)


class Acceleration:
    """One call of :func:`accelerate`. It holds until :meth:`undo`, or the end of its ``with`` block."""

    def __init__(self, box_gradients: bool) -> None:
        require()
        self.box_gradients = box_gradients
        with _lock:
            _watch_libraries()
            if not _active:
                with contextlib.ExitStack() as changes:
                    changes.enter_context(_own_compiler_cache())
                    for adapter in _adapters:
                        changes.enter_context(adapter.adapted())
                    _changes.push(changes.pop_all())
            _active.append(self)
            _switch()

    def undo(self) -> None:
        """Takes this call back. With the last one, all operators are as they were."""
        with _lock:
            if self in _active:
                _active.remove(self)
            _switch()
            if not _active:
                _changes.close()

    def __enter__(self) -> "Acceleration":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def accelerate(*, box_gradients: bool = False) -> Acceleration:
    """Makes torchvision's operators and PyTorch's ``grid_sample`` run on foveal for CPU tensors, in the whole process.

    It takes effect at once, also for models that exist already and for scripted ones. Results keep their types and
    strides. Call it plainly, or use it in a ``with`` statement; calls nest.

    Args:
        box_gradients: Let gradients reach the boxes. By default they stay constants, as in torchvision.
    """
    return Acceleration(box_gradients)
