"""vmap rule for linear_assignment."""

from typing import Any

from foveal._vmap import BatchedCall, register_vmap


def _vmap_rule(call: BatchedCall) -> Any:
    counts = None if call.args["counts"] is None else call.batch_first("counts")
    return call.operator(call.batch_first("cost"), counts, call.args["cost_limit"])


register_vmap(_vmap_rule, "linear_assignment")
