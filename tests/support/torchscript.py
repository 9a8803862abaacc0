"""TorchScript's entry points. torch 2.16 still has them, but no longer under torch.jit."""

import io

from torch.jit._script import script
from torch.jit._serialization import load, save
from torch.jit._trace import trace

__all__ = ["load", "reloaded", "save", "script", "trace"]


def reloaded(program):
    file = io.BytesIO()
    save(program, file)
    file.seek(0)
    return load(file)
