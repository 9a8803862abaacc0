"""accelerate() and its report, as a program sees them."""

import functools
import mmap
import os
import sys
from collections.abc import Iterable, Mapping

import torch

from foveal import _library
from foveal._accelerate.ledger import count, open_ledger
from foveal._accelerate.report import LEDGER_BYTES, UNKNOWN, Report, read_ledger, report_of
from foveal._accelerate.stand_in import StandIn
from foveal._accelerate.state import Choice, libraries, state
from foveal._check.probes import PROBES
from foveal._features import optional

# Without the C++ library no adapter is loaded, yet a program may name their operators.
_OPERATORS = {
    *PROBES,
    "batched_nms",
    "linear_assignment",
    "multi_scale_roi_align",
    "ps_roi_align",
    "ps_roi_pool",
    "resize",
}
Replace = str | Iterable[str] | Mapping[str, str]


def _count_worker() -> None:
    if state.active:
        count("worker", "", "", 0.0)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_count_worker)


@functools.cache
def _ledger_of(process: int) -> mmap.mmap:
    """Its forked workers share the memory, and so add their counts."""
    return open_ledger(mmap.mmap(-1, LEDGER_BYTES))


@optional("the report on the GPU's driver")
def _note_gpu_problem() -> None:
    if problem := torch.ops.foveal._gpu_problem():
        state.facts.add(("cuda", UNKNOWN + problem))
        count("adapter", "cuda", UNKNOWN + problem, 0.0)


@functools.cache
@optional("the report on the GPU's driver")
def _watch_gpu() -> None:
    """The driver is asked only once the program has started CUDA itself. Starting it here would break later forks."""
    if torch.version.cuda is not None and _library.is_loaded:
        torch.cuda._lazy_call(_note_gpu_problem)


def checked_names(argument: str, given: str | Iterable[str]) -> list[str]:
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    operators = sorted(
        {operator for patch in state.patches() for operator in patch.operators}
        | (set() if _library.is_loaded else _OPERATORS)
    )
    for name in names:
        if name not in [*libraries(), *operators]:
            raise ValueError(
                f"accelerate: {argument} must name libraries ({', '.join(libraries())}) or operators "
                f"({', '.join(operators)}), but holds {name!r}"
            )
    return sorted(names)


def _stand_ins() -> list[StandIn]:
    return [patch for patch in state.patches() if isinstance(patch, StandIn)]


def checked_replacements(given: Replace | None) -> dict[str, str]:
    """For each name that is to be served, its stand-in's."""

    def modules_of(name: object) -> list[str]:
        modules = [own.module for own in _stand_ins() if name in (own.module, own.library)]
        if not modules or (len(modules) > 1 and isinstance(given, Mapping) and name not in modules):
            known = ", ".join(own.module for own in _stand_ins())
            raise ValueError(f"accelerate: replace must name stand-ins ({known}), but holds {name!r}")
        return [str(name)] if name in modules else modules

    if isinstance(given, Mapping):
        if not all(isinstance(name, str) and all(map(str.isidentifier, name.split("."))) for name in given):
            raise ValueError(f"accelerate: the keys of replace must be names of modules, but are {list(given)}")
        return {name: modules_of(own)[0] for name, own in given.items()}
    names = [] if given is None else [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    return {module: module for name in names for module in modules_of(name)}


def modules_with_stand_ins(only: list[str] | None = None, skip: list[str] | None = None) -> list[StandIn]:
    return list(filter(Choice(False, only, skip or [], {}).includes, _stand_ins()))


class Acceleration:
    """One call of :func:`accelerate`. It holds until :meth:`undo`, or the end of its ``with`` block."""

    def __init__(
        self,
        box_gradients: bool,
        only: str | Iterable[str] | None = None,
        skip: str | Iterable[str] | None = None,
        replace: Replace | None = None,
    ) -> None:
        self.box_gradients = box_gradients
        self._last_report: Report | None = None
        chosen, skipped = (
            None if only is None else checked_names("only", only),
            [] if skip is None else checked_names("skip", skip),
        )
        self._choice = Choice(box_gradients, chosen, skipped, checked_replacements(replace))
        with state.lock:
            self._ledger = _ledger_of(os.getpid())
            self._earlier = read_ledger(self._ledger)
            state.start(self)
        _watch_gpu()

    def undo(self) -> None:
        """Takes this call back. With the last one, all libraries are as they were."""
        with state.lock:
            if self in state.active:
                self._last_report = self.report()
                state.end(self)

    def report(self) -> Report:
        """The calls that foveal served and left, and the state of each adapter.

        It covers all threads of this process, and the workers that are forked from it, from the call of
        :func:`accelerate` until now, or until it was undone.
        """
        with state.lock:
            return self._last_report or report_of(
                read_ledger(self._ledger, self._earlier), state.facts_for(self._choice)
            )

    def __enter__(self) -> "Acceleration":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def accelerate(
    *,
    box_gradients: bool = False,
    only: str | Iterable[str] | None = None,
    skip: str | Iterable[str] | None = None,
    replace: Replace | None = None,
) -> Acceleration:
    """Moves the work of PyTorch and of the libraries around it to foveal, in this process.

    They are torchvision, transformers, Ultralytics, kornia, MONAI, nnU-Net with its batchgenerators, and SciPy.
    It takes effect at once, also for models that exist already, and for libraries that are imported later. It also
    stands in for compiled extensions that are missing, such as mmcv's and detectron2's.
    Call it plainly, or in a ``with`` statement. Calls nest, and the innermost decides.
    On a GPU it takes only the kinds of call that gain there, each after one check of its kernels against the CPU.
    Without foveal's C++ library, only the stand-ins apply, in plain PyTorch.

    Args:
        box_gradients: Let gradients reach the boxes. By default they stay constants, as in torchvision.
        only: Take over nothing but these libraries, such as ``"transformers"``, and operators, such as ``"nms"``.
        skip: Leave these libraries and operators alone.
        replace: Stand-ins that serve even if their modules import. In a dictionary, each serves under its key.

    Example:
        >>> with foveal.accelerate(skip="kornia") as acceleration:
        ...     _ = torch.nn.functional.grid_sample(torch.rand(1, 3, 8, 8), torch.rand(1, 4, 4, 2), align_corners=False)
        >>> acceleration.report().operators["grid_sample"].calls
        1
    """
    return Acceleration(box_gradients, only, skip, replace)


def report() -> Report:
    """The report of the outermost :func:`accelerate` that holds, or else of the last one that ended.

    Under ``foveal run`` it covers all the program's processes.

    Example:
        >>> with foveal.accelerate():
        ...     _ = torch.nn.functional.grid_sample(torch.rand(1, 3, 8, 8), torch.rand(1, 4, 4, 2), align_corners=False)
        >>> foveal.report().operators["grid_sample"].calls
        1
    """
    with state.lock:
        known = state.active[0] if state.active else state.ended
        return known.report() if known else Report({}, dict.fromkeys(libraries(), "accelerate() was not called"))


def join_run(
    ledger: str, is_first: bool, only: list[str] | None, skip: list[str] | None, replace: dict[str, str]
) -> None:
    """Accelerates one process of `foveal run`. All of them count in one file."""
    try:
        with open(ledger, "r+b") as file:
            memory = open_ledger(mmap.mmap(file.fileno(), LEDGER_BYTES))
    except OSError:  # there is no report, or this process has started after it, or as another user
        accelerate(only=only, skip=skip, replace=replace)
    else:
        if not is_first:
            count("worker", "", "", 0.0)
        acceleration = accelerate(only=only, skip=skip, replace=replace)
        acceleration._ledger, acceleration._earlier = memory, {}
