"""Prints the report of `foveal run`, given its ledger's path.

Its input is a socket. The program's first process sends a byte as it exits, and waits for this one to end. If that
process is killed, or is no Python, the socket closes instead.
"""

import os
import runpy
import sys
from pathlib import Path

if __name__ == "__main__" and os.fork() == 0:  # so that the program has no child that it did not start
    ledger = Path(sys.argv[1])
    reporting = runpy.run_path(str(Path(__file__).parents[1] / "_report.py"))
    os.read(0, 1)
    if ledger.exists():  # unless the program could not be started
        counts = reporting["read_ledger"](ledger.read_bytes())
        ledger.unlink()
        words = reporting["report_of"](counts) if counts else "foveal served no calls: no process was accelerated"
        print(words, file=sys.stderr)
