"""Under torch.jit.trace, and so in an ONNX export with dynamo=False, a size is a tensor that knows its origin.

torch.ops turns such a tensor into a constant without a word, where PyTorch's own functions keep it in the graph.
"""

import re
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from foveal._trees import tree_leaves, tree_map


def _as_number(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor) else value


def _traced(node: Any, constant: Any, given: Any) -> Any:
    """The graph's value for an argument of a node, in the place of the constant that the tracer has made of it."""
    if isinstance(given, Tensor):
        kind = "aten::Float" if isinstance(constant.type(), torch.FloatType) else "aten::Int"
        graph: Any = torch._C._get_tracing_state().graph()
        number = graph.create(kind, [torch._C._get_value_trace(given)]).insertBefore(node)  # type: ignore[attr-defined]
        return number.output().setType(constant.type())
    if isinstance(given, (list, tuple)) and constant.node().kind() == "prim::ListConstruct":
        members = constant.node()
        for index, (old, member) in enumerate(zip(list(members.inputs()), given, strict=True)):
            members.replaceInput(index, _traced(members, old, member))
    return constant


class TracedNumbers(TorchFunctionMode):
    """Connects the numbers that foveal's operators are given to their origins."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if not getattr(func, "_qualified_op_name", "").startswith("foveal::"):
            return func(*args, **(kwargs or {}))
        formals = func.default._schema.arguments[: len(args)]  # type: ignore[attr-defined]
        numbers = [index for index, formal in enumerate(formals) if re.search("int|float", str(formal.type))]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", torch.jit.TracerWarning)  # that they become constants
            plain = [tree_map(_as_number, x) if index in numbers else x for index, x in enumerate(args)]
        result = func(*plain, **(kwargs or {}))
        node = torch._C._get_value_trace(tree_leaves(result)[0]).node()  # type: ignore[attr-defined]
        for index in numbers:
            node.replaceInput(index, _traced(node, node.inputsAt(index), args[index]))
        return result
