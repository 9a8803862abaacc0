"""For torch.onnx.export(dynamo=False)."""

import functools
from typing import Any

import torch
import torch.onnx
from torch.onnx import symbolic_helper

from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import mapped_operators, translate


class _TorchScriptGraph(Graph):
    def __init__(self, operator: str, context: Any) -> None:
        super().__init__(operator, context.opset)
        self.context = context

    def node(self, kind: str, inputs: list[Value], attributes: dict[str, Any], outputs: int) -> Value:
        suffixes = {str: "s", float: "f"}
        typed = {f"{name}_{suffixes.get(type(value), 'i')}": value for name, value in attributes.items()}
        return self.context.op(kind, *inputs, outputs=outputs, **typed)

    def tensor(self, value: torch.Tensor) -> Value:
        return self.context.op("Constant", value_t=value)

    def dtype(self, value: Value) -> torch.dtype:
        return value.type().dtype() or torch.float32

    def sizes(self, value: Value) -> list[int | None]:
        return value.type().varyingSizes() or [None] * (value.type().dim() or 6)

    def rank(self, value: Value) -> int | None:
        return value.type().dim() if isinstance(value.type(), torch.TensorType) else None

    def producer(self, value: Value) -> tuple[str, list[Value]]:
        domain, _, kind = value.node().kind().partition("::")
        return (kind, list(value.node().inputs())) if domain == "onnx" else ("", [])


def _unpack(value: Value) -> Any:
    if symbolic_helper._is_none(value):
        return None
    return symbolic_helper._unpack_list(value) if symbolic_helper._is_packed_list(value) else value


def _read_constant(value: Any) -> Any:
    if isinstance(value, list):
        return [_read_constant(element) for element in value]
    if isinstance(value, torch.Value) and isinstance(value.type(), torch.StringType):
        return symbolic_helper._maybe_get_const(value, "s")
    constant = symbolic_helper._maybe_get_const(value, "t")
    return constant.tolist() if isinstance(constant, torch.Tensor) else constant


def symbolic(name: str, context: Any, *arguments: Any) -> Value:
    """The symbolic function of an operator. Each argument is a torch.Value, an int or a string."""
    unpacked = [x if isinstance(x, (int, str)) else _unpack(x) for x in arguments]
    return translate(_TorchScriptGraph(name, context), unpacked, _read_constant)


def register() -> None:
    for name in mapped_operators():
        # Registered from opset 9, so that too low an opset gets foveal's error and not the exporter's.
        torch.onnx.register_custom_op_symbolic(f"foveal::{name}", functools.partial(symbolic, name), 9)
