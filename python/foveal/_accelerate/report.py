"""What accelerate() has done. It needs only the standard library, so that `foveal run` can print without torch."""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

LEDGER_BYTES = 1 << 19
KERNELS = "the C++ kernels"
TOO_SMALL = "a call with too little work to gain"

Counts = dict[tuple[str, str, str], tuple[int, float]]
"""How often, and for how many seconds, by (kind, subject, reason). The kinds are:

- "served", "backward", "left" and "fault", for the calls of one of foveal's operators;
- "small", which is read as "left" for the reason TOO_SMALL;
- "worker", for each accelerated process besides the ledger's owner;
- "adapter", for what became of a library: one of STATES, or UNKNOWN, FAULT, STAND_IN or RESTORED with the details;
- "plain", for the cause of a process having no C++ library.
"""

STATES = ACTIVE, IDLE, SKIPPED, ABSENT = "active", "imported, but no part that foveal serves", "skipped", "not imported"
UNKNOWN, FAULT, STAND_IN, RESTORED = "unknown: ", "fault: ", "stand-in: ", "active, giving back "


def read_ledger(memory: Any, since: Counts | None = None) -> Counts:
    """Its entries, less an earlier reading."""
    layout = bytes(memory[:32]).rstrip(b"\0")  # which the first process to open it has written
    entries = list(struct.iter_unpack(layout, memory))[1:] if layout else []
    counts: Counts = {key: (-count, -seconds) for key, (count, seconds) in (since or {}).items()}
    for count, nanoseconds, length, text in entries:
        if length:
            kind, subject, reason = text[: length - 1].decode(errors="replace").split("\t", 2)
            key = ("left", subject, TOO_SMALL) if kind == "small" else (kind, subject, reason)
            earlier, seconds = counts.get(key, (0, 0.0))
            counts[key] = earlier + count, seconds + nanoseconds / 1e9
    return {key: own for key, own in counts.items() if own[0] > 0}


@dataclass(frozen=True)
class Tally:
    """What became of the calls for one operator.

    Attributes:
        calls: How many foveal served.
        seconds: Their time, without that of their backward passes. On a GPU it is the host's time alone.
        left: For each reason, how many went to the original.
        faults: For each error in foveal itself, how many went to the original because of it.
        backward_calls: How many backward passes foveal's operator ran for them.
        backward_seconds: Their time.
    """

    calls: int = 0
    seconds: float = 0.0
    left: Mapping[str, int] = field(default_factory=dict)
    faults: Mapping[str, int] = field(default_factory=dict)
    backward_calls: int = 0
    backward_seconds: float = 0.0


@dataclass(frozen=True, repr=False)
class Report:
    """What :func:`report` and :meth:`Acceleration.report` return. It prints as a table.

    Attributes:
        operators: A :class:`Tally` for each of foveal's operators that had a call.
        adapters: For each library, ``"active"``, ``"not imported"`` or ``"skipped"``, or what was left alone and why,
            or which of its modules foveal stands in for.
        workers: How many other processes were accelerated, and so could add to these counts.
        backend: What serves the calls, and why if that is not the C++ library.
    """

    operators: Mapping[str, Tally]
    adapters: Mapping[str, str]
    workers: int = 0
    backend: str = KERNELS

    def __repr__(self) -> str:
        served = [
            f"  {name:<24}{own.calls:>8}{1e3 * own.seconds:>12.2f}"
            f"{own.backward_calls:>12}{1e3 * own.backward_seconds:>12.2f}"
            for name, own in sorted(self.operators.items(), key=lambda item: -item[1].seconds)
            if own.calls or own.backward_calls
        ]
        heading = f"{'foveal served':<26}{'calls':>8}{'ms':>12}{'backward':>12}{'ms':>12}"
        lines = [heading, *served] if served else ["foveal served no calls"]
        for title, kind in (("Left to the original", "left"), ("Faults in foveal, served by the original", "faults")):
            rows = [
                f"  {name:<24}{calls:>8}  {reason}"
                for name, own in self.operators.items()
                for reason, calls in getattr(own, kind).items()
            ]
            lines += [title, *rows] if rows else []
        if self.adapters:
            absent = [name for name, state in self.adapters.items() if state == ABSENT]
            lines += ["Adapters", *(f"  {name:<23} {own}" for name, own in self.adapters.items() if own != ABSENT)]
            lines += [f"  {ABSENT}: {', '.join(absent)}"] if absent else []
        lines += [] if self.backend == KERNELS else [f"Back end: {self.backend}"]
        workers = f"{self.workers or 'no'} worker{'' if self.workers == 1 else 's'}"
        return "\n".join([*lines, f"Counted in the main process and {workers}. Compiled graphs are not counted."])


def _state(facts: set[str]) -> str:
    """Of one library, from all that became of it."""
    notes = []
    for prefix, words in ((UNKNOWN, "left alone"), (FAULT, "failed")):
        if details := sorted(fact.removeprefix(prefix) for fact in facts if fact.startswith(prefix)):
            notes.append(f"{words}{' in part' if ACTIVE in facts else ''}: {'; '.join(details)}")
    if replaced := sorted(fact.removeprefix(STAND_IN) for fact in facts if fact.startswith(STAND_IN)):
        return ", and ".join([f"active, as a stand-in for {'; '.join(replaced)}", *notes])
    if not notes:
        restored = [fact for fact in facts if fact.startswith(RESTORED)]
        return next(state for state in (*restored, *STATES, *facts) if state in facts)
    return ("active, but " if ACTIVE in facts else "") + ", and ".join(notes)


def report_of(counts: Counts, adapters: Iterable[tuple[str, str]] = ()) -> Report:
    """`adapters` are further (library, fact), besides those among the counts."""
    facts: dict[str, set[str]] = defaultdict(set)
    for library, fact in (*adapters, *(key[1:] for key in counts if key[0] == "adapter")):
        facts[library].add(fact)
    reasons: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for (kind, name, reason), (count, _) in sorted(counts.items()):
        reasons[kind, name][reason] += count

    def tally(name: str) -> Tally:
        served, backward = (counts.get((kind, name, ""), (0, 0.0)) for kind in ("served", "backward"))
        return Tally(*served, dict(reasons["left", name]), dict(reasons["fault", name]), *backward)

    operators = sorted({name for kind, name, _ in counts if kind not in ("adapter", "plain", "worker")})
    return Report(
        {name: tally(name) for name in operators},
        {library: _state(facts[library]) for library in sorted(facts)},
        reasons["worker", ""].total(),
        " ".join(["plain PyTorch.", *reasons["plain", ""]]) if reasons["plain", ""] else KERNELS,
    )
