"""Which patches are in place in this process, and which calls of accelerate() want them."""

import contextlib
import functools
import importlib
import os
import pkgutil
import sys
import threading
from typing import TYPE_CHECKING, NamedTuple

import torch

import foveal
from foveal import _imports, _library
from foveal._accelerate import adapters, ledger, stand_ins
from foveal._accelerate.known.live import Unknown, installed
from foveal._accelerate.patches import COMPILED, Patch, Undo
from foveal._accelerate.report import ABSENT, ACTIVE, FAULT, IDLE, SKIPPED, UNKNOWN
from foveal._accelerate.stand_in import StandIn
from foveal._features import describe, is_user_exception, optional
from foveal._imports import after_import

if TYPE_CHECKING:
    from foveal._accelerate.acceleration import Acceleration

if _library.is_loaded:
    with optional(COMPILED):
        import torch.compiler.config


class Choice(NamedTuple):
    """What one call of accelerate() asks for."""

    box_gradients: bool
    only: list[str] | None
    skip: list[str]
    replace: dict[str, str]  # for the name of a module, that of the stand-in which serves whether or not it imports

    def includes(self, patch: Patch) -> bool:
        return patch.library not in self.skip and any(
            operator not in self.skip and (self.only is None or operator in self.only or patch.library in self.only)
            for operator in patch.operators
        )


@functools.cache
def libraries() -> dict[str, str]:
    """The module of each one's adapter or stand-in."""
    found = {
        own.name: f"{home.__name__}.{own.name}"
        for home in (adapters, stand_ins)
        for own in pkgutil.iter_modules(home.__path__)
    }
    return {name: found[name] for name in sorted(found) if not name.startswith("_")}


class State:
    def __init__(self) -> None:
        self.lock = threading.RLock()  # Never import another library while holding this lock: it can deadlock.
        self.active: list[Acceleration] = []  # the last one decides
        self.ended: Acceleration | None = None  # the last outermost one
        self.box_gradients = False
        self.facts: set[tuple[str, str]] = set()  # for the report, about broken adapters and the GPU's driver
        self._patches: list[Patch] | None = None
        self._ready: list[Patch] = []  # those whose modules have been imported
        self._applied: dict[Patch, Undo] = {}
        self._outcomes: dict[Patch, str] = {}  # of applying them, as a report's facts
        self._compiler_cache = contextlib.ExitStack()
        self._is_watching = False

    def patches(self) -> list[Patch]:
        with self.lock:
            if self._patches is None:
                self._patches = [patch for library in libraries() for patch in self._load(library)]
            return self._patches

    def start(self, call: "Acceleration") -> None:
        with self.lock:
            if not self.active and _library.is_loaded:
                with optional(COMPILED):
                    self._compiler_cache.callback(self._tag_compiler_cache())
            if not self._is_watching:
                self._watch_libraries()
            self.active.append(call)
            try:
                self._update()
            except BaseException:
                call.undo()
                raise

    def end(self, call: "Acceleration") -> None:
        with self.lock:
            self.active.remove(call)
            self._update()
            if not self.active:
                self.ended = call
                self._compiler_cache.close()

    def facts_for(self, choice: Choice) -> set[tuple[str, str]]:
        """What has become of each library in this process."""
        chosen = list(filter(choice.includes, self.patches()))
        known = {patch.library for patch in self.patches()}
        facts = {(library, SKIPPED) for library in known - {patch.library for patch in chosen}}
        for library in libraries().keys() - known - {library for library, _ in self.facts}:
            facts.add((library, UNKNOWN + "there are no kernels to gain by" if sys.modules.get(library) else ABSENT))
        facts |= {(patch.library, IDLE if sys.modules.get(patch.library) else ABSENT) for patch in chosen}
        for patch in filter(self._outcomes.__contains__, chosen):
            holds = patch in self._applied and self._outcomes[patch] == ACTIVE
            facts.add((patch.library, patch.state() if holds else self._outcomes[patch]))
        return facts | self.facts

    def _load(self, library: str) -> list[Patch]:
        if not _library.is_loaded and library != "torch" and libraries()[library].startswith(adapters.__name__):
            return []  # they may need a newer torch
        try:
            patches = importlib.import_module(libraries()[library]).PATCHES
            return [patch for patch in patches if _library.is_loaded or not patch.needs_kernels]
        except Exception as error:
            if is_user_exception(error):
                raise
            self.facts.add((library, FAULT + describe(error)))
            return []

    def _watch_libraries(self) -> None:
        groups: dict[tuple[str, str], list[Patch]] = {}
        for patch in self.patches():
            groups.setdefault(patch.prerequisites(), []).append(patch)
        for (library, module), members in groups.items():
            after_import(library, functools.partial(after_import, module, functools.partial(self._add_ready, members)))
        for library in libraries():
            after_import(library, functools.partial(self._add_ready, []))
        self._is_watching = True

    def _add_ready(self, members: list[Patch]) -> None:
        with self.lock:
            self._ready.extend(members)
            self._update()

    def _apply(self, patch: Patch) -> None:
        self._applied[patch] = lambda: None
        try:
            self._applied[patch] = patch.apply()
            self._outcomes[patch] = ACTIVE
        except Unknown as error:
            self._outcomes[patch] = UNKNOWN + str(error)
        except Exception as error:
            if is_user_exception(error):
                del self._applied[patch]
                raise
            self._outcomes[patch] = FAULT + describe(error)

    def _update(self) -> None:
        """Makes and takes back patches, until they are those that the last active call wants."""
        choice = self.active[-1]._choice if self.active else None
        self.box_gradients = bool(choice and choice.box_gradients)
        if _library.is_loaded:
            torch.ops.foveal._give_box_gradients(self.box_gradients)
        else:
            ledger.count("plain", "", _library.problem or "", 0.0)
        by_module = {patch.module: patch for patch in self.patches() if isinstance(patch, StandIn)}
        _imports.replacements = {
            name: by_module[own].replacement(name) for name, own in (choice.replace.items() if choice else ())
        }
        for patch in self._ready:
            if not (choice and choice.includes(patch)):
                if patch in self._applied:
                    with optional(f"taking back a patch of {patch.library}"):
                        self._applied.pop(patch)()
            elif patch not in self._applied:
                self._apply(patch)
        installed.cache_clear()
        for library, fact in self.facts_for(choice) if choice else ():  # for a process that started this one
            ledger.count("adapter", library, fact, 0.0)

    def _tag_compiler_cache(self) -> Undo:
        """torch.compile's cache on disk cannot see the routing, so its keys get a tag.

        The setting itself belongs to the user, and to one thread. A property in front of it holds for all.
        """
        config = sys.modules["torch.compiler.config"]

        def users_tag() -> str:
            """A program that saves and restores the setting stores foveal's part with it."""
            return config.__getattr__("cache_key_tag").partition("+foveal-")[0]

        def tag(_: object) -> str:
            choices = [tuple(call._choice) for call in self.active[-1:]]
            return f"{users_tag()}+foveal-{foveal.__version__}-{choices}"

        users_tag()  # which must exist
        type(config).cache_key_tag = property(tag)  # type: ignore[attr-defined]

        def undo() -> None:
            del type(config).cache_key_tag  # type: ignore[attr-defined]
            if config.cache_key_tag != users_tag():
                config.cache_key_tag = users_tag()  # type: ignore[attr-defined]

        return undo


state = State()
if sys.platform != "win32":
    os.register_at_fork(
        before=state.lock.acquire, after_in_parent=state.lock.release, after_in_child=state.lock.release
    )
