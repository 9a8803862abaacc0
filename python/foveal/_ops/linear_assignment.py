"""The optimal matching of rows and columns, as DETR's training needs it."""

from typing import Any

import torch
from torch import Tensor

from foveal._front import public
from foveal._rules import BatchedCall, register_vmap


@public()
def linear_assignment(cost: Tensor, counts: Tensor | None = None, cost_limit: float | None = None) -> Tensor:
    """Pairs rows with columns, each at most once, so that min(N, M) pairs have the least total cost.

    Its result has a fixed shape, and on a GPU it never waits for the host.

    Args:
        cost: (..., N, M), floating or integer. +inf and NaN forbid a pair, and then as many pairs as possible are made.
        counts: (...), integers. Only so many first columns of each table take part, so the others can be padding.
        cost_limit: Makes those pairs whose sum of (cost - limit) is least, so none costs more, as ``lap.lapjv`` does.

    Returns:
        Each column's row, or -1 if it has none. It is (..., M), and int64.

    Example:
        >>> foveal.linear_assignment(torch.tensor([[1.0, 2], [2, 9], [7, torch.inf]]))
        tensor([1, 0])
    """
    return torch.ops.foveal.linear_assignment(cost, counts, cost_limit)


def _vmap_rule(call: BatchedCall) -> Any:
    counts = None if call.args["counts"] is None else call.batch_first("counts")
    return call.operator(call.batch_first("cost"), counts, call.args["cost_limit"])


register_vmap(_vmap_rule, "linear_assignment")
