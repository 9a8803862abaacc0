"""The process as it was before foveal imported torch, which is how `foveal run` hands it to the program."""

import os

ENVIRONMENT = dict(os.environ)
# Under OMP_PROC_BIND, torch's OpenMP binds the main thread to one core as it loads. Only Linux has this call.
CORES = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
