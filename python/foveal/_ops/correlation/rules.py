"""vmap rule for correlation."""

from typing import Any

from foveal._trees import tree_map
from foveal._vmap import BatchedCall, register_vmap


def _vmap_rule(call: BatchedCall) -> Any:
    for name, axis in (("input1", 0), ("input2", 0), ("coordinates", 0), ("grad", 0), ("directions", 1)):
        call.fold(name, axis)
    return tree_map(call.unfold, call.run())


register_vmap(_vmap_rule, "correlation", "correlation_backward")
