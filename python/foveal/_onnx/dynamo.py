"""For torch.onnx.export(dynamo=True). That exporter has no public registry, but reads onnxscript's."""

from types import SimpleNamespace
from typing import Any

import onnxscript
import torch
from onnxscript.function_libs.torch_lib.registration import default_registry

from foveal._onnx.graph import TYPE_NUMBERS, Graph, Value
from foveal._onnx.mappings import mapped_operators, translate


class _DynamoGraph(Graph):
    def __init__(self, operator: str) -> None:
        self.operators = onnxscript.evaluator.default().opset
        super().__init__(operator, self.operators.version)

    def node(self, kind: str, inputs: list[Value], attributes: dict[str, Any], outputs: int) -> Value:
        return getattr(self.operators, kind)(*inputs, **attributes)

    def tensor(self, value: torch.Tensor) -> Value:
        return self.operators.Constant(value=onnxscript.ir.tensor(value.numpy()))

    def dtype(self, value: Value) -> torch.dtype:
        return next(dtype for dtype, number in TYPE_NUMBERS.items() if number == value.dtype)

    def sizes(self, value: Value) -> list[int | None]:
        return [size if isinstance(size, int) else None for size in value.shape]

    def rank(self, value: Value) -> int | None:
        return None if value.shape is None else len(value.shape)

    def producer(self, value: Value) -> tuple[str, list[Value]]:
        node = value.producer()
        return ("", []) if node is None or node.domain else (node.op_type, list(node.inputs))


def _register(name: str) -> None:
    def function(*arguments: Any) -> Any:
        return translate(_DynamoGraph(name), arguments)

    # The exporter reads only these of a registered function. onnxscript's own wrapper would parse its source for them,
    # and print errors about that during every export.
    function.__name__ = f"foveal_{name}"
    vars(function).update(name=function.__name__, function_ir=SimpleNamespace(domain="foveal"))
    default_registry.register(function, f"foveal::{name}")


def register() -> None:
    for name in mapped_operators():
        _register(name)
