"""Windows has no exec, so foveal waits for the program, and prints the report itself."""

import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from foveal._accelerate.run.reporter import print_report


def start_reporter(ledger: str) -> list[int]:
    """No process knows that it is the first, so each counts as a worker."""
    return [0, -1, 0]


def become(command: list[str], environment: dict[str, str], ledger: str) -> NoReturn:
    program = subprocess.Popen(command, env=environment)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the console sends it to the program too, which decides
    code = program.wait()
    if ledger:
        print_report(Path(ledger), counts_first=True)
    sys.exit(code - (code >> 31 << 32))  # an NTSTATUS must fit a signed number
