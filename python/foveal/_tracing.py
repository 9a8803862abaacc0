"""Keeps sizes dynamic under torch.jit.trace, and so in ONNX export with dynamo=False.

While tracing, a size is a tensor. PyTorch's own functions record it as a graph value, but torch.ops silently turns it
into a constant.
"""

import re
import warnings
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from foveal._features import lost, optional
from foveal._trees import tree_leaves, tree_map

_FEATURE = "sizes that follow the inputs under torch.jit.trace"


def integers(sizes: Any, device: torch.device | str) -> Tensor:
    """torch.tensor(sizes), which would make constants of traced ones."""
    if not torch.jit.is_tracing() or not isinstance(sizes, (Tensor, list, tuple)):
        return torch.tensor(sizes, device=device)
    return sizes.to(device) if isinstance(sizes, Tensor) else torch.stack([integers(own, device) for own in sizes])


def _require_tracers_parts(operator: Any) -> None:
    attrgetter("_get_tracing_state", "_get_value_trace")(torch._C)
    attrgetter("default._schema.arguments")(operator)


def _with_constants(operator: Any, arguments: tuple[Any, ...], keywords: Any) -> Any:
    """Without the tracer's private parts, a traced size would silently be frozen."""
    if any(isinstance(x, Tensor) and x.dim() == 0 for x in tree_leaves(arguments)):
        raise RuntimeError(f"{operator}: its sizes must be plain numbers, because this torch lacks {_FEATURE}")
    return operator(*arguments, **(keywords or {}))


def _as_number(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor) else value


def _traced(node: Any, constant: Any, given: Any) -> Any:
    """Returns the graph value to use for an argument, in place of the constant that the tracer recorded."""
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
    """Rewires the scalar arguments of foveal's operators to the traced values that they came from."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if not str(getattr(func, "__module__", "")).endswith("ops.foveal"):
            return func(*args, **(kwargs or {}))
        with optional(_FEATURE):
            _require_tracers_parts(func)
        if _FEATURE in lost:
            return _with_constants(func, args, kwargs)
        parameters = func.default._schema.arguments[: len(args)]  # type: ignore[attr-defined]
        numbers = [index for index, parameter in enumerate(parameters) if re.search("int|float", str(parameter.type))]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", torch.jit.TracerWarning)  # that they become constants
            plain = [tree_map(_as_number, x) if index in numbers else x for index, x in enumerate(args)]
        result = func(*plain, **(kwargs or {}))
        node = torch._C._get_value_trace(tree_leaves(result)[0]).node()  # type: ignore[attr-defined]
        for index in numbers:
            node.replaceInput(index, _traced(node, node.inputsAt(index), args[index]))
        return result
