"""Prints the report of `foveal run`, given its ledger's path and the number of the program's first process.

Its input is a socket. That process sends a byte as it exits, and waits for this one to end. If it is killed, or is no
Python, this one has to notice. The socket's end does not tell, because a background job may have inherited it.
"""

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


if __name__ == "__main__" and os.fork() == 0:  # so that the program has no child that it did not start
    ledger = Path(sys.argv[1])
    reporting = runpy.run_path(str(Path(__file__).parents[1] / "report.py"))
    _wait_for(sys.argv[2])
    if ledger.exists():  # unless the program could not be started
        contents, size = ledger.read_bytes(), reporting["LEDGER_BYTES"]
        ledger.unlink()
        counts = reporting["read_ledger"](contents[:size])
        words = reporting["report_of"](counts) if counts else "foveal served no calls: no process was accelerated"
        print(words, *dict.fromkeys(contents[size:].decode(errors="replace").splitlines()), sep="\n", file=sys.stderr)
