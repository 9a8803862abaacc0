"""The registry of ONNX mappings, which the families' modules fill, and the checks that they share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from foveal._onnx import LOWEST_OPSET
from foveal._onnx.graph import Graph, Value

_Mapping = TypeVar("_Mapping", bound=Callable[..., Value])
_MAPPINGS: dict[str, Callable[..., Value]] = {}
_DYNAMIC: dict[str, tuple[str, ...]] = {}


def onnx_mapping(operator: str, dynamic: tuple[str, ...] = ()) -> Callable[[_Mapping], _Mapping]:
    """Registers a mapping for both exporters.

    It is called with a Graph and the schema's arguments, less `directions`, `contiguous` and `propagate_nan`. Scalars
    arrive as Python constants, except that those named in `dynamic` may be graph values.
    """

    def register(mapping: _Mapping) -> _Mapping:
        _MAPPINGS[operator], _DYNAMIC[operator] = mapping, dynamic
        return mapping

    return register


def refuse_export(operator: str, reason: str) -> None:
    """For an operator that has no ONNX form, so that its export says why."""

    @onnx_mapping(operator)
    def refuse(g: Graph, *_: Value) -> Value:
        raise g.unsupported(reason)


def mapped_operators() -> list[str]:
    """Loads all mappings, and returns the names of their operators."""
    from foveal._onnx import attention, boxes, deformable, regions, resizing, sampling  # noqa: F401

    return list(_MAPPINGS)


def translate(g: Graph, arguments: Sequence[Any], read_constant: Callable[[Any], Any] = lambda value: value) -> Value:
    """Runs an operator's mapping. `read_constant` converts the exporter's scalars and lists to Python values."""
    g.require_opset(LOWEST_OPSET, "it")
    values = []
    for index, parameter in enumerate(getattr(torch.ops.foveal, g.operator).default._schema.arguments):
        value = arguments[index] if index < len(arguments) else parameter.default_value
        if parameter.name in ("contiguous", "propagate_nan"):  # ONNX leaves strides and NaN to the runtime
            continue
        if parameter.name.endswith("directions"):
            if value is not None:
                raise g.unsupported("only the operator itself can be, and not a derivative along directions")
            continue
        if "Tensor" not in str(parameter.type) and value is not None:
            value = read_constant(value)
            if parameter.name not in _DYNAMIC[g.operator] and not all(
                isinstance(x, (int, float, str)) for x in (value if isinstance(value, (list, tuple)) else [value])
            ):
                raise g.unsupported(f"{parameter.name} must be a constant, but depends on the model's inputs")
        values.append(value)
    return _MAPPINGS[g.operator](g, *values)
