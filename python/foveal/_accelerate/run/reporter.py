"""Prints the report of `foveal run`, given its ledger's path and the number of the program's first process.

Its input is a socket. That process sends a byte as it exits, and waits for this one to end. If it is killed, or is no
Python, this one has to notice. The socket's end does not tell, because a background job may have inherited it.
"""

import contextlib
import os
import runpy
import select
import sys
from pathlib import Path


def _is_running(process: str) -> bool:
    try:
        return Path("/proc", process, "stat").read_bytes().rpartition(b")")[2].split()[0] not in b"ZX"
    except (OSError, IndexError):
        return False


def _wait_for(process: str) -> None:
    if not os.path.exists("/proc/self/stat"):
        os.read(0, 1)
    channels = [0]
    while _is_running(process):
        if select.select(channels, [], [], 0.05)[0]:
            if os.read(0, 1):
                return
            channels.clear()  # the program has closed its descriptors, and goes on


def print_report(ledger: Path, counts_first: bool = False) -> None:
    """`counts_first` says that the first process is among the workers."""
    reporting = runpy.run_path(str(Path(__file__).parents[1] / "report.py"))
    contents, size = ledger.read_bytes(), reporting["LEDGER_BYTES"]
    with contextlib.suppress(PermissionError):  # on Windows, while a worker that lives on has it open
        ledger.unlink()
    counts = reporting["read_ledger"](contents[:size])
    if counts_first and (worker := ("worker", "", "")) in counts:
        counts[worker] = counts[worker][0] - 1, 0.0
    words = reporting["report_of"](counts) if counts else "foveal served no calls: no process was accelerated"
    print(words, *dict.fromkeys(contents[size:].decode(errors="replace").splitlines()), sep="\n", file=sys.stderr)


if __name__ == "__main__" and os.fork() == 0:  # so that the program has no child that it did not start
    _wait_for(sys.argv[2])
    if os.path.exists(sys.argv[1]):  # unless the program could not be started
        print_report(Path(sys.argv[1]))
