"""Counting for the report. src/layer/accelerate/ledger.h does it, or this file where there is no C++ library."""

import mmap
import struct
import zlib

import torch

from foveal._library import is_loaded

_ENTRY = struct.Struct("Qqqq480s")  # as in the C++, with which a process of the same run may share a ledger
_ledgers: list[mmap.mmap] = []


def open_ledger(memory: mmap.mmap) -> mmap.mmap:
    if is_loaded:
        torch.ops.foveal._open_ledger(torch.frombuffer(memory, dtype=torch.uint8))
    else:
        layout = _ENTRY.format.replace("Q", "8x").encode()
        memory[: len(layout)] = layout
        _ledgers.append(memory)
    return memory


def _count_in_python(kind: str, subject: str, reason: str, seconds: float) -> None:
    """Python has no atomic addition, so two processes that count at the same moment can lose one call."""
    key = f"{kind}\t{subject}\t{reason}".encode(errors="replace")[:479] + b"\t"
    mark = 1 + zlib.crc32(key)
    for memory in _ledgers:
        slots = len(memory) // _ENTRY.size - 1
        for step in range(slots):
            place = (1 + (mark + step) % slots) * _ENTRY.size
            owner, count, nanoseconds, *_ = _ENTRY.unpack_from(memory, place)
            if owner in (0, mark):
                memory[place : place + _ENTRY.size] = _ENTRY.pack(
                    mark, count + 1, nanoseconds + int(seconds * 1e9), len(key), key
                )
                break


count, serve = _count_in_python, lambda operator: None
if is_loaded:
    count, serve = torch.ops.foveal._count.default.op, torch.ops.foveal._serve.default.op
