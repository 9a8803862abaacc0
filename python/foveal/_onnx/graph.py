"""One graph-building interface over both ONNX exporters, so that each mapping is written once."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import torch

Value = Any  # a tensor in the exporter's graph
END = 2**63 - 1
INTEGER_PICTURES = torch.uint8, torch.int16, torch.uint16

# The numbers of TensorProto.DataType.
TYPE_NUMBERS = {
    torch.float32: 1,
    torch.uint8: 2,
    torch.int8: 3,
    torch.uint16: 4,
    torch.int16: 5,
    torch.int32: 6,
    torch.int64: 7,
    torch.bool: 9,
    torch.float16: 10,
    torch.float64: 11,
    torch.bfloat16: 16,
}


class Graph(abc.ABC):
    """``g.Add(a, b)`` adds a standard node. Among its inputs, integers and lists of them become int64 constants."""

    def __init__(self, operator: str, opset: int) -> None:
        self.operator = operator
        self.opset = opset

    @abc.abstractmethod
    def node(self, kind: str, inputs: list[Value], attributes: dict[str, Any], outputs: int) -> Value: ...

    @abc.abstractmethod
    def tensor(self, value: torch.Tensor) -> Value: ...

    @abc.abstractmethod
    def dtype(self, value: Value) -> torch.dtype: ...

    @abc.abstractmethod
    def sizes(self, value: Value) -> list[int | None]:
        """The static shape, with None for dynamic dimensions."""

    @abc.abstractmethod
    def rank(self, value: Value) -> int | None:
        """None if the exporter does not know it."""

    @abc.abstractmethod
    def producer(self, value: Value) -> tuple[str, list[Value]]:
        """The kind and the inputs of the standard node that makes a value. Without one, the kind is empty."""

    def __getattr__(self, kind: str) -> Callable[..., Value]:
        def add(*inputs: Value, outputs: int = 1, **attributes: Any) -> Value:
            edges = [self.constant(x, torch.int64) if isinstance(x, (int, list)) else x for x in inputs]
            return self.node(kind, edges, attributes, outputs)

        return add

    def unsupported(self, reason: str) -> RuntimeError:
        return RuntimeError(f"foveal::{self.operator} cannot be exported to ONNX: {reason}")

    def require_opset(self, opset: int, feature: str) -> None:
        if self.opset < opset:
            raise self.unsupported(f"{feature} needs opset_version {opset} or higher, but this is {self.opset}")

    def constant(self, value: Any, dtype: torch.dtype) -> Value:
        return self.tensor(torch.tensor(value, dtype=dtype))

    def cast(self, value: Value, dtype: torch.dtype) -> Value:
        return self.Cast(value, to=TYPE_NUMBERS[dtype])

    def cast_output(self, value: Value, dtype: torch.dtype) -> Value:
        """Casts a result to the output dtype. An integer picture is rounded and saturated."""
        if dtype in INTEGER_PICTURES:
            limits = torch.iinfo(dtype).min, torch.iinfo(dtype).max
            value = self.Clip(self.Round(value), *(self.constant(limit, torch.float32) for limit in limits))
        return self.cast(value, dtype)

    def indices(self, value: Value) -> Value:
        return self.cast(value, torch.int64)

    def compute_type(self, features: Value) -> torch.dtype:
        return torch.float64 if self.dtype(features) == torch.float64 else torch.float32

    def size(self, value: Value, axis: int) -> Value:
        """The size of a dimension, as a one-element tensor."""
        return self.Gather(self.Shape(value), [axis], axis=0)

    def range(self, count: Value) -> Value:
        """arange(count), for an int or a one-element tensor."""
        return self.Range(0, count if isinstance(count, int) else self.Squeeze(self.Reshape(count, [1])), 1)

    def shape(self, *parts: Value) -> Value:
        return self.Concat(*[[part] if isinstance(part, int) else part for part in parts], axis=0)

    def reshape(self, value: Value, *parts: Value) -> Value:
        """Reshape with allowzero, so that empty tensors keep their shape."""
        return self.Reshape(value, self.shape(*parts), allowzero=1)

    def columns(self, value: Value, indices: Sequence[int]) -> Value:
        return self.Gather(value, list(indices), axis=1)

    def divide_exactly(self, value: Value, counts: Sequence[int], dtype: torch.dtype) -> Value:
        """Correctly rounded division by small integers.

        OpenVINO multiplies by the reciprocal, which makes 42 / 7 exceed 6. So this splits the quotient into parts whose
        products with the divisor are exact, and corrects it by the remainder.
        """
        divisor, steps = self.constant(list(counts), dtype), 4096
        quotient = self.Div(value, divisor)
        whole = self.Floor(quotient)
        coarse = self.Floor(self.Mul(quotient, self.constant(steps, dtype)))
        coarse = self.Mul(coarse, self.constant(1 / steps, dtype))
        remainder = value
        for part in (whole, self.Sub(coarse, whole), self.Sub(quotient, coarse)):
            remainder = self.Sub(remainder, self.Mul(part, divisor))
        return self.Add(quotient, self.Div(remainder, divisor))

    def zeros(self, shape: Value, dtype: torch.dtype) -> Value:
        return self.Expand(self.constant(0, dtype), shape)
