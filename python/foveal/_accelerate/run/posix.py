"""Where there is an exec, foveal becomes the program, and `reporter.py` waits in a process apart."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from foveal import _at_start

_LEAST_DESCRIPTOR = 64  # clear of a closed stdin or stdout, and of those that shell scripts name


def start_reporter(ledger: str) -> list[int]:
    """Returns the program's process, and the descriptor and the inode of the socket that it inherits."""
    ours, reporters = socket.socketpair()
    with ours, reporters:
        reporter = [sys.executable, "-I", "-S", str(Path(__file__).with_name("reporter.py")), ledger, str(os.getpid())]
        channel = fcntl.fcntl(ours, fcntl.F_DUPFD, _LEAST_DESCRIPTOR)
        subprocess.run(
            reporter, stdin=reporters.fileno(), stdout=subprocess.DEVNULL, start_new_session=True, check=True
        )
    return [os.getpid(), channel, os.fstat(channel).st_ino]


def become(command: list[str], environment: dict[str, str], _ledger: str) -> NoReturn:
    """Hands the program the state that it would have had without foveal."""
    if _at_start.CORES:
        os.sched_setaffinity(0, _at_start.CORES)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which this Python ignores, and a shell script should not
        signal.signal(number, signal.SIG_DFL)
    os.execve(command[0], command, environment)
