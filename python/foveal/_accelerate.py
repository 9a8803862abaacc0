"""Routes the work of unmodified code to foveal."""

import contextlib
import functools
import importlib
import pkgutil
import threading
from collections.abc import Iterable, Iterator

import torch
import torch.compiler.config

import foveal._adapters
from foveal._imports import after_import
from foveal._library import require
from foveal._report import Report, Tally
from foveal._routing import Patch, UnknownVersion

_lock = threading.RLock()
_watching = threading.Lock()  # apart from _lock, because it waits for imports, whose last step takes _lock
_active: list["Acceleration"] = []  # the last one decides
_ready: list[Patch] = []  # those whose modules have been imported
_applied: dict[Patch, contextlib.ExitStack] = {}
_unknown: dict[Patch, str] = {}
_compiler_cache = contextlib.ExitStack()
_box_gradients = False


def gives_box_gradients() -> bool:
    return _box_gradients


@functools.cache
def _patches() -> list[Patch]:
    names = [found.name for found in pkgutil.iter_modules(foveal._adapters.__path__) if not found.name.startswith("_")]
    return [patch for name in names for patch in importlib.import_module(f"foveal._adapters.{name}").PATCHES]


def _add_ready(patch: Patch) -> None:
    with _lock:
        _ready.append(patch)
        _update()


@functools.cache
def _watch_libraries() -> None:
    for patch in _patches():
        after_import(patch.module, functools.partial(_add_ready, patch))


def _update() -> None:
    """Makes and takes back patches, until they are those that the last active call wants."""
    global _box_gradients
    _box_gradients = bool(_active and _active[-1].box_gradients)
    torch.ops.foveal._give_box_gradients(_box_gradients)
    for patch in _ready:
        if not (_active and _active[-1]._chooses(patch)):
            if patch in _applied:
                _applied.pop(patch).close()
        elif patch not in _applied:
            _applied[patch] = contextlib.ExitStack()
            _unknown.pop(patch, None)
            try:
                _applied[patch].enter_context(patch.applied())
            except UnknownVersion as error:
                _unknown[patch] = str(error)


@contextlib.contextmanager
def _own_compiler_cache() -> Iterator[None]:
    """torch.compile's cache on disk cannot see the routing, so its keys get a tag.

    The setting itself belongs to the user, and to one thread. A property in front of it holds for all.
    """
    config = torch.compiler.config

    def tag(_: object) -> str:
        choices = [(call.box_gradients, call._only, call._skip) for call in _active[-1:]]
        return f"{config.__getattr__('cache_key_tag')}+foveal-{foveal.__version__}-{choices}"

    type(config).cache_key_tag = property(tag)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        del type(config).cache_key_tag  # type: ignore[attr-defined]


def _tallies() -> dict[str, Tally]:
    totals: dict[str, Tally] = {}
    for patch in _ready:
        for operator, tally in patch.tallies().items():
            totals[operator] = totals[operator] + tally if operator in totals else tally
    return totals


def _checked_names(argument: str, given: str | Iterable[str]) -> list[str]:
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    libraries = sorted({patch.library for patch in _patches()})
    operators = sorted({operator for patch in _patches() for operator in patch.operators})
    for name in names:
        if name not in libraries + operators:
            raise ValueError(
                f"accelerate: {argument} must name libraries ({', '.join(libraries)}) or operators "
                f"({', '.join(operators)}), but holds {name!r}"
            )
    return sorted(names)


class Acceleration:
    """One call of :func:`accelerate`. It holds until :meth:`undo`, or the end of its ``with`` block."""

    def __init__(
        self, box_gradients: bool, only: str | Iterable[str] | None = None, skip: str | Iterable[str] | None = None
    ) -> None:
        require()
        self.box_gradients = box_gradients
        self._only = None if only is None else _checked_names("only", only)
        self._skip = [] if skip is None else _checked_names("skip", skip)
        self._last_report: Report | None = None
        with _watching:
            _watch_libraries()
        with _lock:
            if not _active:
                _compiler_cache.enter_context(_own_compiler_cache())
            self._earlier = _tallies()
            _active.append(self)
            try:
                _update()
            except BaseException:
                self.undo()
                raise

    def undo(self) -> None:
        """Takes this call back. With the last one, all libraries are as they were."""
        with _lock:
            if self not in _active:
                return
            self._last_report = self.report()
            _active.remove(self)
            _update()
            if not _active:
                _compiler_cache.close()

    def report(self) -> Report:
        """The calls that foveal served and left, and the state of each adapter.

        It covers all threads of this process, from the call of :func:`accelerate` until now, or until it was undone.
        """
        with _lock:
            if self._last_report is not None:
                return self._last_report
            since = {name: tally - self._earlier.get(name, Tally()) for name, tally in _tallies().items()}
            libraries = dict.fromkeys(patch.library for patch in _patches())
            return Report(
                {name: tally for name, tally in since.items() if tally.calls or tally.left},
                {library: self._state_of(library) for library in libraries},
            )

    def _chooses(self, patch: Patch) -> bool:
        return patch.library not in self._skip and any(
            operator not in self._skip and (self._only is None or operator in self._only or patch.library in self._only)
            for operator in patch.operators
        )

    def _state_of(self, library: str) -> str:
        chosen = [patch for patch in _patches() if patch.library == library and self._chooses(patch)]
        ready = [patch for patch in chosen if patch in _ready]
        if not ready:
            return "not imported" if chosen else "skipped"
        reasons = "; ".join(dict.fromkeys(_unknown[patch] for patch in ready if patch in _unknown))
        if all(patch in _unknown for patch in ready):
            return f"left alone: {reasons}"
        return f"active, but left alone in part: {reasons}" if reasons else "active"

    def __enter__(self) -> "Acceleration":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def accelerate(
    *, box_gradients: bool = False, only: str | Iterable[str] | None = None, skip: str | Iterable[str] | None = None
) -> Acceleration:
    """Moves the CPU work of PyTorch, torchvision, transformers, Ultralytics and kornia to foveal, in the whole process.

    It takes effect at once, also for models that exist already, and for libraries that are imported later. It also
    gives mmcv-lite its operators. Call it plainly, or in a ``with`` statement. Calls nest, and the innermost decides.

    Args:
        box_gradients: Let gradients reach the boxes. By default they stay constants, as in torchvision.
        only: Take over nothing but these libraries, such as ``"transformers"``, and operators, such as ``"nms"``.
        skip: Leave these libraries and operators alone.

    Example:
        >>> with foveal.accelerate(skip="kornia") as acceleration:
        ...     _ = torch.nn.functional.grid_sample(torch.rand(1, 3, 8, 8), torch.rand(1, 4, 4, 2), align_corners=False)
        >>> acceleration.report().operators["grid_sample"].calls
        1
    """
    return Acceleration(box_gradients, only, skip)
