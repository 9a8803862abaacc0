"""Builds elementwise ONNX nodes from ordinary Python expressions."""

import functools
import math
from typing import Any

import torch

from foveal._onnx.graph import Graph, Value


class Arithmetic:
    """Mimics the `torch` namespace (`m.abs`, `m.where`, ...) for Terms of one floating dtype."""

    def __init__(self, g: Graph, dtype: torch.dtype) -> None:
        self.g, self.dtype = g, dtype

    def term(self, value: Value) -> "Term":
        return Term(self, self.g.cast(value, self.dtype))

    def columns(self, rows: Value, count: int) -> list["Term"]:
        """Unbinds the last dimension."""
        wide = self.g.cast(rows, self.dtype)
        return [Term(self, self.g.Gather(wide, column, axis=-1)) for column in range(count)]

    def constant(self, numbers: Any) -> "Term":
        return Term(self, self.g.constant(numbers, self.dtype))

    def node(self, kind: str, *inputs: Any) -> "Term":
        edges = [(x if isinstance(x, Term) else self.constant(x)).value for x in inputs]
        return Term(self, getattr(self.g, kind)(*edges))

    def clamp(self, term: "Term", low: Any, high: Any) -> "Term":
        return self.node("Min", self.node("Max", term, low), high)

    def relu(self, term: "Term") -> "Term":
        return self.node("Max", term, 0)

    def detach(self, term: "Term") -> "Term":
        return term

    def atan(self, term: "Term") -> "Term":
        """In float32, the only type for which ONNX Runtime has it."""
        return self.term(self.g.Atan(self.g.cast(term.value, torch.float32)))

    def log2(self, term: "Term") -> "Term":
        """By way of float64, so that a power of two gives a whole number."""
        wide = Arithmetic(self.g, torch.float64)
        return self.term((wide.log(wide.term(term.value)) / math.log(2)).value)

    def __getattr__(self, name: str) -> Any:
        return functools.partial(self.node, {"minimum": "Min", "maximum": "Max"}.get(name, name.capitalize()))


def _operator(kind: str, *, is_reflected: bool = False) -> Any:
    return lambda self, other: self.m.node(kind, *((other, self) if is_reflected else (self, other)))


class Term:
    def __init__(self, m: Arithmetic, value: Value) -> None:
        self.m, self.value = m, value

    __add__, __radd__ = _operator("Add"), _operator("Add", is_reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", is_reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", is_reflected=True)
    __truediv__, __and__ = _operator("Div"), _operator("And")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
