"""The mappings from operators to standard nodes, and the checks that come before each."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from foveal._onnx.graph import Graph, Value

_Mapping = TypeVar("_Mapping", bound=Callable[..., Value])
MAPPINGS: dict[str, Callable[..., Value]] = {}
_DYNAMIC: dict[str, tuple[str, ...]] = {}
LOWEST_OPSET = 16


def onnx_mapping(operator: str, dynamic: tuple[str, ...] = ()) -> Callable[[_Mapping], _Mapping]:
    """For both exporters. The function takes a Graph, and the schema's arguments up to `directions` or `contiguous`.

    Numbers come as constants. Only the integers in the `dynamic` arguments may be edges of the graph instead.
    """

    def register(mapping: _Mapping) -> _Mapping:
        MAPPINGS[operator], _DYNAMIC[operator] = mapping, dynamic
        return mapping

    return register


def translate(g: Graph, arguments: Sequence[Any], read_constant: Callable[[Any], Any] = lambda value: value) -> Value:
    """`read_constant` turns the exporter's form of a number, or of a list of them, into Python's."""
    g.need_opset(LOWEST_OPSET, "it")
    values = []
    for index, formal in enumerate(getattr(torch.ops.foveal, g.operator).default._schema.arguments):
        value = arguments[index] if index < len(arguments) else formal.default_value
        if formal.name in ("contiguous", "propagate_nan"):  # strides and NaN are the runtime's business
            continue
        if formal.name.endswith("directions"):
            if value is not None:
                raise g.refuse("only the operator itself can be, and not a derivative along directions")
            continue
        if "Tensor" not in str(formal.type) and value is not None:
            value = read_constant(value)
            if formal.name not in _DYNAMIC[g.operator] and not all(
                isinstance(x, (int, float, str)) for x in (value if isinstance(value, (list, tuple)) else [value])
            ):
                raise g.refuse(f"{formal.name} must be a constant, but depends on the model's inputs")
        values.append(value)
    return MAPPINGS[g.operator](g, *values)
