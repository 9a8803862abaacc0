"""Routes the work of unmodified code to foveal."""

import contextlib
import functools
import importlib
import mmap
import os
import pkgutil
import sys
import threading
import warnings
from collections.abc import Iterable

import torch

import foveal._adapters
from foveal import _library
from foveal._features import describe, is_user_exception, optional
from foveal._imports import after_import
from foveal._known.live import Unknown, installed
from foveal._report import ABSENT, ACTIVE, FAULT, IDLE, LEDGER_BYTES, SKIPPED, UNKNOWN, Report, read_ledger, report_of
from foveal._routing import COMPILED, Patch, Undo
from foveal._stand_in import StandIn

with optional(COMPILED):
    import torch.compiler.config

# Its holder imports no other library, whose import could be waiting for it in turn.
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

_active: list["Acceleration"] = []  # the last one decides
_ended: list["Acceleration"] = []  # the last outermost one, if any
_ready: list[Patch] = []  # those whose modules have been imported
_applied: dict[Patch, Undo] = {}
_outcomes: dict[Patch, str] = {}  # of applying them, as a report's facts
_broken_adapters: dict[str, str] = {}
_gpu_facts: set[tuple[str, str]] = set()
_compiler_cache = contextlib.ExitStack()
_box_gradients = False


def gives_box_gradients() -> bool:
    return _box_gradients


@functools.cache
def _libraries() -> list[str]:
    return [found.name for found in pkgutil.iter_modules(foveal._adapters.__path__) if not found.name.startswith("_")]


@functools.cache
def patches() -> list[Patch]:
    found = []
    with _lock:
        for library in _libraries():
            try:
                found += importlib.import_module(f"foveal._adapters.{library}").PATCHES
            except Exception as error:
                if is_user_exception(error):
                    raise
                _broken_adapters[library] = FAULT + describe(error)
    return found


def _add_ready(members: list[Patch]) -> None:
    with _lock:
        _ready.extend(members)
        _update()


@functools.cache
def _watch_libraries() -> None:
    groups: dict[tuple[str, str], list[Patch]] = {}
    for patch in patches():
        groups.setdefault(patch.prerequisites(), []).append(patch)
    for (library, module), members in groups.items():
        after_import(library, functools.partial(after_import, module, functools.partial(_add_ready, members)))
    for library in _libraries():
        after_import(library, functools.partial(_add_ready, []))


def _open_ledger(memory: mmap.mmap) -> mmap.mmap:
    torch.ops.foveal._open_ledger(torch.frombuffer(memory, dtype=torch.uint8))
    return memory


def _count_worker() -> None:
    if _active:
        torch.ops.foveal._count("worker", "", "", 0.0)


os.register_at_fork(after_in_child=_count_worker)


@functools.cache
def _ledger_of(process: int) -> mmap.mmap:
    """Its forked workers share the memory, and so add their counts."""
    return _open_ledger(mmap.mmap(-1, LEDGER_BYTES))


@optional("the report on the GPU's driver")
def _note_gpu_problem() -> None:
    if problem := torch.ops.foveal._gpu_problem():
        _gpu_facts.add(("cuda", UNKNOWN + problem))
        torch.ops.foveal._count("adapter", "cuda", UNKNOWN + problem, 0.0)


@functools.cache
@optional("the report on the GPU's driver")
def _watch_gpu() -> None:
    """The driver is asked only once the program has started CUDA itself. Starting it here would break later forks."""
    if torch.version.cuda is not None:
        torch.cuda._lazy_call(_note_gpu_problem)


@functools.cache
def _warn_of_missing_library() -> None:
    warnings.warn(f"foveal.accelerate() does nothing. {_library.problem}", RuntimeWarning, stacklevel=4)


def _apply(patch: Patch) -> None:
    _applied[patch] = lambda: None
    try:
        _applied[patch] = patch.apply()
        _outcomes[patch] = ACTIVE
    except Unknown as error:
        _outcomes[patch] = UNKNOWN + str(error)
    except Exception as error:
        if is_user_exception(error):
            del _applied[patch]
            raise
        _outcomes[patch] = FAULT + describe(error)


def _update() -> None:
    """Makes and takes back patches, until they are those that the last active call wants."""
    global _box_gradients
    _box_gradients = bool(_active and _active[-1].box_gradients)
    torch.ops.foveal._give_box_gradients(_box_gradients)
    for patch in _ready:
        if not (_active and _active[-1]._chooses(patch)):
            if patch in _applied:
                with optional(f"taking back a patch of {patch.library}"):
                    _applied.pop(patch)()
        elif patch not in _applied:
            _apply(patch)
    installed.cache_clear()
    for library, fact in _active[-1]._facts() if _active else ():  # for the report of a process that started this one
        torch.ops.foveal._count("adapter", library, fact, 0.0)


def _tag_compiler_cache() -> Undo:
    """torch.compile's cache on disk cannot see the routing, so its keys get a tag.

    The setting itself belongs to the user, and to one thread. A property in front of it holds for all.
    """
    config = sys.modules["torch.compiler.config"]

    def users_tag() -> str:
        """A program that saves and restores the setting stores foveal's part with it."""
        return config.__getattr__("cache_key_tag").partition("+foveal-")[0]

    def tag(_: object) -> str:
        choices = [(call.box_gradients, call._only, call._skip) for call in _active[-1:]]
        return f"{users_tag()}+foveal-{foveal.__version__}-{choices}"

    users_tag()  # which must exist
    type(config).cache_key_tag = property(tag)  # type: ignore[attr-defined]

    def undo() -> None:
        del type(config).cache_key_tag  # type: ignore[attr-defined]
        if config.cache_key_tag != users_tag():
            config.cache_key_tag = users_tag()  # type: ignore[attr-defined]

    return undo


def checked_names(argument: str, given: str | Iterable[str]) -> list[str]:
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    libraries = _libraries()
    operators = sorted({operator for patch in patches() for operator in patch.operators})
    for name in names:
        if name not in libraries + operators:
            raise ValueError(
                f"accelerate: {argument} must name libraries ({', '.join(libraries)}) or operators "
                f"({', '.join(operators)}), but holds {name!r}"
            )
    return sorted(names)


def _is_chosen(patch: Patch, only: list[str] | None, skip: list[str]) -> bool:
    return patch.library not in skip and any(
        operator not in skip and (only is None or operator in only or patch.library in only)
        for operator in patch.operators
    )


def top_level_stand_ins(only: list[str] | None, skip: list[str] | None) -> list[str]:
    stand_ins = [patch for patch in patches() if isinstance(patch, StandIn) and "." not in patch.module]
    return [own.module for own in stand_ins if _is_chosen(own, only, skip or [])]


class Acceleration:
    """One call of :func:`accelerate`. It holds until :meth:`undo`, or the end of its ``with`` block."""

    def __init__(
        self, box_gradients: bool, only: str | Iterable[str] | None = None, skip: str | Iterable[str] | None = None
    ) -> None:
        self.box_gradients = box_gradients
        self._last_report: Report | None = None
        if not _library.is_loaded:
            self._last_report = Report({}, dict.fromkeys(_libraries(), f"left alone: {_library.problem}"))
            _ended[:] = [self]
            _warn_of_missing_library()
            return
        self._only = None if only is None else checked_names("only", only)
        self._skip = [] if skip is None else checked_names("skip", skip)
        with _lock:
            if not _active:
                with optional(COMPILED):
                    _compiler_cache.callback(_tag_compiler_cache())
            self._ledger = _ledger_of(os.getpid())
            self._earlier = read_ledger(self._ledger)
            _watch_libraries()
            _active.append(self)
            try:
                _update()
            except BaseException:
                self.undo()
                raise
        _watch_gpu()

    def undo(self) -> None:
        """Takes this call back. With the last one, all libraries are as they were."""
        with _lock:
            if self not in _active:
                return
            self._last_report = self.report()
            _active.remove(self)
            _update()
            if not _active:
                _ended[:] = [self]
                _compiler_cache.close()

    def report(self) -> Report:
        """The calls that foveal served and left, and the state of each adapter.

        It covers all threads of this process, and the workers that are forked from it, from the call of
        :func:`accelerate` until now, or until it was undone.
        """
        with _lock:
            return self._last_report or report_of(read_ledger(self._ledger, self._earlier), self._facts())

    def _chooses(self, patch: Patch) -> bool:
        return _is_chosen(patch, self._only, self._skip)

    def _facts(self) -> set[tuple[str, str]]:
        """What has become of each library in this process."""
        chosen = [patch for patch in patches() if self._chooses(patch)]
        facts = {(library, SKIPPED) for library in set(_libraries()) - {patch.library for patch in chosen}}
        facts |= {(patch.library, IDLE if sys.modules.get(patch.library) else ABSENT) for patch in chosen}
        for patch in filter(_outcomes.__contains__, chosen):
            holds = patch in _applied and _outcomes[patch] == ACTIVE
            facts.add((patch.library, patch.state() if holds else _outcomes[patch]))
        return facts | set(_broken_adapters.items()) | _gpu_facts

    def __enter__(self) -> "Acceleration":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def accelerate(
    *, box_gradients: bool = False, only: str | Iterable[str] | None = None, skip: str | Iterable[str] | None = None
) -> Acceleration:
    """Moves the work of PyTorch, torchvision, transformers, Ultralytics, kornia and MONAI to foveal, in this process.

    It takes effect at once, also for models that exist already, and for libraries that are imported later. It also
    stands in for compiled extensions that are missing, such as mmcv's and detectron2's.
    Call it plainly, or in a ``with`` statement. Calls nest, and the innermost decides.
    On a GPU it takes only the kinds of call that gain there, each after one check of its kernels against the CPU.
    Beside a version of torch that this foveal was not built for, it warns once and changes nothing.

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


def report() -> Report:
    """The report of the outermost :func:`accelerate` that holds, or else of the last one that ended.

    Under ``foveal run`` it covers all the program's processes.

    Example:
        >>> with foveal.accelerate():
        ...     _ = torch.nn.functional.grid_sample(torch.rand(1, 3, 8, 8), torch.rand(1, 4, 4, 2), align_corners=False)
        >>> foveal.report().operators["grid_sample"].calls
        1
    """
    with _lock:
        known = _active + _ended
        return known[0].report() if known else Report({}, dict.fromkeys(_libraries(), "accelerate() was not called"))


def join_run(ledger: str, is_first: bool, only: list[str] | None, skip: list[str] | None) -> None:
    """Accelerates one process of `foveal run`. All of them count in one file."""
    _library.require()
    try:
        with open(ledger, "r+b") as file:
            memory = _open_ledger(mmap.mmap(file.fileno(), LEDGER_BYTES))
    except OSError:  # there is no report, or this process has started after it, or as another user
        accelerate(only=only, skip=skip)
    else:
        if not is_first:
            torch.ops.foveal._count("worker", "", "", 0.0)
        acceleration = accelerate(only=only, skip=skip)
        acceleration._ledger, acceleration._earlier = memory, {}
