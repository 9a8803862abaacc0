"""Measures the process's memory, through glibc and /proc."""

import contextlib
import ctypes
import gc
import re
from pathlib import Path

import pytest
import torch

PR_SET_THP_DISABLE, M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = 41, -1, -3


class MallocInfo(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()  # noqa: SIM905
    )


def glibc():
    if not hasattr(libc := ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("needs glibc's mallinfo2")
    libc.mallinfo2.restype, libc.malloc.restype = MallocInfo, ctypes.c_void_p
    return libc


@contextlib.contextmanager
def exact_resident_size(libc):
    """Makes the resident size follow what is allocated, whatever earlier tests have left in the heap.

    malloc often cannot reuse an aligned block for the next one of its size, so a loop's buffers would wander through
    the heap's holes. With those filled, each large buffer is a map of its own. Huge pages would round it up.
    """
    large, fillers = 64 << 10, []
    libc.prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    libc.mallopt(M_MMAP_THRESHOLD, large)
    libc.malloc_trim(0)
    maps = libc.mallinfo2().hblks
    while libc.mallinfo2().hblks <= maps:
        fillers += [libc.malloc(large) for _ in range(256)]
    try:
        yield
    finally:
        for filler in fillers:
            libc.free(ctypes.c_void_p(filler))
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)  # the values at which glibc's own adjustment ends
        libc.mallopt(M_TRIM_THRESHOLD, 64 << 20)
        libc.prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (0, 0, 0, 0)))


def scratch_bytes(function):
    """How far the process grows during a call, beyond the tensors that the call returns."""

    def status(field):
        return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024

    libc = glibc()
    function()
    gc.collect()
    with exact_resident_size(libc):
        Path("/proc/self/clear_refs").write_text("5")
        before = status("VmRSS")
        results = torch.utils._pytree.tree_leaves(function())
        peak = status("VmHWM")
    return peak - before - sum(result.nbytes for result in results if result is not None)


def heap_bytes():
    """What malloc has handed out and not got back."""
    gc.collect()
    info = glibc().mallinfo2()
    return info.hblkhd + info.uordblks
